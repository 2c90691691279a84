"""Finds the functions that one run of each end has executed, and those that cost the slower end its time."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from bisectperf.profiles import changes
from bisectperf.profiles.folded import Stacks

_LEAST_SHARE = 0.005  # of the slower end's time
_LEAST_GROWTH = 0.2  # of a function's share
_CALLER_WEIGHT = 0.25  # for time that a function spends in others


@dataclass(frozen=True)
class EndStacks:
    cpu: Stacks
    sleep: Stacks

    @cached_property
    def total(self) -> int:
        return max(self.cpu.total() + self.sleep.total(), 1)

    @cached_property
    def own_time(self) -> Counter[str]:
        """A sleep counts for the function that asks for it."""
        found = Counter[str]()
        for stack, time in self.cpu.items():
            found[stack[-1]] += time
        for stack, time in self.sleep.items():
            if waiter := changes.waiter_in(stack):
                found[waiter[0]] += time
        return found

    @cached_property
    def time_with_callees(self) -> Counter[str]:
        found = Counter[str]()
        for stack, time in (*self.cpu.items(), *self.sleep.items()):
            found.update(dict.fromkeys(stack[1:], time))
        return found


def executed(*ends: EndStacks) -> set[str]:
    return {name for end in ends for name in end.time_with_callees}


def grown(fast: EndStacks, slow: EndStacks) -> dict[str, float]:
    """Each has a score, which is about how much its share of the time has grown."""

    def growth(before: int, after: int) -> float:
        old, new = before / fast.total, after / slow.total
        error = math.sqrt(changes.SAMPLE_US * (old / fast.total + new / slow.total))
        return new - old if new - old > max(_LEAST_SHARE, _LEAST_GROWTH * new, 3 * error) else 0.0

    scores = {
        name: growth(fast.own_time[name], slow.own_time[name])
        + _CALLER_WEIGHT * growth(fast.time_with_callees[name], time)
        for name, time in slow.time_with_callees.items()
    }
    return {name: score for name, score in scores.items() if score}
