"""cyclictest's lines and outputs."""

import contextlib
import os
import re

import pytest

from bisectperf.bench.base import BadOutput
from bisectperf.bench.tools.cyclictest import Cyclictest
from tests.bench.tools.output_checks import check_cuts, check_figures, check_two_runs, plan, sample
from tests.bench.tools.real_run import run


def figures(most, mean, least, unit_ns=1000):
    return {"latency.max": most * unit_ns, "latency.mean": mean * unit_ns, "latency.min": least * unit_ns}


EXPECTED = {
    "cyclictest.txt": figures(7963, (295 * 100 + 165 * 86) / 186, 73),
    "cyclictest-json.txt": figures(7963, (295.99 * 100 + 165.92 * 86) / 186, 73),
    "cyclictest-ns.txt": figures(5734814, 238158, 73609, unit_ns=1),
    "cyclictest-histogram.txt": figures(964, (152 + 114) / 2, 73),
    "cyclictest-live.txt": figures(4465, (112 * 20 + 563 * 14) / 34, 74),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_outputs(name):
    check_figures(Cyclictest, name, EXPECTED[name])
    check_two_runs(Cyclictest, name)


@pytest.mark.parametrize("name", ["cyclictest-ns.txt", "cyclictest-histogram.txt"])
def test_cuts(name):
    check_cuts(Cyclictest, name)


def test_cuts_of_several_threads():
    """The text does not say how many threads there are, so a cut right after a thread's line cannot show."""
    text = sample("cyclictest-json.txt")
    second_line = text.index("T: 1")
    for end in {*range(len(text))} - {second_line - 1, second_line}:
        with contextlib.suppress(BadOutput):
            assert Cyclictest.parse(text[:end]) == pytest.approx(EXPECTED["cyclictest-json.txt"], abs=1000)


def test_the_unit_is_not_guessed_when_spaces_are_collapsed():
    assert Cyclictest.parse(re.sub(" +", " ", sample("cyclictest.txt"))) == EXPECTED["cyclictest.txt"]
    with pytest.raises(BadOutput, match="microseconds or"):
        Cyclictest.parse(re.sub(" +", " ", sample("cyclictest-ns.txt")))


def test_bad_runs():
    with pytest.raises(BadOutput, match="breaktrace"):
        Cyclictest.parse(sample("cyclictest-break.txt"))
    with pytest.raises(BadOutput, match="thread 1 never woke up"):
        Cyclictest.parse(sample("cyclictest.txt").replace("C:     86", "C:      0"))
    with pytest.raises(BadOutput, match="garbled: the maximum"):
        Cyclictest.parse(sample("cyclictest-json.txt").replace('"max": 7963', '"max": 796'))


@pytest.mark.parametrize(
    ("line", "arguments", "expected_s"),
    [
        ("-Smp90 -b 100 --tracemark", "-q -D 10 -S -m -p90", 10),
        ("-t1 -p 80 -n -i 10000 -l 500", "-q -t1 -p 80 -i 10000 -l 500", 5),
        ("-a 1 -t 2 -h400 -d 50 -D1m --json=x -qN", "-q -d0 -a 1 -t 2 -D1m", 60),
        ("--numa -l 0 -D 0", "-q -S -D 10 -l 0", 10),
    ],
)
def test_lines(line, arguments, expected_s):
    planned = plan(Cyclictest, line)
    assert (" ".join(planned.arguments), planned.expected_s) == (arguments, expected_s)


@pytest.mark.skipif(os.geteuid() != 0, reason="cyclictest needs the right to real-time priority")
@pytest.mark.parametrize(
    ("flag", "newer", "unit_ns"), [("", True, 1000), ("-N", True, 1), ("-N", False, 1000)]
)
def test_the_real_program(tmp_path, flag, newer, unit_ns):
    text = run(Cyclictest, f"-l 50 -h 100 {flag}", tmp_path, newer)
    assert Cyclictest.parse(text)["latency.max"] == int(re.search(r"Max: *(\d+)", text)[1]) * unit_ns
