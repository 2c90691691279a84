"""One verdict for `git bisect run`, with the search's noise model but without its graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.model import Side, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Request
from bisectperf.search.decisions.budget import afford
from bisectperf.search.decisions.ends import compare_ends, describe_ends, place
from bisectperf.search.noise.analysis import Analysis


class StepPlanner:
    """Says whether `commit` behaves like `old` or like `new`. Samples of earlier steps sharpen the model."""

    def __init__(self, old: str, new: str, commit: str, goal: Goal) -> None:
        self._ends = (Subject(old), Subject(new))
        self._subject = Subject(commit)
        self._goal = goal

    def plan(self, evidence: Evidence) -> Plan:
        samples = [sample for sample in evidence.samples if sample.subject.plain]
        analysis = Analysis(self._ends, self._goal, evidence, samples, built={})
        ends = compare_ends(analysis, searching=any(sample.purpose == "judge" for sample in samples))
        summary = describe_ends(analysis, ends.state == "differ")
        if ends.state == "open":
            return _go_on(analysis, summary, ends.requests)
        if ends.state == "equal":
            return Plan(replace(summary, outcome=ends.outcome, notes=summary.notes + ends.notes))

        commit = self._subject.commit
        summary = replace(summary, phase="judge")
        known: dict[str, Side] = {analysis.old.commit: "old", analysis.new.commit: "new"}
        for mark in evidence.marks:
            if mark.source == "user" and commit in mark.commits and mark.word in ("old", "new"):
                known[commit] = "old" if mark.word == "old" else "new"
        side = known.get(commit)
        if side is None:
            if not analysis.usable(self._subject):
                return _give_up(summary, f"{commit[:12]} cannot be measured.")
            side, requests = place(analysis, self._subject, "judge")
            if requests:
                return _go_on(analysis, summary, requests)
        if side is None:
            return _give_up(
                summary,
                f"{commit[:12]} is clearly like neither end. The change may have come in several steps.\n"
                "`bisectperf resume` can take them apart.",
            )
        return Plan(replace(summary, outcome="found", verdicts={commit: side}))


def _go_on(analysis: Analysis, summary: Summary, requests: Sequence[Request]) -> Plan:
    if analysis.pending:
        return Plan(summary)
    granted, spent = afford(analysis, requests)
    return Plan(summary, granted) if granted else _give_up(summary, spent)


def _give_up(summary: Summary, note: str) -> Plan:
    return Plan(replace(summary, outcome="inconclusive", notes=(*summary.notes, note)))
