"""The planner of `compare`: rounds in which every subject runs once, in random order."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from scipy import special

from bisectperf.model import Comparison, Estimate, Sample, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Request
from bisectperf.search.decisions import gate
from bisectperf.search.decisions.ends import LEAST_VISITS, MISS
from bisectperf.search.decisions.false_alarms import alpha_of_benchmark, flat_limit

_ALPHA = 0.05
_LEANS = 0.15  # the chance of a sign test, under which more rounds are worth their time
_PRECISION = 0.25  # of the prior on a difference over its noise; it sets only how soon one is seen
_PATIENCE = 10  # rounds, after which more will not help a subject that has no ratio to the baseline
_FURTHER = "decide"  # the purpose of runs that were made because of what the earlier ones showed
_LARGEST = 1e100  # of a difference, so that its square is finite


@dataclass(frozen=True)
class ComparePlanner:
    subjects: Sequence[Subject]  # the baseline first
    runs: int
    min_change: float
    seed: int = 0
    until_decided: bool = False
    max_runs: int = 2000  # this and the next limit only the rounds that `until_decided` adds
    max_seconds: float | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)  # by variant; equal if only the builds differ
    workloads: Mapping[str, str] = field(default_factory=dict)  # by variant; equal for one benchmark
    goal: Goal | None = None  # in a suite or a gate
    is_gate: bool = False

    def plan(self, evidence: Evidence) -> Plan:
        usable = [subject for subject in self.subjects if subject not in evidence.unusable]
        rounds = [sample for sample in evidence.samples if sample.purpose not in gate.PURPOSES]
        own = {subject: [sample for sample in rounds if sample.subject == subject] for subject in usable}
        repeated = self.until_decided or any(sample.purpose == _FURTHER for sample in evidence.samples)
        comparisons = self._compare(own, repeated)

        # Runs of one boot are not independent, so unless the user says otherwise each has its own.
        costs = evidence.costs
        per_boot = max(1, min(costs.runs_per_boot or 1, self.runs // 2))
        counts = [len(samples) for samples in own.values()]
        wanted = max([self.runs, *counts]) if self.until_decided else self.runs
        done = min(counts, default=wanted)
        if done >= wanted:
            if not (self.until_decided and self._is_undecided(own, comparisons)):
                return self._conclude(comparisons, evidence)
            wanted += per_boot - done % per_boot
            if spent := self._spent(evidence, (wanted - done) * len(usable)):
                return self._conclude(comparisons, evidence, spent)

        behind = [subject for subject in usable if len(own[subject]) == done]
        random.Random(f"{self.seed}/{done}").shuffle(behind)
        runs = min(per_boot - done % per_boot, wanted - done)
        seconds = sum(max(0, wanted - count) for count in counts) * (costs.run_s + costs.boot_s / per_boot)
        further = done >= self.runs
        summary = Summary(
            phase="compare",
            builds_left=sum(subject not in evidence.built for subject in usable),
            seconds_left=seconds if evidence.samples and not further else None,
            comparisons=comparisons,
        )
        if evidence.pending:  # a round belongs on one machine, and the next depends on how it ends
            return Plan(summary)
        return Plan(summary, [Request(one, runs, _FURTHER if further else "compare") for one in behind])

    def _is_undecided(self, own: Mapping[Subject, list[Sample]], comparisons: Sequence[Comparison]) -> bool:
        """All subjects go on together, so that each value has one of the baseline from the same round."""
        if any(one.verdict == "undecided" for one in comparisons):
            return True
        rounds = min((len(by_boot(runs)) for runs in own.values()), default=0)
        if self.goal and any(one.within and not one.same_binary for one in comparisons):
            return rounds < LEAST_VISITS
        return len(comparisons) < len(self._baselines(own)) and rounds < _PATIENCE

    def _conclude(self, comparisons: Sequence[Comparison], evidence: Evidence, spent: str = "") -> Plan:
        """The rounds are over. In a gate, what has become worse is then put to the checks."""
        checks = [gate.Checked(one) for one in comparisons]
        if self.is_gate and self.goal and comparisons:
            goal = replace(self.goal, benchmarks=self.goal.benchmarks * len(comparisons))
            # By chance, the usual builds and then the others both go the worse way once in four times.
            limit = partial(limit_at_any_time, alpha=4 * alpha_of_benchmark(goal))
            for place, one in enumerate(comparisons):
                if one.real and (one.change.value < 0) == (goal.better == "higher"):
                    checks[place] = gate.check_worse(one, evidence, goal, limit)
        summary = Summary(comparisons=tuple(one.comparison for one in checks))
        if requests := next((one.requests for one in checks if one.requests), ()):
            return Plan(replace(summary, phase=requests[0].purpose), () if evidence.pending else requests)
        notes = dict.fromkeys(filter(None, (spent, *(one.note for one in checks))))
        return Plan(replace(summary, outcome="compared", phase="done", notes=tuple(notes)))

    def _spent(self, evidence: Evidence, runs: int) -> str:
        """A note on the budget that leaves no room for a round of so many runs."""
        if len(evidence.samples) + runs > self.max_runs:
            budget, key = f"{self.max_runs} runs", "max_runs"
        elif self.max_seconds is not None and evidence.spent_s >= self.max_seconds:
            budget, key = f"{self.max_seconds:g} seconds", "max_time"
        else:
            return ""
        return (
            f"The budget of {budget} is used up before all is decided.\n"
            f"Raise search.{key}, or search.min_change if only larger differences matter, and resume."
        )

    def _compare(self, own: Mapping[Subject, list[Sample]], repeated: bool) -> tuple[Comparison, ...]:
        found = (self._against(*pair, own, repeated) for pair in self._baselines(own).items())
        return tuple(comparison for comparison in found if comparison)

    def _baselines(self, subjects: Collection[Subject]) -> dict[Subject, Subject]:
        """The first subject, or the first that runs the same benchmark if there are kernels to compare."""
        has_kernels = len({replace(subject, variant="") for subject in self.subjects}) > 1
        firsts: dict[str | None, Subject] = {}
        found = {
            subject: firsts.setdefault(self.workloads.get(subject.variant) if has_kernels else None, subject)
            for subject in subjects
        }
        return {subject: baseline for subject, baseline in found.items() if subject != baseline}

    def _against(
        self, subject: Subject, baseline: Subject, own: Mapping[Subject, list[Sample]], repeated: bool
    ) -> Comparison | None:
        paired = paired_change(by_boot(own[baseline]), by_boot(own[subject]))
        limit = limit_at_any_time if repeated else _limit
        if not paired or paired.is_from_zero or math.isinf(limit(paired.rounds, _ALPHA)):
            return None
        reach, least = limit(paired.rounds, _ALPHA), self.min_change
        if self.goal and paired.rounds >= LEAST_VISITS:
            # Only a difference that is called real needs a bound that holds at any time.
            reach = min(reach, _limit(paired.rounds, MISS))
            if not paired.mostly_exceeds(flat_limit(self.goal, paired.usual_noise / 2)):
                least = flat_limit(self.goal, paired.error * math.sqrt(paired.rounds / 2))
        change = paired.estimate(reach)
        kernels = {sample.kernel for one in (baseline, subject) for sample in own[one]}
        conditions = {self.conditions.get(one.variant, one.variant) for one in (baseline, subject)}
        same = len(kernels) == len(conditions) == 1 and all(kernels)
        alpha = alpha_of_benchmark(self.goal) if self.goal else _ALPHA
        shown = abs(paired.mean) / limit(paired.rounds, alpha / len(self._baselines(own))) > paired.error
        real = shown and abs(change.value) >= self.min_change and not same
        return Comparison(subject, baseline, change, real, least, same)


@dataclass(frozen=True)
class PairedChange:
    """Student's t on the differences within each round, which a drifting host hardly touches."""

    mean: float
    error: float
    rounds: int
    is_logarithm: bool
    is_from_zero: bool  # the baseline is zero, so the change is a fraction of the other side
    differences: Sequence[float]

    @property
    def usual_noise(self) -> float:
        """The spread from run to run, if far runs are left out."""
        middle = statistics.median(self.differences)
        return statistics.median(abs(one - middle) for one in self.differences) / 0.954

    def mostly_exceeds(self, size: float) -> bool:
        """By a sign test. A few far runs make the noise look large, and could hide a plain shift."""
        most = max(sum(sign * one > size for one in self.differences) for sign in (1, -1))
        return bool(special.bdtr(self.rounds - most, self.rounds, 0.5) < _LEANS)

    def estimate(self, limit: float = 0.0) -> Estimate:
        """Its interval reaches that many standard errors, or by default holds 95%."""
        reach = self.error * (limit or _limit(self.rounds, _ALPHA))
        bounds = (self.mean, self.mean - reach, self.mean + reach)
        return Estimate(*(math.expm1(min(bound, 100)) if self.is_logarithm else bound for bound in bounds))

    @property
    def chance(self) -> float:
        """That noise alone gives a change this large."""
        return float(2 * special.stdtr(self.rounds - 1, -abs(self.mean) / max(self.error, 1e-100)))


