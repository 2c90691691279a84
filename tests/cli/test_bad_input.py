"""Bad input gives one message with the place and the fix, exits with 2, and starts nothing."""

import pytest

from tests.support.repos import git, line

ENDS = ["--good", "c0", "--bad", "c4"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--good", "c0", "--bad", "6.10"], "Did you mean v6.10?"),
        (["--good", "c0", "--bad", "v6.1O"], "Did you mean v6.10?"),
        (["--good", "c0", "--bad=--output=x"], "no commit named '--output=x'"),
        (["--good", "c0", "--bad", "$(touch x)"], "no commit named"),
        (["--good", "c0"], "--bad is missing"),
        (["--good", "c4", "--bad", "v6.10"], "the same commit"),
        (["--good", "c0", "--bad", "c5"], "unrelated"),
        (["c0", "c4"], "name the ends with --good and --bad"),
        ([*ENDS, "--term-old", "bad"], "git reserves it"),
        ([*ENDS, "--term-new", "skip"], "a command of git bisect"),
        ([*ENDS, "--term-new", "very slow"], "without spaces"),
        ([*ENDS, "--term-old", "x", "--term-new", "x"], "both terms"),
        ([*ENDS, "--fio", "missing.fio"], "cannot read the job file"),
        ([*ENDS, "--fio", "bisectperf.yaml"], "bisectperf.yaml:1: not a line of a fio job"),
        ([*ENDS, "--fio", "a", "--command", "b"], "exclude each other"),
        ([*ENDS, "-c", "missing.yaml"], "cannot read the config"),
        ([*ENDS, "--tree", "/"], "not a usable git repository"),
        ([*ENDS, "--state", "tree"], "holds other files"),
        ([*ENDS, "--state", "noise/below"], "cannot keep state"),
        ([*ENDS, "--set", "search.budget=1"], "unknown key `search.budget`"),
        ([*ENDS, "--set", "guest.kind=qemu", "--set", "guest.qemu=no-qemu"], "not installed: no-qemu"),
        ([*ENDS, "--set", "build.kind=kbuild", "--set", "build.command="], "not a kernel tree"),
        ([*ENDS, "--", "nowhere"], "no commit between the ends touches nowhere"),
        ([*ENDS, "--", "--all"], "touches --all"),
        ([*ENDS, "--bad", "c3"], "--bad takes one value, but is given 'c4' and 'c3'"),
        ([*ENDS, "--new=c3"], "--bad takes one value"),
        ([*ENDS, "--command", "a", "--command", "b"], "--command takes one value"),
        ([*ENDS, "-c", "a", "--config", "b"], "--config takes one value"),
        ([*ENDS, "--state", "a", "--state", "b"], "--state takes one value"),
        ([*ENDS, "--set", "notify=a", "--set", "notify=b"], "notify is given twice"),
        ([*ENDS, "--better", "lower", "--set", "benchmark.better=higher"], "benchmark.better is given twice"),
        ([*ENDS, "--better", "faster"], "is not one of 'higher', 'lower'"),
        ([*ENDS, "--pattern", "[0-9]+"], "command line: benchmark.pattern"),
        ([*ENDS, "--variant", "guest.memroy=1G"], "command line: unknown key `guest.memroy`"),
        ([*ENDS, "--good", "c9"], "no commit named 'c9'"),
        ([*ENDS, "--good", "c5"], "c5 and c4 are unrelated"),
        (["--good", "c0", "--good", "c4", "--bad", "c2"], "c4 contains the bad commit c2"),
        (["--from-log", "noise"], "holds no verdict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_run_refuses(project, args, message):
    planted = project(parents=[*line(4), []], culprit=2)
    git(planted.tree, "tag", "v6.10", "c4")
    ended = planted("run", *args)
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err
    assert not planted.counted("builds") and not (planted.folder / ".bisectperf").exists()


def test_the_same_value_twice_is_no_conflict(project):
    planted = project(parents=line(4), culprit=2)
    twice = ["--bad", "c4", "--good", "c0", "--tree", "tree", "--set", "tree=tree"]
    assert planted("run", *ENDS, *twice, "--dry-run").status == 0


def test_a_shallow_clone_is_named_as_the_cause(project):
    planted = project()
    git(planted.folder, "clone", "-q", "--depth=1", planted.tree.as_uri(), "shallow")
    ended = planted.run("--tree", "shallow")
    assert ended.status == 2 and "git fetch --unshallow" in ended.err


@pytest.mark.parametrize("command", [["status"], ["resume"], ["log"], ["report"], ["mark", "skip", "c1"]])
def test_no_bisection_here(project, command):
    planted = project()
    ended = planted(*command)
    assert ended.status == 2 and "there is no bisection in" in ended.err
    assert not (planted.folder / ".bisectperf").exists()
