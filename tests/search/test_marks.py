"""Verdicts from outside."""

from __future__ import annotations

from typing import Literal

import pytest

from benchmarks.simulation.graphs import line, name
from bisectperf.model import Mark, Word
from bisectperf.planning import Request
from tests.search.common import blamed, lab_for, search, short, subject, told


def mark(commit: int, word: Word, source: Literal["user", "import"] = "user") -> Mark:
    return Mark((name(commit),), word, source)


def git_log(size: int, culprit: int, wrong_step: int | None = None) -> list[Mark]:
    """The verdicts of a `git bisect` along a line."""
    marks: list[Mark] = []
    good, bad = 0, size
    while bad - good > 1:
        middle = (good + bad) // 2
        is_new = (middle >= culprit) != (len(marks) == wrong_step)
        marks.append(mark(middle, "new" if is_new else "old", "import"))
        good, bad = (good, middle) if is_new else (middle, bad)
    return marks


def test_marks_narrow_the_range() -> None:
    executor = lab_for(line(500), {123: 0.8})
    executor.marks = [mark(120, "old"), mark(124, "new"), Mark(("f" * 40,), "new")]
    summary = search(executor)
    assert blamed(summary) == [123]
    assert executor.builds <= 7
    assert (summary.verdicts[name(120)], summary.verdicts[name(124)]) == ("old", "new")


def test_whole_ranges_can_be_marked_and_skipped() -> None:
    executor = lab_for(line(6000), {3000: 0.8})
    executor.marks = [
        Mark(tuple(map(name, range(1, 2000))), "old"),
        Mark(tuple(map(name, range(4000, 6000))), "new"),
    ]
    executor.unusable.update(map(subject, range(2000, 2900)))
    summary = search(executor)
    assert blamed(summary) == [3000]
    assert len(summary.verdicts) < 250


def test_a_mark_wins_over_samples() -> None:
    executor = lab_for(line(40), {30: 0.8}, offsets={20: 0.8})
    executor.measure(Request(subject(20), 10, "search"))
    executor.marks = [mark(20, "old")]
    summary = search(executor)
    assert (blamed(summary), summary.verdicts[name(20)]) == ([30], "old")


@pytest.mark.parametrize("wrong", [mark(30, "old"), mark(5, "new")])
def test_a_wrong_mark_gets_nobody_blamed(wrong: Mark) -> None:
    executor = lab_for(line(40), {12: 0.8})
    executor.marks = [wrong]
    summary = search(executor)
    assert (summary.outcome, summary.culprits) == ("inconclusive", ())
    assert told(summary, "the marks rule out")


def test_marks_that_leave_one_commit_decide_even_against_the_measurements() -> None:
    executor = lab_for(line(40), {12: 0.8})
    executor.marks = [mark(29, "old"), mark(30, "new")]
    summary = search(executor)
    assert blamed(summary) == [30]
    assert told(summary, short(30), "do not confirm")


@pytest.mark.parametrize("marks", [[mark(30, "old"), mark(10, "new")], [mark(40, "old")], [mark(0, "new")]])
def test_contradictory_marks(marks: list[Mark]) -> None:
    executor = lab_for(line(40), {12: 0.8})
    executor.marks = marks
    summary = search(executor)
    assert (summary.outcome, executor.builds) == ("inconclusive", 0)
    assert told(summary, "contradict")


def test_a_later_mark_replaces_an_earlier_one() -> None:
    executor = lab_for(line(40), {12: 0.8})
    executor.marks = [mark(20, "old"), mark(20, "new")]
    assert blamed(search(executor)) == [12]


def test_a_right_log_saves_most_builds() -> None:
    executor = lab_for(line(1000), {377: 0.7})
    executor.marks = git_log(1000, 377)
    summary = search(executor)
    assert (blamed(summary), summary.notes) == ([377], ())
    assert executor.builds <= 6


@pytest.mark.parametrize("wrong_step", [0, 3, 7])
def test_a_wrong_imported_verdict_is_named(wrong_step: int) -> None:
    executor = lab_for(line(256), {77: 0.7})
    executor.marks = git_log(256, 77, wrong_step)
    summary = search(executor)
    assert blamed(summary) == [77]
    (note,) = summary.notes
    assert f"imported verdict on {executor.marks[wrong_step].commits[0][:12]} is wrong" in note