def paired_change(baseline: Sequence[float], other: Sequence[float]) -> PairedChange | None:
    """Each has a value for each round. None if fewer than two rounds are whole."""
    pairs = [pair for pair in zip(baseline, other, strict=False) if all(map(math.isfinite, pair))]
    if len(pairs) < 2:
        return None
    scales = [abs(statistics.mean(side)) for side in zip(*pairs, strict=True)]
    if is_logarithm := min(map(min, pairs)) > 0:
        differences = [math.log(value) - math.log(base) for base, value in pairs]
    else:
        scale = scales[0] or scales[1] or 1
        differences = [max(-_LARGEST, min((value - base) / scale, _LARGEST)) for base, value in pairs]
    error = statistics.stdev(differences) / math.sqrt(len(pairs))
    return PairedChange(
        statistics.fmean(differences), error, len(pairs), is_logarithm, not scales[0], differences
    )


def _limit(rounds: int, alpha: float) -> float:
    """The t that noise passes with this chance, where the number of rounds was fixed beforehand."""
    return float(special.stdtrit(rounds - 1, 1 - alpha / 2))


def limit_at_any_time(rounds: int, alpha: float) -> float:
    """The t that noise passes with at most this chance in all, however often one looks.

    It is where the Bayes factor of the t-test, with a normal prior on the difference over its noise, reaches
    1 / alpha. Without a difference that factor is a martingale, so Ville's inequality gives the bound.
    """
    weight = _PRECISION / (rounds + _PRECISION)
    root: float = (alpha**2 * weight) ** (1 / rounds)
    return math.sqrt((rounds - 1) * (1 - root) / (root - weight)) if root > weight else math.inf


def by_boot(samples: Sequence[Sample], metric: str = "") -> list[float]:
    """The mean of each boot, by default for the deciding metric."""
    boots: dict[str | int, list[float]] = {}
    for number, sample in enumerate(samples):
        boots.setdefault(sample.boot or number, []).append(sample.metrics[metric] if metric else sample.value)
    return [statistics.mean(values) if values[1:] else values[0] for values in boots.values()]
