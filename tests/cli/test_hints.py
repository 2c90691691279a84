"""What a message advises is accepted by the command that showed it."""

import re
import shlex

from tests.support.repos import line


def follow(planted, ended, place):
    """Run the command at the end of a hint."""
    assert ended.status == 2
    command = re.search(r": bisectperf (.*--tree DIR)", ended.err)[1]
    return planted(*shlex.split(command.replace("DIR", place)))


def test_a_bisection_follows_its_repository(project):
    planted = project(parents=line(8), culprit=5)
    assert planted.run("--set", "search.max_builds=3").status == 4
    planted.tree.rename(planted.folder / "moved")
    assert follow(planted, planted("mark", "skip", "c1"), "moved").status == 0
    assert follow(planted, planted("resume"), "moved").status == 4
    assert planted("mark", "unknown", "c1").status == 0
    assert planted("shell", "c2", "--", "echo", "here").out == "here\n"
    planted.assert_found(planted("resume", "--set", "search.max_builds=50"))
    assert len(planted.report()["samples"]) == len(planted.counted("runs"))


def test_a_comparison_follows_its_repository(project):
    planted = project(parents=line(1), culprit=1)
    planted("compare", "c0", "c1", "--runs", "2")
    planted.tree.rename(planted.folder / "moved")
    assert follow(planted, planted("resume", "--runs", "3"), "moved").status == 0
    assert planted("resume", "--runs", "3").status == 0 and len(planted.counted("runs")) == 6


def test_resume_takes_the_restart_that_it_advises(project):
    planted = project(parents=line(4), culprit=3)
    planted.assert_found(planted.run("--good", "c1"))
    before = len(planted.counted("runs"))
    planted.configure(benchmark={"command": "sh ./bench"})
    ended = planted("resume")
    assert ended.status == 2 and "add --restart" in ended.err
    planted.assert_found(planted("resume", "--restart"))
    assert len(planted.report()["samples"]) == len(planted.counted("runs")) - before
    assert len(planted.report("--state", ".bisectperf/earlier/1")["samples"]) == before
