"""hackbench's lines and outputs."""

import pytest

from bisectperf.bench.base import BadOutput
from bisectperf.bench.tools.hackbench import Hackbench
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_cuts, check_figures, check_two_runs, plan, sample
from tests.bench.tools.real_run import run


@pytest.mark.parametrize(("name", "time_s"), [("hackbench.txt", 0.052), ("written-hackbench-ltp.txt", 12.5)])
def test_saved_outputs(name, time_s):
    check_figures(Hackbench, name, {"time.total": time_s})
    check_cuts(Hackbench, name)
    check_two_runs(Hackbench, name)


@pytest.mark.parametrize("line", ["SENDER: write (error: Broken pipe)", "Signal 2 caught, longjmp'ing out!"])
def test_a_failure_counts_although_a_time_is_printed(line):
    with pytest.raises(BadOutput, match=line[:8]):
        Hackbench.parse(sample("hackbench.txt") + line)


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("-pipe 50 process 1000", "-p -g 50 -P -l 1000"),
        ("$(nproc) thread", "-g $(nproc) -T"),
        ("20", "-g 20 -P"),
        ("-g 5 --process --pipe -l 9 -s 100", "-g 5 --process --pipe -l 9 -s 100"),
    ],
)
def test_lines(line, arguments):
    assert " ".join(plan(Hackbench, line).arguments) == arguments


@pytest.mark.parametrize("line", ["-g 5 100", "5 threads", "process", "5 thread 1 2"])
def test_words_that_it_would_ignore(line):
    with pytest.raises(UsageError, match="would ignore"):
        plan(Hackbench, line)


def test_the_real_program(tmp_path):
    text = run(Hackbench, "-pipe 1 thread 100", tmp_path)
    assert "threaded mode with 1 groups" in text
    assert Hackbench.parse(text) == {"time.total": float(text.split()[-1])}
