"""`mark`, `run --from-log` and `step`."""

import subprocess
import sys

import pytest

from tests.support.program import bisectperf, wait_until
from tests.support.repos import git, line


def test_a_mark_overrules_and_unknown_withdraws_it(project):
    planted = project(parents=line(20), culprit=12)
    planted.assert_found(planted.run())
    assert planted("mark", "good", "c15").status == 0
    assert planted.report()["outcome"] == "unfinished" and not planted.blamed()
    assert planted("resume").status == 4
    assert not planted.blamed()
    planted("mark", "unknown", "c15")
    planted.assert_found(planted("resume"))


def test_unknown_has_a_commit_measured_again(project):
    planted = project()
    planted.run()
    planted("mark", "unknown", planted.culprit)
    planted.assert_found(planted("resume"))
    own = [
        sample["withdrawn"] for sample in planted.report()["samples"] if sample["commit"] == planted.culprit
    ]
    assert own[0] and not own[-1]


def test_a_running_bisection_takes_a_mark_up(project):
    planted = project(parents=line(40), culprit=35)
    planted.write("before-run", "touch waiting; while [ ! -e go ]; do sleep 0.05; done")
    running = planted.start()
    wait_until((planted.folder / "waiting").exists)
    assert "will take it up" in planted("mark", "skip", "c0..c30").err
    planted.write("go", "")
    planted.assert_found(running.wait())
    assert set(planted.counted("builds")).isdisjoint(planted.ids[1:31])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["good", "c3"], "Use one of: old, new, skip, unknown, broken, fixed"),
        (["skip", "c0"], "is the old end"),
        (["fixed", "nothing"], "no commit named"),
        (["skip", "c5..c3"], "OLDER..NEWER"),
        (["skip", "c9"], "not in the history"),
    ],
)
def test_bad_marks(project, args, message):
    planted = project(parents=line(9), culprit=4, factor=2)
    planted("run", "--good", "c0", "--bad", "c8")
    ended = planted("mark", *args)
    assert ended.status == 2 and message in ended.err
    assert planted.blamed() == [planted.culprit]


def bisect_by_hand(planted, steps, lie_at=None):
    """A real `git bisect log` of that many verdicts, and the commit that got the wrong one."""
    git(planted.tree, "bisect", "start", "--term-old=fast", "--term-new=slow", "HEAD", "c0")
    victim = None
    for step in range(steps):
        victim = git(planted.tree, "rev-parse", "HEAD") if step == lie_at else victim
        slow = (planted.tree / "speed/step").exists() != (step == lie_at)
        git(planted.tree, "bisect", "slow" if slow else "fast")
    log = planted.write("their.log", git(planted.tree, "bisect", "log"))
    git(planted.tree, "bisect", "reset", "c3")  # HEAD is no longer what the log meant by it
    return log, victim


def test_takes_over_a_log_with_its_ends_and_terms(project):
    planted = project(parents=line(256), culprit=77)
    log, _ = bisect_by_hand(planted, 6)
    planted.assert_found(planted("run", "--from-log", log))
    assert planted.report()["terms"] == {"old": "fast", "new": "slow"}
    assert len(planted.counted("builds")) <= 8
    runs = planted.counted("runs")
    planted.assert_found(planted("run", "--from-log", log))
    assert planted.counted("runs") == runs


@pytest.mark.parametrize("lie_at", [0, 2])
def test_a_wrong_imported_verdict_is_found_out_and_named(project, lie_at):
    planted = project(parents=line(64), culprit=21)
    log, victim = bisect_by_hand(planted, 6, lie_at)
    ended = planted("run", "--from-log", log)
    planted.assert_found(ended)
    assert victim[:12] in ended.out
    ours = planted.write("our.log", planted("log").out)
    assert f"overturned the imported verdict on {victim}" in ours.read_text()
    assert f"{planted.culprit} is the first" in git(planted.tree, "bisect", "replay", ours)


def test_git_bisect_run_with_step(project):
    planted = project(parents=line(12), culprit=9, broken=[6])
    git(planted.tree, "bisect", "start", "c12", "c0")
    step = [sys.executable, "-m", "bisectperf", "step", *planted.ends, "-c", "../bisectperf.yaml"]
    said = subprocess.run(["git", "bisect", "run", *step], cwd=planted.tree, capture_output=True, text=True)
    assert f"{planted.culprit} is the first" in said.stdout, said.stderr
    assert f"git bisect skip {planted.ids[6]}" in git(planted.tree, "bisect", "log")
    # The steps share the ends' builds. One end is built again after the skip, to check the host.
    assert sum(commit in (planted.ids[0], planted.ids[12]) for commit in planted.counted("builds")) == 3
    assert bisectperf("resume", cwd=planted.tree).status == 0


@pytest.mark.parametrize(
    "args",
    [["--typo"], ["--good", "c0"], ["--good", "c0", "--bad", "nothing"], ["--good", "c0", "--bad", "c4"]],
)
def test_step_aborts_where_an_exit_code_would_be_a_verdict(project, args):
    planted = project(parents=line(12), culprit=9)
    git(planted.tree, "checkout", "c2")
    assert planted("step", *args).status == 128


def test_step_aborts_while_the_ends_are_undecided(project):
    planted = project(parents=line(12), culprit=9)
    git(planted.tree, "checkout", "c2")
    step = ("step", *planted.ends, "--set", "search.max_runs=2")
    ended = planted(*step)
    assert ended.status == 128 and "Inconclusive" in ended.err
    assert planted.report()["outcome"] == "inconclusive"
    assert planted("mark", "skip", "c2").status == 0 and planted(*step).status == 128
