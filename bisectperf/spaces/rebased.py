"""The candidates between two ends of which neither contains the other.

If the new end is a rebased version of the old one, these are their differences, as commits of our own.
Otherwise they are the new end's real commits, until it turns out that the old end's branch matters too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.journal import Record, Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Candidate, Summary
from bisectperf.planning import Evidence, Goal, History, Plan
from bisectperf.progress import Progress
from bisectperf.spaces.branches import Branches
from bisectperf.spaces.commit_graph import read_history, with_suspects
from bisectperf.spaces.commit_info import describe_new_commits
from bisectperf.spaces.commits import CommitRange
from bisectperf.spaces.differences import Difference, DifferenceLine
from bisectperf.spaces.new_base import BaseSearch, within
from bisectperf.system.git.own_commits import OwnCommits

_MOST_NAMES = 10


def commit_range(
    testbed: Testbed, own: OwnCommits | None, earlier: Trail | None, has_marks: bool, progress: Progress
) -> CommitRange:
    """Without `own`, only real commits are searched. They come first if something is known about them."""
    repository, (old, new) = testbed.repository, testbed.ends
    branches = Branches(repository, own, old, new) if own and not repository.is_ancestor(old, new) else None
    if not (branches and branches.can_be_compared):
        return CommitRange(_history(testbed, old, new), testbed, progress)
    trail = earlier if earlier and (earlier.start.old, earlier.start.new) == (old, new) else Trail()
    has_turned = any(one.origin and not branches.has(one.id) for one in trail.commits.values())
    known = {*(run.subject.commit for run in trail.samples), *trail.marks} - {"", old, new}
    is_rebased = has_turned or (not (has_marks or known) and branches.is_rebased())
    return RebasedRange(branches, None if is_rebased else _history(testbed, old, new), testbed, progress)


def _history(testbed: Testbed, old: str, new: str) -> History:
    repository, search = testbed.repository, testbed.settings.search
    history = read_history(repository, old, new, search.first_parent, search.paths)
    return with_suspects(repository, history, search.first_parent, search.suspects)


class RebasedRange(CommitRange):
    def __init__(
        self, branches: Branches, history: History | None, testbed: Testbed, progress: Progress
    ) -> None:
        """`history` has the real commits, if the search is to begin with them."""
        self._branches, self._testbed, self._progress = branches, testbed, progress
        self._line = DifferenceLine()
        self._base_search: tuple[Goal, BaseSearch] | None = None
        super().__init__(history or self._read_differences(), testbed, progress)

    def _read_differences(self) -> History:
        """The new end follows the last of our commits, which has the same tree."""
        self._line = self._branches.line()
        tip = self._line.commits[-1]
        history = _history(self._testbed, self._branches.old, tip)
        return replace(
            history,
            commits=[*history.commits, self._branches.new],
            parents=[*history.parents, (len(history.commits) - 1,)],
            priors=history.priors and [*history.priors, 0.0],
            own_tip=tip,
            folded=sum(
                max(len(one.commits) + one.is_move * self._branches.base_length - 1, 0)
                for one in self._line.joined.values()
            ),
        )

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        return within(self.history, super().add_hints(evidence, trail), trail)

    def turn_to_differences(self, summary: Summary, trail: Trail) -> bool:
        """Do so if the real commits have led to the old end's branch. Their summary is then void."""
        if self._line.commits:
            return False
        marks = (trail.marks.get(base) for base in self.history.bases)
        has_new_base = any(mark and mark.word == "new" for mark in marks) or (
            summary.outcome == "inconclusive" and "new" in map(summary.verdicts.get, self.history.bases)
        )
        if has_new_base:
            why = "The merge base behaves like the new end"
        elif shared := [one.commit for one in summary.culprits if self._branches.versions_of(one.commit)]:
            why = f"The old end has a version of {shared[0][:12]} too"
        else:
            return False
        self._progress.note(f"{why}, so the search goes on among all differences between the two branches.")
        super().__init__(self._read_differences(), self._testbed, self._progress)
        self._branches.own.keep()
        return True

    def go_on(self, plan: Plan, trail: Trail, evidence: Evidence, goal: Goal) -> Plan:
        """A commit of ours that joins several differences is no answer, and leaves those as candidates."""
        summary, joined = plan.summary, self._line.joined
        vague = [one for one in summary.culprits if one.commit in joined]
        rest = replace(summary, culprits=tuple(one for one in summary.culprits if one not in vague))
        if summary.outcome == "unfinished":
            return replace(plan, summary=rest)
        chances = (*summary.candidates, *(Candidate(one.commit, one.probability) for one in vague))
        suspects = {one.commit: one.probability for one in chances if one.commit in joined}
        if not suspects:
            return plan
        candidates = [one for one in summary.candidates if one.commit not in joined]
        for step, chance in suspects.items():
            commits = joined[step].commits
            candidates += [Candidate(commit, chance / len(commits)) for commit in commits]
        what = "Part of the change" if summary.culprits[1:] else "The change"
        notes = [note for note in summary.notes if not any(one.commit[:12] in note for one in vague)]
        rest = replace(
            rest,
            outcome="found" if rest.culprits else "inconclusive",
            candidates=tuple(sorted(candidates, key=lambda one: -one.probability)),
            commits_left=len(candidates),
            notes=(
                *notes,
                *(self._explain(what, joined[one.commit]) for one in vague if not joined[one.commit].is_move),
            ),
        )
        # The patches in their old versions may not build on the new base, which leaves the move unconfirmed.
        move = next((one for one in vague if joined[one.commit].is_move), None)
        is_open = not summary.culprits and any(joined[step].is_move for step in suspects)
        if (move and not move.settings) or is_open:
            if not self._base_search or self._base_search[0] != goal:
                self._base_search = goal, BaseSearch(self._branches, self._testbed, self._progress, goal)
            return self._base_search[1].plan(rest, move.change if move else summary.change, trail, evidence)
        return replace(plan, summary=rest)

    def _explain(self, what: str, difference: Difference) -> str:
        ids, ends = [commit[:12] for commit in difference.commits], (self._branches.old, self._branches.new)
        cause = f"{_some(ids)} cannot be applied apart" if ids else "no commit accounts for the difference"
        return (
            f"{what} lies in {_some(sorted(difference.files))}, where {cause}.\n"
            f"`git diff {ends[0][:12]} {ends[1][:12]} -- FILE` shows how a file differs."
        )

    def report_records(self, trail: Trail) -> Sequence[Record]:
        """`mark` finds our commits in the journal, and reports cite the earlier version of a patch."""
        origins = (trail.commits[one.commit].origin for one in trail.summary.culprits)
        wanted = [*self._line.commits, *(origin.earlier for origin in origins if origin)]
        return [*describe_new_commits(self._repository, wanted, trail), *super().report_records(trail)]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
