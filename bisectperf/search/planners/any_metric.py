"""A quick look at whether the ends differ in any metric. What it finds is then bisected with all checks."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bisectperf.model import ELAPSED, TRY, Better, Sample, Subject, TriedGuest
from bisectperf.planning import Request
from bisectperf.search.planners.compare import PairedChange, by_boot, paired_change

LEAST_CHANGE = 0.05  # among many metrics and guests, code layout alone would bring a smaller one
LARGE_CHANGE = 0.25  # code layout does not explain it, and it is ruled out before a guest is left
_ALPHA = 0.001  # for each round and all metrics together, and half of it is for those that are `expected`
_LEANS = 0.01  # this will do for an `expected` one if another has moved too, or the rounds are used up
_MOST_ROUNDS = 20
_PATIENCE = 8  # rounds, for a vast change that is still within the noise
_LEAST_SECONDS = 0.02  # two steps of the clock by which a run is timed
_STEP = 0.05  # values that repeat exactly come in steps, and are taken to vary by this much


@dataclass(frozen=True)
class AnyMetric:
    ends: tuple[Subject, Subject]
    metrics: Mapping[str, Better]  # in the order in which they would decide
    least: float = LEAST_CHANGE

    def suspects(self, samples: Sequence[Sample], chance: float) -> dict[str, float]:
        """The metrics that seem to have moved, with the sizes of their changes."""
        changes = self.changes(samples).items()
        return {
            name: abs(change.estimate().value)
            for name, change in changes
            if change.chance < chance and self._matters(name, change, samples)
        }

    def judge(
        self, samples: Sequence[Sample], expected: Mapping[str, float], may_decide: Collection[str]
    ) -> TriedGuest | None:
        """None while another round is needed. A change of the `expected` size has to be ruled out."""
        changes = self.changes(samples)
        rounds = min(sum(sample.subject == end for sample in samples) for end in self.ends)
        chances = {name: one.chance for name, one in changes.items() if self._matters(name, one, samples)}
        others = len(self.metrics) - len(expected)
        shown = {
            name
            for name, chance in chances.items()
            if rounds > 2 and chance < _ALPHA / 2 / (len(expected) if name in expected else others)
        }
        vast = {name for name in chances if abs(changes[name].mean) > 2 * LARGE_CHANGE}
        # What is real gets clearer with each round, so a metric that does not is given up.
        is_open = rounds < 2 or any(
            chance < (0.1 if name in expected or name in vast else 0.8 / 2**rounds)
            for name, chance in chances.items()
            if name not in shown
        )
        is_open |= rounds < _PATIENCE and bool(vast - shown)
        for name in expected.keys() & changes.keys() - shown:
            estimate = changes[name].estimate()
            is_open |= max(-estimate.low, estimate.high) > expected[name]
        worse = {name for name in shown if not self.has_improved(name, changes[name])}
        if is_open and rounds < _MOST_ROUNDS and worse.isdisjoint(may_decide):
            return None
        if shown or rounds >= _MOST_ROUNDS:
            shown |= {name for name in expected if chances.get(name, 1) < _LEANS}
        return self._finding(changes, shown, may_decide)

    def _finding(
        self, changes: Mapping[str, PairedChange], shown: Collection[str], may_decide: Collection[str]
    ) -> TriedGuest:
        """A metric that has become worse decides before one that has improved."""
        first = next(iter(self.metrics))
        moved = {name: changes[name].estimate() for name in self.metrics if name in shown}
        improved = {name: self.has_improved(name, changes[name]) for name in moved if name in may_decide}
        shows = min(improved, key=improved.__getitem__, default="")
        return TriedGuest(
            change=changes[first].estimate() if first in changes else None,
            moved=moved,
            shows=shows,
            is_better=improved.get(shows, False),
            looked_at=tuple(self.metrics),
        )

    def has_improved(self, name: str, change: PairedChange) -> bool:
        return (change.mean > 0) == (self.metrics[name] == "higher")

    def next_round(self, samples: Sequence[Sample], seed: int) -> list[Request]:
        """Each run has its own boot. A round that was cut short is completed."""
        counts = {end: sum(sample.subject == end for sample in samples) for end in self.ends}
        behind = [end for end in self.ends if counts[end] == min(counts.values())]
        random.Random(f"{seed}/{len(samples)}").shuffle(behind)
        return [Request(end, 1, TRY) for end in behind]

    def changes(self, samples: Sequence[Sample]) -> dict[str, PairedChange]:
        sides, found = [[one for one in samples if one.subject == end] for end in self.ends], {}
        for name in self.metrics:
            old, new = (by_boot([one for one in side if name in one.metrics], name) for side in sides)
            if change := paired_change(old, new):
                has_steps = len(set(old)) < len(old) or len(set(new)) < len(new)
                least_error = has_steps * min(_STEP, abs(change.mean)) / math.sqrt(change.rounds)
                found[name] = replace(change, error=max(change.error, least_error))
        return found

    def _matters(self, name: str, change: PairedChange, samples: Sequence[Sample]) -> bool:
        """A CPU time that triples is of no interest while it is a tiny part of the run."""
        if abs(change.estimate().value) < self.least:
            return False
        if name not in (ELAPSED, "time.user", "time.sys"):
            return True

        def median(metric: str, end: Subject) -> float:
            return statistics.median(one.metrics.get(metric, 0) for one in samples if one.subject == end)

        old, new = self.ends
        least_s = max(_LEAST_SECONDS, self.least * median(ELAPSED, old) * (name != ELAPSED))
        return abs(median(name, new) - median(name, old)) >= least_s
