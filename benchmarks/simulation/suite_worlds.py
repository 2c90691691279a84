"""A suite of benchmarks on one history, and what carries out its requests.

The noise follows figures that were taken from the Asterinas authors' nightly runs of lmbench and sysbench on
Linux 5.15 under KVM (github.com/asterinas/benchmark). In those 42 series, a typical run is off by 0.2 to 9%,
depending on the benchmark. 10% of the runs are off by over three times that, and 1.7% by over ten times.
They show nothing that the benchmarks have in common, so the offset of a boot is an assumption.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from benchmarks.simulation.executor import Machine, SimulatedExecutor
from benchmarks.simulation.graphs import Dag
from benchmarks.simulation.worlds import World
from bisectperf.model import Sample
from bisectperf.planning import Costs, Evidence, Goal, Plan, Planner, Request
from bisectperf.search.planners.suite import SuitePlanner

COSTS = Costs(build_s=120.0, boot_s=3.0, run_s=3.0)
USUAL_NOISE, NOISE_SPREAD, MOST_NOISE = 0.012, 0.9, 0.09  # log-normal over the benchmarks
FAR_SHARE, USUAL_FAR, FAR_SPREAD = 0.12, 5.3, 0.6  # log-normal too, in multiples of the benchmark's noise
FAR_WORSE = 0.6  # the share of the far runs that are worse
BOOT_OFFSET = 0.005
LEAST_STEP, LEAST_STEP_IN_NOISE, MOST_STEP = math.log(1.1), 5, math.log(4)
BETTER_SHARE = 0.25
MOVED = 8  # benchmarks


def heavy_tailed(noise: float, rng: random.Random) -> Iterator[float]:
    while True:
        far = rng.lognormvariate(math.log(USUAL_FAR), FAR_SPREAD) * (-1 if rng.random() < FAR_WORSE else 1)
        yield math.exp(noise * (far if rng.random() < FAR_SHARE else rng.gauss(0, 1)))


def draw_suite(dag: Dag, seed: int, count: int, culprits: int, layout: float = 0.0) -> dict[str, World]:
    """Each culprit moves at least two benchmarks, and one benchmark is moved by two of them."""
    rng = random.Random(f"suite/{seed}")
    ordinary = [commit for commit in range(dag.outside, dag.new) if len(dag.parents[commit]) == 1]
    guilty = rng.sample(ordinary, culprits)
    causes = [[one] for one in 2 * guilty]
    if guilty:
        causes += [guilty[:2], *([rng.choice(guilty)] for _ in range(MOVED - len(causes) - 1))]
    worlds = {}
    for place in range(count):
        noise = min(rng.lognormvariate(math.log(USUAL_NOISE), NOISE_SPREAD), MOST_NOISE)
        least = math.log(max(LEAST_STEP, LEAST_STEP_IN_NOISE * noise))
        sign = 1 if rng.random() < BETTER_SHARE else -1
        effects = {
            commit: math.exp(sign * math.exp(rng.uniform(least, math.log(MOST_STEP))))
            for commit in (causes[place] if place < len(causes) else ())
        }
        runs = heavy_tailed(noise, random.Random(f"suite/{seed}/{place}"))
        worlds[f"benchmark {place}"] = World(
            dag, effects, runs, layout=layout, seed=f"{seed}/{place}", has_layouts=True
        )
    return worlds


def common_world(dag: Dag, seed: int) -> World:
    """What holds for all benchmarks: which subjects build, and the offsets of the boots."""
    return World(dag, {}, boots=BOOT_OFFSET, reverts_apply=0.7, seed=str(seed), has_layouts=True)


@dataclass
class SuiteExecutor(SimulatedExecutor):
    """Its own `world` is the common one."""

    worlds: Mapping[str, World] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)  # of runs, by benchmark

    def measure_all(self, planner: Planner) -> Plan:
        """Gives the last plan."""
        while (plan := planner.plan(self.evidence())).requests:
            for _ in self.carry_out(plan.requests, Machine("lab", self.world.noise)):
                pass
        return plan

    def _run_all(self, requests: Sequence[Request], machine: Machine) -> Iterator[float]:
        sharing: list[Request] = []
        for request in requests:
            subject, world = request.subject, self.worlds[request.benchmark]
            if not sharing or not all(_may_share(request, other) for other in sharing):
                yield self.costs.boot_s / machine.speed
                boot = self.boots = self.boots + 1
                sharing = []
            sharing.append(request)
            values = world.values(subject, boot, world.noise)
            for _ in range(request.runs):
                yield self.costs.run_s / machine.speed
                value = next(values) * self.world.boot_offset(boot) * machine.speed
                self._counts[request.benchmark] += 1
                sample = Sample(
                    subject,
                    self.built[subject],
                    boot=str(boot),
                    machine=machine.name,
                    order=self._counts[request.benchmark],
                    purpose=request.purpose,
                    value=value,
                    about=request.about,
                    time=len(self.samples) / 1000,  # it only says which came first
                    benchmark=request.benchmark,
                )
                self.samples.append(sample)


def _may_share(one: Request, other: Request) -> bool:
    return (
        one.subject == other.subject and one.benchmark != other.benchmark and not (one.alone or other.alone)
    )


class WholeSuite:
    """A planner that gives each benchmark its own evidence, as the real loop does."""

    def __init__(self, planners: Mapping[str, Planner], goal: Goal) -> None:
        self._planners, self._suite = planners, SuitePlanner(goal)

    def plan(self, evidence: Evidence) -> Plan:
        samples: dict[str, list[Sample]] = {name: [] for name in self._planners}
        for sample in evidence.samples:
            samples[sample.benchmark].append(sample)
        own = {name: replace(evidence, samples=runs, pending=()) for name, runs in samples.items()}
        return self._suite.plan(self._planners, own, evidence.pending)
