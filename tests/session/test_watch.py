"""`watch`, on a branch that grows from pass to pass."""

import json
import os
from functools import partial

import pytest

from bisectperf import api
from tests.session.test_resume import die_at_write
from tests.support.repos import git
from tests.support.suites import SuiteProject


class Branch(SuiteProject):
    def __init__(self, folder, names=("read", "write")):
        super().__init__(folder, {}, names, commits=1)
        self.configure(search={"min_change": 0.02})
        self._count = 0

    def commit(self, subject="", remove=(), **files):
        """`read_x=0.5` writes the file speed/read-x."""
        self._count += 1
        written = {f"speed/{name.replace('_', '-')}": text for name, text in files.items()}
        for name, text in (written or {f"harmless-{self._count}": self._count}).items():
            (self.tree / name).write_text(f"{text}\n")
        for name in remove:
            (self.tree / name).unlink()
        return self.commit_all(subject or f"commit {self._count}")

    def commit_all(self, subject):
        git(self.tree, "add", "-A")
        git(self.tree, "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-qm", subject)
        return git(self.tree, "rev-parse", "HEAD")

    def watch(self, status, *args, **options):
        ended = self("watch", "main", "--notify", f"cat >> '{self.folder}/told'", *args, **options)
        assert ended.status == status, ended.err + ended.out
        return ended

    def alerts(self):
        return [
            (one["commit"], one["state"], one["fixed_by"], *(own["name"] for own in one["benchmarks"]))
            for one in self.report()["alerts"]
        ]

    def notices(self):
        told = self.folder / "told"
        return told.read_text().count("new alert") if told.exists() else 0


@pytest.fixture
def branch(tmp_path):
    watched = Branch(tmp_path)
    watched.watch(0)
    return watched


def test_an_alert_is_raised_once_and_ends_as_fixed(branch):
    runs = branch.counted("runs")
    assert "has not moved" in branch.watch(0).err and branch.counted("runs") == runs
    builds = len(branch.counted("builds"))
    branch.commit(), branch.commit(), branch.watch(0)
    assert len(branch.counted("builds")) == builds + 1 and branch.notices() == 0

    _, slow, _ = branch.commit(), branch.commit("Check twice", read_a=0.5, write_a=2), branch.commit()
    assert "Check twice" in branch.watch(5).out
    assert branch.alerts() == [(slow, "open", None, "read")] and branch.notices() == 1
    assert branch.report()["alerts"][0]["benchmarks"][0]["change"] == pytest.approx(-0.5, abs=0.02)
    mail = branch("report", "--format", "email").out
    assert "[REGRESSION]" in mail and f"#regzbot introduced: {slow}" in mail
    branch.commit(), branch.watch(0)

    gain, fix, _ = branch.commit(write_b=1.5), branch.commit(remove=["speed/read-a"]), branch.commit()
    branch.watch(0)
    assert branch.alerts() == [(slow, "fixed", fix, "read")] and branch.notices() == 1
    assert {one["commit"] for one in branch.report()["improvements"]} == {gain, fix}
    assert "no open alerts" in branch("status").out
    assert slow in branch("report", "--culprit", slow[:9]).out
    assert len(list((branch.folder / ".bisectperf/passes").iterdir())) <= 4


def test_an_alert_can_be_accepted(branch):
    slow = branch.commit(read_a=0.5)
    branch.watch(5)
    assert branch("mark", "accepted", "c0").status == branch("mark", "bad", slow).status == 2
    assert branch("mark", "accepted", "main").status == 0
    again = branch.commit(read_b=0.5)
    branch.watch(5)
    assert branch.alerts() == [(slow, "accepted", None, "read"), (again, "open", None, "read")]


def test_a_tip_that_does_not_build_loses_nothing(branch):
    slow = branch.commit(write_a=0.5)
    branch.commit()
    (branch.tree / "broken").touch()
    branch.commit_all("Break the build")
    assert "does not build" in branch.watch(4).out and branch.alerts() == []
    branch.commit(remove=["broken"])
    branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "write")]


def test_a_forced_push(branch):
    first = git(branch.tree, "rev-parse", "HEAD")
    slow = branch.commit("Check twice", read_a=0.5)
    branch.commit(), branch.watch(5)
    for is_pruned in (False, True):
        git(branch.tree, "reset", "-q", "--hard", first)
        branch.commit(), branch.commit("Check twice", read_a=0.5), branch.commit()
        if is_pruned:
            git(branch.tree, "reflog", "expire", "--expire=now", "--all")
            git(branch.tree, "gc", "-q", "--prune=now")
        branch.watch(0)
        assert branch.alerts() == [(slow, "open", None, "read")]
    git(branch.tree, "reset", "-q", "--hard", first)
    branch.watch(0)
    assert branch.alerts() == [(slow, "fixed", first, "read")]


