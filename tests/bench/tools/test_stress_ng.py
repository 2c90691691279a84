"""stress-ng's lines and outputs."""

import contextlib
import re

import pytest

from bisectperf.bench.base import BadOutput, HostsToolRefuses
from bisectperf.bench.tools.base import REPORT_FILE
from bisectperf.bench.tools.stress_ng import StressNg, check_options
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_figures, check_two_runs, plan, sample
from tests.bench.tools.real_run import run

EXPECTED = {
    "stress-ng.txt": {"ops": 29.44, "vm-rw.ops": 29.44, "switch.ops": 88373.14},
    "stress-ng-yaml.txt": {"ops": 29.443816, "vm-rw.ops": 29.443816, "switch.ops": 88373.137443},
    "written-stress-ng-0.09.txt": {"ops": 1e5, "pipe.ops": 1e5, "sem-sysv.ops": 2000},
    "written-stress-ng-0.22.txt": {"ops": 500, "metamix.ops": 500},
}
LKP = "--timeout 60 --times --verify --metrics --no-rand-seed --metamix 224"


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_outputs(name):
    check_figures(StressNg, name, EXPECTED[name])
    check_two_runs(StressNg, name)
    text = sample(name)
    assert StressNg.parse(re.sub(" +", " ", text)) == EXPECTED[name]
    for end in range(len(text)):
        with contextlib.suppress(BadOutput):
            assert StressNg.parse(text[:end]) == EXPECTED[name]


def test_the_table_alone_is_enough():
    table = "\n".join(sample("stress-ng.txt").splitlines()[2:6])
    assert StressNg.parse(table) == EXPECTED["stress-ng.txt"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("successful", "unsuccessful", "failed: .*unsuccessful run"),
        ("failed: 0", "failed: 1: metamix (1)", "failed: 1: metamix"),
        ("skipped: 0", "skipped: 1: mq (1)", "skipped: 1: mq"),
        ("untrustworthy: 0", "untrustworthy: 1: metamix (1)", "untrustworthy"),
        ("passed: 1:", "metamix: WARNING: finished prematurely after just 1 sec", "prematurely"),
        ("1 metamix", "1 metamix, 1 mq", "no figure for the stressor mq"),
        ("30000", "0", "completed no operation"),
        ("real-time: 500", "real-time: 50", "garbled"),
    ],
)
def test_bad_runs(old, new, cause):
    with pytest.raises(BadOutput, match=cause):
        StressNg.parse(sample("written-stress-ng-0.22.txt").replace(old, new))


def test_a_skipped_stressor_is_refused_with_its_reason():
    with pytest.raises(BadOutput, match="SCTP protocol not supported"):
        StressNg.parse(sample("stress-ng-skipped.txt"))


@pytest.mark.parametrize(
    ("line", "arguments", "names", "expected_s"),
    [
        (LKP, LKP, "metamix", 60),
        ("-q -c 2 -Y out -t1m", "-c 2 -t1m --metrics-brief", "cpu", 60),
        (
            "--vm-bytes 9 --vm-rw -1 -m1 -M -t 0",
            "--vm-bytes 9 --vm-rw -1 -m1 -M --timeout 10",
            "vm-rw vm",
            10,
        ),
        ("--fork=$(nproc) --fork-ops 9 -M", "--fork=$(nproc) --fork-ops 9 -M", "fork", None),
        ("-f 1 --fork-ops 9 -p 1 -M", "-f 1 --fork-ops 9 -p 1 -M --timeout 10", "fork pipe", 10),
        ("--vmstat 1 --fstat 1 -Mt 5", "--vmstat 1 --fstat 1 -M -t 5", "fstat", 5),
    ],
)
def test_lines(line, arguments, names, expected_s):
    planned = plan(StressNg, line)
    assert " ".join(planned.arguments) == f"{arguments} --yaml {REPORT_FILE}"
    assert [metric.name for metric in planned.metrics] == ["ops", *(f"{name}.ops" for name in names.split())]
    assert planned.expected_s == expected_s


def test_what_a_line_needs():
    planned = plan(StressNg, "--mq 1 --sock 1 --sock-domain ipv6 --temp-path /mnt/x")
    assert (planned.kconfig, planned.directories) == ("POSIX_MQUEUE IPV6", ("/mnt/x",))


@pytest.mark.parametrize("line", ["-t 5", "--class os --sequential 4", "-n --cpu 1", "--cpu 1 -c 2"])
def test_lines_without_a_figure(line):
    with pytest.raises(UsageError):
        plan(StressNg, line)


def test_options_that_the_host_lacks():
    usage = "-t N, --timeout T\n --times\n --cpu N\n --metrics\n --yaml file\n"
    check_options(
        ["--cpu", "1", "--cpu-method=fft", "--timeo", "1", "--vmstat", "1", "--prctl-ops", "1"], usage
    )
    for option in ("--metamix", "--cpu-sched", "--no-such"):
        with pytest.raises(HostsToolRefuses, match=option):
            check_options([option, "1"], usage)


def test_the_real_program(tmp_path):
    text = run(StressNg, "-q --zero 1 --zero-ops 500 --null 1 --null-ops 500", tmp_path)
    printed = re.search(r"\] zero +\d+ +\S+ +\S+ +\S+ +(\S+)", text)[1]
    metrics = StressNg.parse(text)
    assert metrics["ops"] == metrics["zero.ops"] == pytest.approx(float(printed), abs=0.006)
