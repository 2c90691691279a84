"""What the benchmarks of a suite or a gate may call a change, and what they may call flat."""

from __future__ import annotations

from dataclasses import replace

from bisectperf.planning import Goal

OTHER_METRICS = 1 / 3  # of the budget for false alarms


def goal_in_suite(goal: Goal, count: int, is_min_change_stated: bool) -> Goal:
    """The goal of each of so many benchmarks."""
    return replace(goal, benchmarks=count, flat_within_noise=not is_min_change_stated)


def alpha_of_benchmark(goal: Goal) -> float:
    """The chance of a false alarm that the deciding metric of one benchmark may use."""
    return (1 - goal.confidence) * (1 - OTHER_METRICS) / goal.benchmarks


def alpha_of_other_metrics(goal: Goal) -> float:
    """The same for all its other metrics together."""
    return (1 - goal.confidence) * OTHER_METRICS / goal.benchmarks


def flat_limit(goal: Goal, noise: float) -> float:
    """The smallest change that has to be ruled out, given the spread from run to run."""
    return max(goal.min_change, min(noise, goal.max_flat) * goal.flat_within_noise)
