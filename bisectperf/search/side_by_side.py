"""The planner of `compare`: rounds in which every subject runs once, in random order."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special

from bisectperf.model import Comparison, Estimate, Sample, Subject, Summary
from bisectperf.planning import Evidence, Plan, Request

_ALPHA = 0.05


@dataclass(frozen=True)
class SideBySide:
    subjects: Sequence[Subject]  # the baseline first
    runs: int
    min_change: float
    seed: int = 0

    def plan(self, evidence: Evidence) -> Plan:
        usable = [subject for subject in self.subjects if subject not in evidence.unusable]
        own = {subject: [s for s in evidence.samples if s.subject == subject] for subject in usable}
        comparisons = self._compare({subject: _by_boot(samples) for subject, samples in own.items()})
        missing = sum(max(0, self.runs - len(samples)) for samples in own.values())
        if not missing:
            return Plan(Summary("compared", "done", comparisons=comparisons))

        # Runs of one boot are not independent, so unless the user says otherwise each has its own.
        costs = evidence.costs
        per_boot = max(1, min(costs.runs_per_boot or 1, self.runs // 2))
        done = min(len(samples) for samples in own.values())
        behind = [subject for subject in usable if len(own[subject]) == done]
        random.Random(f"{self.seed}/{done}").shuffle(behind)
        runs = min(per_boot - done % per_boot, self.runs - done)
        summary = Summary(
            phase="compare",
            builds_left=sum(subject not in evidence.built for subject in usable),
            seconds_left=missing * (costs.run_s + costs.boot_s / per_boot) if evidence.samples else None,
            comparisons=comparisons,
        )
        if evidence.pending:  # a round belongs on one machine, and the next depends on how it ends
            return Plan(summary)
        return Plan(summary, [Request(subject, runs, "compare") for subject in behind])

    def _compare(self, values: dict[Subject, list[float]]) -> tuple[Comparison, ...]:
        if not values:
            return ()
        baseline, *others = values
        found = (self._against(subject, baseline, values, len(others)) for subject in others)
        return tuple(comparison for comparison in found if comparison)

    def _against(
        self, subject: Subject, baseline: Subject, values: dict[Subject, list[float]], tests: int
    ) -> Comparison | None:
        """Student's t on the differences within each round, which a drifting host hardly touches."""
        pairs = [
            pair
            for pair in zip(values[baseline], values[subject], strict=False)
            if all(map(math.isfinite, pair))
        ]
        if len(pairs) < 2:
            return None
        relative = min(map(min, pairs)) > 0
        if relative:
            differences = [math.log(value / base) for base, value in pairs]
        elif scale := abs(statistics.fmean(base for base, _ in pairs)):
            differences = [(value - base) / scale for base, value in pairs]
        else:
            return None  # there is no ratio to zero
        mean, error = statistics.fmean(differences), statistics.stdev(differences) / math.sqrt(len(pairs))

        def reach(alpha: float) -> float:
            return error * float(special.stdtrit(len(pairs) - 1, 1 - alpha / 2))

        bounds = (mean, mean - reach(_ALPHA), mean + reach(_ALPHA))
        change = Estimate(*(math.expm1(min(bound, 100)) if relative else bound for bound in bounds))
        real = abs(mean) > reach(_ALPHA / tests) and abs(change.value) >= self.min_change
        return Comparison(subject, baseline, change, real)


def _by_boot(samples: Sequence[Sample]) -> list[float]:
    boots: dict[str | int, list[float]] = {}
    for number, sample in enumerate(samples):
        boots.setdefault(sample.boot or number, []).append(sample.value)
    return [statistics.fmean(values) for values in boots.values()]
