"""Which measurement teaches most for its cost.

Explanations are drawn from the posterior, and each predicts what a measurement would show. A measurement
teaches as much as these predictions disagree, beyond its own noise. Beside pending work, only disagreement
among the draws that this work will not tell apart counts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.posterior import Belief
from bisectperf.search.decisions.budget import build_price_s
from bisectperf.search.decisions.probe_candidates import (
    chance_to_work,
    draw,
    plain_commits,
    pooling,
    predict_measured,
    predict_unmeasured,
    relative_build_costs,
)
from bisectperf.search.noise.analysis import Analysis

RUN_COUNTS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
NEARNESS = 0.03  # what it is worth to be next to the latest build, whose objects can be reused
STEADY = 1 / 6  # of the step: a machine whose level is known this well needs no anchor
VIEWPOINTS = 96  # draws from which the outcome of pending work is imagined


@dataclass(frozen=True)
class Probe:
    requests: tuple[Request, ...]  # the probe is the last
    gain: float  # nats


class ProbeRanker:
    """The measurements that could come next. `open_steps` flags the steps that are still to be located.

    Arrays run over the subjects first: the measured ones, then a shortlist of fresh ones.
    """

    def __init__(self, belief: Belief, open_steps: Flags, suspect: int | None) -> None:
        self.belief, self.analysis = belief, belief.analysis
        self.draws = draws = draw(belief, open_steps, suspect)
        known, hosts = predict_measured(belief, draws)
        self.commits, unknown, needed = predict_unmeasured(belief, draws, open_steps)
        self.subjects = [*self.analysis.seen.subjects, *map(belief.graph.subject, self.commits)]
        self.places = {subject: place for place, subject in enumerate(self.subjects)}
        self.fresh = np.arange(len(self.subjects)) >= len(known)
        self.needed = np.concatenate([np.zeros(len(known)), needed])
        works = chance_to_work(belief.graph, self.analysis, self.commits)
        self.works = np.concatenate([np.ones(len(known)), works])
        self.runs, self.boots, self.split = _ways_to_run(self.analysis)

        self.anchor = self._anchor(hosts, open_steps)
        host = hosts[-1] if self.anchor is None else -known[self.places[self.anchor]]
        # Only disagreement that goes with the open question counts.
        relevant = np.vstack([known + host, host]) @ pooling(draws, open_steps)
        self.predicted = np.vstack([relevant[:-1], unknown + relevant[-1]])
        self.variance = self._variance()

    def best(self, beside: Sequence[Request] = (), least: float = 0.0) -> Probe | None:
        """The best of those that could teach at least so many nats beside the other requests."""
        analysis = self.analysis
        gain = self.works[:, None] * self._information(beside) if beside else self._gain
        rate = gain / self._cost
        rate[gain.max(axis=1) < least] = -1
        building = {request.subject for request in beside} - analysis.evidence.built.keys()
        for place in np.argsort(-rate.max(axis=1), kind="stable").tolist():
            subject, count = self.subjects[place], int(rate[place].argmax())
            if rate[place, count] < 0:
                break
            if analysis.usable(subject) and subject not in building and not self._marked(subject):
                return Probe(self._requests(place, count), float(gain[place, count]))
        return None

    def worth(self, subject: Subject) -> float:
        """The most nats that a subject could teach, or else its chance to be needed for a confirmation."""
        place = self.places.get(subject)
        return 0.0 if place is None else max(float(self._gain[place].max()), float(self.needed[place]))

    def _requests(self, place: int, way: int) -> tuple[Request, ...]:
        subject, runs = self.subjects[place], int(self.runs[way])
        if self.fresh[place] and not self.analysis.long_runs:
            # The rest can follow if the first leave doubt.
            runs = max(
                1 if self.analysis.few_runs_suffice(self.analysis.whole.value) else 2, round(runs * 0.6)
            )
        each = self.analysis.runs_per_visit if self.split[way] else runs
        probe = (Request(subject, each, "search"),) * max(1, round(runs / each))
        if self.anchor is None or self.anchor == subject:
            return probe
        return (Request(self.anchor, runs, "anchor", subject.commit), *probe)

    def _marked(self, subject: Subject) -> bool:
        priors = self.belief.commit_groups.priors
        if not priors.user or subject in (self.analysis.old, self.analysis.new) or subject.reverts:
            return False
        return priors.side(self.belief.graph.index[subject.commit]) is not None

    def _anchor(self, hosts: Floats, open_steps: Flags) -> Subject | None:
        """A plan may go to any machine. Unless the levels of all are known, it brings a kernel to compare."""
        analysis, draws, grid = self.analysis, self.draws, self.belief.posterior.grid
        if analysis.goal.slots == 1:
            return None
        scaled, setting = draws.weight * grid.sigma[draws.point] ** 2, grid.setting[draws.point]
        doubts = (hosts - (hosts @ draws.weight)[:, None]) ** 2 @ draws.weight
        doubts += scaled @ analysis.fit.host_variance[setting]
        step = draws.weight @ (np.abs(draws.sizes) * np.append(open_steps, False)[draws.members]).max(axis=1)
        if len(hosts) >= analysis.goal.slots and doubts.max() < max((STEADY * step) ** 2, scaled.sum() / 4):
            return None
        # The better end, as the other may time out.
        return (
            analysis.new if (analysis.whole.value > 0) == (analysis.goal.better == "higher") else analysis.old
        )

    def _variance(self) -> Floats:
        """Of a measurement, by subject and number of runs."""
        seen, fit, draws, grid = self.analysis.seen, self.analysis.fit, self.draws, self.belief.posterior.grid
        scaled, setting = draws.weight * grid.sigma[draws.point] ** 2, grid.setting[draws.point]
        # While every boot has had one run, nothing tells how much of the noise belongs to the boot.
        unknown = 0.5 if seen.runs.max() == 1 and seen.visits[-1].boot else 0.0
        variance = (
            scaled.sum() * ((1 - unknown) / self.runs + unknown / self.boots)
            + scaled @ fit.boot[setting] ** 2 / self.boots
            + scaled @ fit.drift[setting] ** 2 * (2 + self.runs) / 3
        )
        variance += scaled @ fit.host_variance[setting, -1] if self.anchor is None else variance
        # A new build brings an unknown offset; that of a measured one is partly known.
        visits = np.zeros(len(self.subjects))
        visits[~self.fresh] = np.bincount(seen.kernels[seen.subject], seen.weight)[seen.kernels]
        offsets = grid.offset[draws.point] ** 2
        return np.asarray(variance + ((offsets / (1 + visits[:, None] * offsets)) @ scaled)[:, None])

    @cached_property
    def _cost(self) -> Floats:
        """Seconds, by subject and number of runs."""
        costs, evidence, graph = self.analysis.costs, self.analysis.evidence, self.belief.graph
        free = [s in evidence.built or (s.plain and s.commit in evidence.cached) for s in self.subjects]
        building_s = np.where(free, 0.0, build_price_s(self.analysis))
        latest = plain_commits(graph, evidence.built)[-1:]
        if latest and self.commits:
            distances = graph.distances(self.commits, latest)[:, 0]
            building_s[self.fresh] *= 1 - NEARNESS * (1 - distances / max(distances.max(), 1))
            building_s[self.fresh] *= relative_build_costs(graph, evidence, self.commits)
        measuring_s = self.boots * costs.boot_s + (self.runs + 0.5) * max(costs.run_s, 1e-6)
        measuring_s *= 1 if self.anchor is None else 2
        seconds = building_s[:, None] + self.works[:, None] * measuring_s
        return np.asarray(seconds / (1 + self.needed[:, None] / 2))  # the confirmation would build these

    @cached_property
    def _gain(self) -> Floats:
        return self.works[:, None] * self._information(())

    def _information(self, beside: Sequence[Request]) -> Floats:
        """Nats, by subject and number of runs: the entropy of "high or low", as far as the noise shows it."""
        weight = self.draws.weight
        if beside:
            views = self._likeness(beside) * weight
            views /= views.sum(axis=1, keepdims=True)
            deviations = self.predicted - self.predicted @ views.T
            some = slice(None, None, -(-len(weight) // VIEWPOINTS))
            views, shares = views[some], weight[some] / weight[some].sum()
        else:
            deviations = self.predicted - (self.predicted @ weight)[:, None]
            views, shares = weight[None], np.ones(1)
        disagreement = (deviations**2 @ views.T)[:, None]  # subject, runs, view
        high = np.clip((deviations > 0) @ views.T, 1e-9, 1 - 1e-9)
        entropy = (entr(high) + entr(1 - high))[:, None]
        nats = entropy * -np.expm1(-disagreement / (2 * self.variance[:, :, None] * entropy))
        return np.asarray(nats @ shares)

    def _likeness(self, requests: Sequence[Request]) -> Floats:
        """Draw by draw: from 1 down to 0, how alike the outcomes of the requests would be."""
        runs: dict[int, int] = {}
        for request in requests:
            if (place := self.places.get(request.subject)) is not None and request.purpose != "anchor":
                # A fresh build gets more runs later, if its first leave doubt.
                runs[place] = runs.get(place, 0) + (RUN_COUNTS[-1] if self.fresh[place] else request.runs)
        likeness = np.ones((len(self.draws.weight),) * 2, np.float32)
        for place, count in runs.items():
            variance = self.variance[place, max(count, 1) >= self.runs].min()
            levels = (self.predicted[place] / (2 * np.sqrt(variance))).astype(np.float32)
            works = float(self.works[place])
            likeness *= 1 - works + works * np.exp(-np.minimum(np.square(levels[:, None] - levels), 30))
            np.maximum(likeness, 1e-20, out=likeness)  # denormal numbers are slow
        return likeness.astype(np.float64)


def _ways_to_run(analysis: Analysis) -> tuple[Ints, Floats, Flags]:
    """The runs and the boots of each, and whether it takes more boots than it must, as boots differ too."""
    each = analysis.runs_per_visit
    split = RUN_COUNTS[(each < RUN_COUNTS) & bool(analysis.seen.visits[-1].boot)]
    fewest = np.ceil(RUN_COUNTS / (analysis.costs.runs_per_boot or RUN_COUNTS[-1]))
    runs, boots = np.concatenate([RUN_COUNTS, split]), np.concatenate([fewest, np.ceil(split / each)])
    return runs, boots, np.arange(len(runs)) >= len(RUN_COUNTS)


def taught_by(belief: Belief, open_steps: Flags, subject: Subject) -> float:
    """How evenly the subject splits the open steps' commits, times the nats that one visit can bring."""
    chance = belief.chance * open_steps[belief.commit_groups.label]
    if not (total := float(chance.sum())) or not belief.graph.knows(subject):
        return 0.0
    inside = min(float(chance @ belief.graph.contents(subject)) / total, 1.0)
    clarity = math.log1p(belief.analysis.whole.value**2 / belief.analysis.fit.visit_variance(1)) / 2
    return min(total, 1.0) * float(entr(inside) + entr(1 - inside)) * clarity
