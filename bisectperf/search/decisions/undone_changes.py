"""Which of the confirmed steps still hold at the new end, and which came and went."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bisectperf.search.decisions.confirm import SuspectCommit

CANCELS = 0.25  # of a step: what its undoing may leave of it
TOO_LARGE = 1.4  # of the whole change: something else must take back a part of such a step


@dataclass(frozen=True)
class Steps:
    holding: list[SuspectCommit]  # nothing suggests that they were undone
    undone: list[tuple[SuspectCommit, SuspectCommit]]  # each with the step that undoes it
    unsettled: list[SuspectCommit]  # there are signs that a step which has not been found undoes them
    whole: float = 0.0

    @property
    def culprits(self) -> list[SuspectCommit]:
        """The steps with the sign of the whole change, the largest first.

        A step against it follows only if it helps to explain that change. Otherwise it is probably the
        fix of a regression that has not been found.
        """
        by_size = sorted(self.holding, key=lambda step: -abs(step.size))
        found = [step for step in by_size if step.size * self.whole > 0]
        for step in (step for step in by_size if step not in found and found):
            rest = self.whole - sum(one.size for one in found)
            if abs(rest - step.size) < abs(rest):
                found.append(step)
        return found


def sort_out(confirmed: Sequence[SuspectCommit], whole: float) -> Steps:
    left, undone = list(confirmed), []
    pairs = [(step, undo) for step in confirmed for undo in confirmed if _undoes(undo, step, confirmed)]
    # Of several equal steps before it, a commit undoes the one that it names, or else the latest.
    pairs.sort(
        key=lambda pair: (
            pair[1].suspect not in pair[0].follow_ups,
            not pair[0].revert_does_nothing,
            pair[1].suspect,
            -pair[0].suspect,
        )
    )
    for step, undo in pairs:
        if step in left and undo in left:
            undone.append((step, undo))
            left = [one for one in left if one not in (step, undo)]
    total = sum(step.size for step in left)
    unsettled = [
        step
        for step in left
        if step.revert_does_nothing
        or step.is_undone_by_follow_up
        or (step.revert.state != "passed" and min(step.share, step.share * total / step.size) > TOO_LARGE)
    ]
    return Steps([step for step in left if step not in unsettled], undone, unsettled, whole)


def _undoes(undo: SuspectCommit, step: SuspectCommit, confirmed: Sequence[SuspectCommit]) -> bool:
    graph = step.graph
    if not _cancels(undo, step) or not graph.ancestors(undo.suspect)[step.suspect]:
        return False
    if step.revert.state != "passed" or undo.suspect in step.follow_ups:
        return True
    # A revert of the first landing takes the second one out as well, if the patch is the same.
    return any(_cancels(undo, again) and graph.ancestors(again.suspect)[undo.suspect] for again in confirmed)


def _cancels(one: SuspectCommit, other: SuspectCommit) -> bool:
    return abs(one.size + other.size) < CANCELS * abs(other.size)
