"""Whose fault a failure is, and that none becomes a verdict that is not true."""

import resource
import signal
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

from bisectperf.config.settings import FaultSettings
from bisectperf.errors import CommitError
from bisectperf.guests.common_boot_code import set_sysctls
from bisectperf.journal import Trail
from bisectperf.measure.executor import Fault
from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.session.failures import decide
from tests.support.repos import line

IS_NEW = '[ -e "$BISECTPERF_ARTIFACTS/speed/step" ]'


def after(counter, count, script):
    return f'if [ "$(wc -l < "{counter}")" -gt {count} ]; then {script}; fi'


def on_commits(planted, numbers, script):
    return f"case $BISECTPERF_COMMIT in {'|'.join(planted.ids[n] for n in numbers)}) {script};; esac"


def skipped(planted):
    return {row["commit"] for row in planted.report()["trail"] if row["verdict"] == "skip"}


def test_an_end_that_does_not_build_stops_the_run_and_is_tried_again(project):
    planted = project()
    planted.write("before-build", on_commits(planted, [0], "echo 'x.c:1: error: old'; exit 1"))
    ended = planted.run()
    assert ended.status == 1
    assert "the old end, c0, does not build:\n  x.c:1: error: old\n  The whole log: " in ended.err
    planted.write("before-build", "")
    planted.assert_found(planted("resume"))


@pytest.mark.parametrize("script", ["echo 99999; exit 1", "echo fast; exit 0", "echo nan; exit 0", "exit 0"])
def test_a_failed_run_is_no_sample(project, script):
    planted = project(parents=line(16), culprit=14)
    planted.write("before-run", on_commits(planted, range(5, 12), script))
    planted.assert_found(planted.run())
    assert {sample["commit"] for sample in planted.report()["samples"]}.isdisjoint(planted.ids[5:12])
    assert skipped(planted) and skipped(planted) <= set(planted.ids[5:12])


def test_one_failed_run_is_tried_again(project):
    planted = project()
    planted.write("before-run", "case $(wc -l < runs) in 2|9|15) exit 1;; esac")
    ended = planted.run()
    planted.assert_found(ended)
    assert "trying again" in ended.err and not skipped(planted)


def test_stop_as_a_setting_and_mark_as_the_way_on(project):
    planted = project(parents=line(16), culprit=14, broken=range(3, 13), config={"faults": {"build": "stop"}})
    ended = planted.run()
    assert ended.status == 1 and "bisectperf mark skip" in ended.err
    assert planted("mark", "skip", "c2..c12").status == 0
    planted.assert_found(planted("resume"))


def test_a_timeout_can_count_as_slow(project):
    planted = project(parents=line(4), culprit=3, config={"benchmark": {"timeout": "0.4s"}})
    planted.write("before-run", f"if {IS_NEW}; then sleep 600; fi")
    ended = planted.run()
    assert ended.status == 1 and "faults.timeout: slow" in ended.err
    planted.assert_found(planted("resume", "--set", "faults.timeout=slow"))
    assert {sample["commit"] for sample in planted.report()["samples"] if not sample["reverts"]} <= set(
        planted.ids[:3]
    )


def test_a_sysctl_that_cannot_be_set_never_counts_as_slow():
    machine = Mock()
    machine.check.return_value.text = "vm.gone cannot be set: this kernel has no such sysctl"
    with pytest.raises(CommitError) as raised:
        set_sysctls(machine, {"vm.gone": "1"})
    fault = Fault(Request(Subject("a"), 1, "search"), raised.value.stage, str(raised.value), "", "", "", 0)
    trail, settings = Trail(standing=[fault.as_failure("retry")]), FaultSettings(boot="slow")
    assert decide(trail, [], fault, settings) == "skip"
    assert decide(trail, [fault.subject], fault, settings) == "stop"
    assert decide(trail, [], replace(fault, cause="it hangs"), settings) == "slow"


def test_does_not_skip_through_a_range_that_fails_alike(project):
    planted = project(parents=line(200), culprit=90, broken=range(1, 200))
    ended = planted.run()
    assert ended.status == 1 and "fail in the same way" in ended.err
    assert len(planted.counted("builds")) <= 12


@pytest.mark.parametrize(
    ("hook", "counter", "count"),
    [("before-build", "$BISECTPERF_CONFIG_DIR/builds", 4), ("before-run", "runs", 10)],
)
def test_a_host_that_breaks_midway_leaves_no_skips(project, hook, counter, count):
    planted = project(parents=line(200), culprit=90)
    planted.write(hook, after(counter, count, "echo 'licence server: error'; exit 1"))
    ended = planted.run()
    assert ended.status == 1 and "the host is at fault" in ended.err
    assert not skipped(planted)
    planted.write(hook, "")
    planted.assert_found(planted("resume"))


@pytest.mark.parametrize(
    ("hook", "counter", "script", "message"),
    [
        (
            "before-build",
            "$BISECTPERF_CONFIG_DIR/builds",
            "cat stamp > /dev/full; exit 1",
            "out of disk space",
        ),
        ("before-build", "$BISECTPERF_CONFIG_DIR/builds", "kill -KILL $$", "killed"),
        ("before-run", "runs", "cat noise > /dev/full; exit 1", "out of disk space"),
        ("before-run", "runs", "kill -KILL $$", "killed"),
    ],
)
def test_a_full_disk_or_a_kill_is_never_a_skip(project, hook, counter, script, message):
    planted = project()
    planted.write(hook, after(counter, 3, script))
    ended = planted.run()
    assert ended.status == 1 and message in ended.err and "bisectperf resume" in ended.err
    assert not skipped(planted)
    planted.write(hook, "")
    planted.assert_found(planted("resume"))


def limit_file_size(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("size", [1024, 12288, 20480])
def test_a_journal_that_cannot_grow_stays_whole(project, size):
    planted = project()
    ended = planted.run(hook=partial(limit_file_size, size))
    assert ended.status == 1 and "journal.sqlite" in ended.err
    planted.assert_found(planted.run())
    assert len(planted.counted("runs")) - len(planted.report()["samples"]) <= 1


def test_leftovers_of_a_command_build_never_cause_a_skip(project):
    planted = project()
    planted.write("before-build", "[ ! -e stale.o ] || exit 1; touch stale.o")
    planted.assert_found(planted.run())
    assert not skipped(planted)
