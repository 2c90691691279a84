"""The user's limits on builds, runs and time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.planning import Request
from bisectperf.search.noise.analysis import Analysis

SIDE_WORK = 0.7  # of each budget; the rest is kept for what the search cannot do without


def afford(analysis: Analysis, requests: Sequence[Request]) -> tuple[list[Request], str]:
    """The requests as far as the budgets reach. Where that is nowhere, a note on the one that is spent.

    Pending builds and runs count as spent.
    """
    goal, evidence = analysis.goal, analysis.evidence
    if goal.max_seconds is not None and evidence.spent_s >= goal.max_seconds:
        return [], _spent(f"{goal.max_seconds:g} seconds", "max_time")
    runs = goal.max_runs - _runs(analysis)
    if runs <= 0:
        return [], _spent(f"{goal.max_runs} runs", "max_runs")
    # A comparison is worth nothing with one side missing, so it gets all its builds or none.
    unbuilt = {request.subject for request in requests if request.subject not in evidence.built}
    if unbuilt and _builds(analysis) + len(unbuilt) > goal.max_builds:
        return [], _spent(f"{goal.max_builds} builds", "max_builds")
    seconds = float("inf") if goal.max_seconds is None else goal.max_seconds - evidence.spent_s
    granted = []
    for request in requests:
        if runs <= 0 or seconds <= 0:
            break
        granted.append(replace(request, runs=runs) if request.runs > runs else request)
        runs -= request.runs
        seconds -= analysis.costs.boot_s + request.runs * analysis.costs.run_s
    return granted, ""


def build_price_s(analysis: Analysis) -> float:
    """A build's time, and more as the budget of builds runs out, so that runs take the place of builds."""
    goal, costs = analysis.goal, analysis.costs
    used = min(1.0, _builds(analysis) / goal.max_builds)
    return max(costs.build_s, used**3 * costs.run_s * goal.max_runs / goal.max_builds)


def has_spare_budget(analysis: Analysis) -> bool:
    """Whether the budgets allow work that only saves waiting."""
    goal = analysis.goal
    return (
        _builds(analysis) < SIDE_WORK * goal.max_builds
        and _runs(analysis) < SIDE_WORK * goal.max_runs
        and (goal.max_seconds is None or analysis.evidence.spent_s < SIDE_WORK * goal.max_seconds)
    )


def _builds(analysis: Analysis) -> int:
    return analysis.evidence.spent_builds + len(analysis.pending.keys() - analysis.evidence.built.keys())


def _runs(analysis: Analysis) -> int:
    evidence = analysis.evidence
    return len(evidence.samples) + evidence.other_runs + sum(request.runs for request in evidence.pending)


def _spent(budget: str, key: str) -> str:
    return f"The budget of {budget} is used up.\nRaise search.{key} and resume to go on from here."
