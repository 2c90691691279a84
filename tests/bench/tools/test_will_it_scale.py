"""will-it-scale: its lines and its outputs."""

import re

import pytest

from bisectperf.bench import BadOutput
from bisectperf.bench.tools.will_it_scale import WillItScale
from tests.bench.tools.output_checks import check_saved_output, plan, sample

EXPECTED = {
    "will-it-scale.txt": {"ops": 15949},
    "written-will-it-scale.csv": {"ops": 5000, "threads.ops": 4000},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_output(name):
    check_saved_output(WillItScale, name, EXPECTED[name])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sample("will-it-scale.txt") + "a_processes: a.c:9: testcase: Assertion `c' failed.\n", "Assertion"),
        (sample("will-it-scale.txt").partition("average")[0], "needs -s"),
        (sample("written-will-it-scale.csv") + "2,9000,0.00,7000,0.00,10000\n", "several numbers of tasks"),
        (sample("written-will-it-scale.csv").replace("4000", "-1"), "no result"),
    ],
)
def test_a_bad_run_is_refused(text, cause):
    with pytest.raises(BadOutput, match=cause):
        WillItScale.parse(text)


def test_a_table_of_threads_only():
    assert WillItScale.parse(sample("written-will-it-scale.csv").replace("1,5000", "1,0")) == {"ops": 4000}


@pytest.mark.parametrize(
    ("line", "arguments", "expected_s"),
    [("-t $N", "-t $N -s 10", 16), ("-s0 -m", "-m -s 10", 16), ("-nt4 -s 30", "-nt4 -s 30", 36)],
)
def test_the_plan(line, arguments, expected_s):
    run = plan(WillItScale, line)
    assert (" ".join(run.arguments), run.expected_s) == (arguments, expected_s)


@pytest.mark.parametrize("line", ["--threads 4", "-t 4 input.txt", "-x"])
def test_a_program_with_other_options_has_no_plan(line):
    assert plan(WillItScale, line) is None


def test_the_names_of_its_programs():
    assert all(
        re.fullmatch(WillItScale.program, name) for name in ["page_fault1_threads", "sched_yield_processes"]
    )
    assert not re.fullmatch(WillItScale.program, "count_threads")
