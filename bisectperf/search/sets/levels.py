"""Differences between subjects, as parts of the whole change.

The search over a set is written as if it could measure at once. Where runs are missing, it raises
`NeedsRuns`, and it starts from the top when they have been made. So every earlier decision is taken again
with the later runs, and one that was wrong is put right.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bisectperf.model import Outcome, Subject, Summary
from bisectperf.planning import Plan, Request
from bisectperf.search.decisions.budget import afford
from bisectperf.search.decisions.checks import MOST_ROUNDS, Check, Suspect
from bisectperf.search.decisions.parallel import share
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.noise.fit import Contrast


class NeedsRuns(Exception):
    def __init__(self, requests: Sequence[Request], ahead: Sequence[Subject] = ()) -> None:
        self.requests, self.ahead = requests, ahead


def has_passed(check: Check) -> bool:
    """Raises NeedsRuns while the check is open."""
    if check.state == "open":
        raise NeedsRuns(check.requests, check.ahead)
    return check.state == "passed"


def ask_for(analysis: Analysis, summary: Summary, needs: NeedsRuns) -> Plan:
    """The plan that makes those runs, or that ends the search if a budget is used up."""
    granted, spent = afford(analysis, share(analysis, needs.requests))
    if granted or analysis.pending:
        ahead = [one for one in needs.ahead if analysis.parallel and one not in analysis.evidence.built]
        return Plan(replace(summary, phase=needs.requests[0].purpose), granted, ahead)
    outcome: Outcome = "found" if summary.options or summary.culprits or summary.hunks else "inconclusive"
    return Plan(replace(summary, outcome=outcome, phase="done", notes=(*summary.notes, spent)))


class Levels:
    """The old end is at 0 and the new end at 1."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.whole = analysis.whole.value

    def step(self, before: Subject, after: Subject) -> Contrast:
        return self._scaled(self.analysis.difference(after, before))

    def above_middle(self, subject: Subject, low: Subject, high: Subject) -> Contrast:
        return self.sum_of([(subject, 1.0), (low, -0.5), (high, -0.5)])

    def sum_of(self, factors: Iterable[tuple[Subject, float]]) -> Contrast:
        """Of the subjects' levels, each times its factor. The factors must add up to zero."""
        places, terms = self.analysis.seen.subjects, dict[int, float]()
        for one, factor in factors:
            terms[places[one]] = terms.get(places[one], 0.0) + factor
        return self._scaled(self.analysis.fit.contrast(terms))

    def measure(self, subject: Subject, references: Sequence[Subject], purpose: str, about: str = "") -> None:
        """Makes sure that it has had its first runs, each beside one of the references in turn."""
        analysis = self.analysis
        least = 1 if analysis.long_runs or analysis.few_runs_suffice(self.whole) else 2
        done = analysis.seen.count(subject)
        if done >= least or self.has_had_enough(subject):
            return
        if least == 1 and not analysis.parallel:
            raise NeedsRuns(analysis.rounds([subject], 1, purpose, about))
        pairs = [[subject, references[turn % len(references)]] for turn in range(done, least)]
        rounds = (analysis.rounds_unbuilt_first(pair, 1, purpose, about) for pair in pairs)
        raise NeedsRuns([request for requests in rounds for request in requests])

    def more(self, subjects: Sequence[Subject], purpose: str, about: str = "") -> NeedsRuns:
        """Further rounds. Their number grows with those made, so that a hard decision takes few plans."""
        done = min(self.analysis.visits[subject] for subject in subjects)
        return NeedsRuns(self.analysis.rounds_unbuilt_first(subjects, 1 + min(done // 6, 7), purpose, about))

    def has_had_enough(self, *subjects: Subject) -> bool:
        return min(self.analysis.visits[subject] for subject in subjects) >= MOST_ROUNDS

    def shows(self, suspect: Suspect, before: Subject, after: Subject, purpose: str) -> bool:
        """Whether the two differ by about the suspect's step, and not by nothing."""
        self.measure(after, [before], purpose, suspect.id)
        self.measure(before, [after], purpose, suspect.id)
        return has_passed(suspect.check_measured_gap(after, before, suspect.size, 0.0, purpose))

    def _scaled(self, contrast: Contrast) -> Contrast:
        return replace(contrast, means=contrast.means / self.whole, errors=contrast.errors / abs(self.whole))