def test_a_new_compiler_is_no_regression(branch):
    """Nothing tells bisectperf of this one, and it makes every later build slower."""
    branch.write(
        "before-build",
        'mkdir -p "$BISECTPERF_ARTIFACTS/speed"; echo 0.5 > "$BISECTPERF_ARTIFACTS/speed/read-cc"',
    )
    slow = branch.commit(write_a=0.5)
    branch.commit(), branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "write")]


def test_an_edited_suite_and_a_killed_pass(branch):
    slow = branch.commit(write_a=0.5)
    branch.commit(), branch.watch(-9, hook=partial(die_at_write, "sample", "after", 5))
    branch.configure(benchmarks={"fork": {"kind": "command", "command": '"$PWD/level" fork'}})
    later = branch.commit(fork_b=0.5)
    branch.watch(-9, hook=partial(die_at_write, "announced", "before", 0))
    branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "write"), (later, "open", None, "fork")]
    branch.watch(0)


def test_a_pass_that_runs_out_of_time_is_finished_by_the_next(branch):
    slow = branch.commit(read_a=0.5)
    branch.commit()
    assert "the time is used up" in branch.watch(4, "--set", "search.max_time=0.01").out
    branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "read")]


def test_a_second_pass_at_the_same_time_does_nothing(branch):
    branch.commit(read_a=0.5)
    with api.State(branch.folder / ".bisectperf").hold():
        assert f"process {os.getpid()}" in branch.watch(4).err
    branch.watch(5)


def test_many_small_steps_are_one_gradual_change(tmp_path):
    branch = Branch(tmp_path, ["read"])
    branch.configure(search={"min_change": 0.03})
    call = partial(api.watch, "main", config=tmp_path / "bisectperf.yaml", state=tmp_path / ".bisectperf")
    call()
    for night in range(6):
        for number in range(3):
            branch.commit(**{f"read_{night}{number}": 0.995})
        history = call().history
    (alert,) = json.loads(api.report("json", tmp_path / ".bisectperf"))["alerts"]
    assert alert["commit"] is None and alert["range"][0] == branch.ids[1] and alert["state"] == "open"
    assert history.alerts[0].worse["read"] < -0.04
    mail = branch("report", "--format", "email").out
    assert "[REGRESSION] read gradually falls by" in mail and "Fixes:" not in mail
    assert "#regzbot introduced: {:.12}..{:.12}".format(*alert["range"]) in mail
    assert "<summary>The report" in branch("report", "--format", "html").out
    assert branch("mark", "accepted", "..".join(alert["range"])).status == 0


def test_it_fetches_only_when_asked(branch, tmp_path):
    git(tmp_path, "clone", "-q", branch.tree, "clone")
    given = ["watch", "origin/main", "--tree", "clone", "--state", "other"]
    assert branch(*given).status == 0
    branch.commit(read_a=0.5)
    assert "has not moved" in branch(*given).err
    assert branch(*given, "--fetch").status == 5
    branch.tree.rename(tmp_path / "gone")
    assert branch(*given, "--fetch").status == 4


def test_a_fetch_moves_a_local_branch_only_in_a_mirror(tmp_path):
    branch = Branch(tmp_path, ["read"])

    def watch_in_clone(name, *flags):
        git(tmp_path, "clone", "-q", *flags, branch.tree, name)
        return branch("watch", "main", "--fetch", "--tree", name, "--state", f"{name}-state")

    usual = watch_in_clone("usual")
    assert usual.status == 2 and "Watch origin/main" in usual.err
    bare, mirror = watch_in_clone("bare", "--bare"), watch_in_clone("mirror", "--mirror")
    assert bare.status == mirror.status == 0
    assert "does not move" in bare.err and "does not move" not in mirror.err


def test_the_direction_must_be_known(tmp_path):
    branch = Branch(tmp_path)
    branch.configure(benchmark={"better": None})
    assert "--better" in branch.watch(2).err


def test_the_ends_cannot_have_options_of_their_own(tmp_path):
    branch = Branch(tmp_path)
    branch.configure(bad={"cmdline": "nosmt"})
    assert "have different options" in branch.watch(2).err and not branch.counted("builds")
