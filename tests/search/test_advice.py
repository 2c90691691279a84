"""The commands that the search's notes name are run as they stand, and bring the answer."""

from __future__ import annotations

import re
import shlex

import pytest

from benchmarks.simulation.graphs import Dag, line
from tests.search.common import DIAMOND, lab_for, search, short, told
from tests.support import repos


def advised(made, start: str) -> list[str]:
    """The arguments of the command in the notes that starts so."""
    (command,) = re.findall(f"`bisectperf ({start}[^`]*)`", "\n".join(made.report()["notes"]))
    return shlex.split(command)


def test_commits_that_failed_are_tried_again(project) -> None:
    made = project(parents=repos.line(16), culprit=9)
    made.write("before-build", 'case $(cat stamp) in 7|8) echo "error: no" >&2; exit 1;; esac')
    assert made.run().status != 0
    made.write("before-build", "")
    assert made(*advised(made, "mark unknown")).status == 0
    made.assert_found(made("resume"))


def test_a_fix_in_the_build_command_takes_a_restart(project) -> None:
    made = project(parents=repos.line(16), culprit=9, broken=[8])
    made.run()
    assert any("build.command" in note and "--restart" in note for note in made.report()["notes"])
    made.configure(build={"command": "rm -f broken; " + made.config["build"]["command"]})
    made.assert_found(made.run("--restart"))


def test_paths_that_miss_the_culprit_are_dropped(project) -> None:
    made = project(parents=repos.line(16), culprit=9)
    assert made.run("--", "stamp").status != 0
    made.assert_found(made(*advised(made, "resume")))


@pytest.mark.parametrize(
    ("dag", "culprit", "unbuildable", "revisions"),
    [
        (line(20), 8, {7}, short(7)),
        (line(60), 25, set(range(20, 30)), f"{short(19)}..{short(29)}"),
        (DIAMOND, 5, {4, 5, 6, 7, 8}, f"{short(0)}..{short(6)} {short(7)} {short(7)}..{short(8)}"),
    ],
)
def test_only_the_failed_commits_are_named(
    dag: Dag, culprit: int, unbuildable: set[int], revisions: str
) -> None:
    summary = search(lab_for(dag, {culprit: 0.8}, unbuildable=frozenset(unbuildable)))
    assert told(summary, f"`bisectperf mark unknown {revisions}`")


def test_the_limit_on_culprits_is_raised() -> None:
    executor = lab_for(line(200), {30: 0.8, 150: 0.8})
    assert told(search(executor, max_culprits=1), "`bisectperf resume --set search.max_culprits=3`")
    assert len(search(executor, max_culprits=3).culprits) == 2
