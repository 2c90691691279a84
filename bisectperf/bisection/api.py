"""The two ways to drive the loop: a whole bisection, or one step of `git bisect run`."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from bisectperf.bisection.evidence import evidence_of, goal_of
from bisectperf.bisection.loop import Listener
from bisectperf.bisection.opening import Order, open_bisection
from bisectperf.journal import State, Trail
from bisectperf.model import Subject, Summary


def bisect(state: State, order: Order, listener: Listener | None = None) -> Trail:
    with open_bisection(state, order, listener or Listener()) as (loop, history):
        from bisectperf.search import Search  # after the checks, since scipy is slow to import

        loop.run(Search(history, goal_of(loop.settings, loop.trail.start)))
        return loop.trail


def step(
    state: State, order: Order, listener: Listener | None = None
) -> tuple[Literal["old", "new", "skip", "abort"], Trail]:
    """Judge the commit that `git bisect` has checked out. `run` can take the journal over at any time."""
    with open_bisection(state, order, listener or Listener()) as (loop, _):
        from bisectperf.search import Judge

        repository, trail = loop.repository, loop.trail
        commit = repository.find("BISECT_HEAD") or repository.resolve("HEAD")
        if commit in (trail.start.old, trail.start.new):
            return "old" if commit == trail.start.old else "new", trail

        def publish(summary: Summary) -> Summary:
            """One commit's verdict is no conclusion of the bisection."""
            outcome = summary.outcome if summary.outcome == "no-difference" else "unfinished"
            return replace(summary, outcome=outcome, verdicts={**trail.summary.verdicts, **summary.verdicts})

        judge = Judge(trail.start.old, trail.start.new, commit, goal_of(loop.settings, trail.start))
        summary = loop.run(judge, publish)
        if summary.outcome == "found":
            return summary.verdicts[commit], trail
        unusable = Subject(commit) in evidence_of(trail, loop.settings).unusable
        return "skip" if summary.outcome == "inconclusive" and (
            unusable or summary.improved is not None
        ) else "abort", trail
