"""Carries out a planner's requests in a world, as the real loop would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from benchmarks.simulation.graphs import name
from benchmarks.simulation.shortcuts import Shortcuts
from benchmarks.simulation.worlds import World
from bisectperf.model import END_PROFILE, Mark, Sample, Subject, Summary
from bisectperf.planning import Costs, Evidence, Planner, Request


@dataclass
class Machine:
    name: str
    noise: Iterator[float]
    speed: float = 1.0  # divides its times, and multiplies what it measures


@dataclass
class SimulatedExecutor:
    world: World
    costs: Costs = field(default_factory=Costs)
    marks: Sequence[Mark] = ()
    cached: frozenset[str] = frozenset()
    inert: frozenset[str] = (
        frozenset()
    )  # as the planner is told once the ends are built; by default, the truth
    samples: list[Sample] = field(default_factory=list)
    built: dict[Subject, str] = field(default_factory=dict)
    unusable: set[Subject] = field(default_factory=set)
    builds: int = 0
    boots: int = 0
    objects: int = 0  # that were compiled
    shortcuts: Shortcuts = field(default_factory=Shortcuts)
    is_told: bool = True  # of the short runs, the rebuilds and the reverts that the world has
    short_runs: list[Sample] = field(default_factory=list)
    short_failures: list[Subject] = field(default_factory=list)
    profiled: set[Subject] = field(default_factory=set)
    # Of each build: its time beyond `costs.build_s`, and whether it has several reverts.
    _compiling_s: list[tuple[float, bool]] = field(default_factory=list)
    _other_runs_s: float = 0.0

    def __post_init__(self) -> None:
        self.inert = self.inert or frozenset(map(name, self.world.inert))

    @property
    def spent_s(self) -> float:
        costs = self.costs
        usual_s = self.builds * costs.build_s + self.boots * costs.boot_s + len(self.samples) * costs.run_s
        return usual_s + sum(seconds for seconds, _ in self._compiling_s) + self._other_runs_s

    def known_inert(self) -> frozenset[str]:
        dag = self.world.dag
        has_ends = all(Subject(name(end)) in self.built for end in (dag.old, dag.new))
        return self.inert if has_ends else frozenset()

    def _unprofiled_ends(self) -> frozenset[Subject]:
        """Empty in a world that has no profiles."""
        if self.shortcuts.weights is None:
            return frozenset()
        dag = self.world.dag
        return frozenset(Subject(name(end)) for end in (dag.old, dag.new)) - self.profiled

    def evidence(self, pending: Sequence[Request] = ()) -> Evidence:
        unprofiled = self._unprofiled_ends()
        has_reverts = self.is_told and self.shortcuts.outdated and not unprofiled
        usual_s = [seconds for seconds, has_several in self._compiling_s[1:] if not has_several]
        costs = replace(self.costs, build_s=self.costs.build_s + median(usual_s or [0.0]))
        return Evidence(
            samples=tuple(self.samples),
            built=dict(self.built),
            unusable=frozenset(self.unusable),
            marks=self.marks,
            pending=pending,
            costs=costs if self.is_told else replace(costs, length_s=0.0, object_s=0.0),
            spent_builds=self.builds,
            spent_s=self.spent_s,
            inert=self.known_inert(),
            cached=self.cached,
            rebuilds=self.shortcuts.rebuilds,
            revertible=self.shortcuts.revertible if has_reverts else None,
            weights={} if unprofiled else self.shortcuts.weights or {},
            can_profile=unprofiled,
            short_runs=tuple(self.short_runs),
            short_failures=tuple(self.short_failures),
        )

    def finish(self, planner: Planner) -> Summary:
        while (plan := planner.plan(self.evidence())).requests:
            for request in plan.requests:
                if not self.measure(request):
                    break
        return plan.summary

    def measure(self, request: Request) -> list[float]:
        """The values; none if the subject does not apply or build."""
        if request.subject in self.unusable:
            raise ValueError(f"{request.subject} is known to be unusable")
        for _ in self.carry_out([request], Machine("lab", self.world.noise)):
            pass
        if request.subject in self.unusable:
            return []
        return [sample.value for sample in self.samples[-request.runs :]]

    def carry_out(self, requests: Sequence[Request], machine: Machine) -> Iterator[float]:
        """All builds, then all runs. Yields the seconds that each step takes, before it takes effect."""
        for subject in (request.subject for request in requests):
            if subject not in self.built:
                applies = self.shortcuts.orders_of(subject) or self.world.applies(subject)
                if applies and not (subject.plain and subject.commit in self.cached):
                    compiled, cached = self.shortcuts.compile(self.world, subject)
                    compiling_s = (compiled + cached) * self.costs.object_s
                    yield (self.costs.build_s + compiling_s) / machine.speed
                    self._compiling_s.append((compiling_s, bool(subject.reverts[1:])))
                    self.builds, self.objects = self.builds + 1, self.objects + compiled
                if not (applies and self.world.builds(subject) and self.shortcuts.builds(subject)):
                    self.unusable.add(subject)
                    return
                self.built[subject] = self.world.kernel(subject)
        yield from self._run_all(requests, machine)

    def _run_all(self, requests: Sequence[Request], machine: Machine) -> Iterator[float]:
        for request in requests:
            yield from self._run(request, machine)

    def _run(self, request: Request, machine: Machine) -> Iterator[float]:
        costs, subject = self.costs, request.subject
        world, noise, run_s = self.world, machine.noise, costs.run_s
        if request.length_s and self.shortcuts.early:
            part = request.length_s / costs.length_s
            world, noise = self.shortcuts.early, (factor ** (part**-0.5) for factor in machine.noise)
            run_s -= costs.length_s - request.length_s
        for run in range(request.runs):
            if run % (costs.runs_per_boot or request.runs) == 0:
                yield costs.boot_s / machine.speed
                boot = self.boots = self.boots + 1
                values = world.values(subject, boot, noise)
            yield run_s / machine.speed
            sample = Sample(
                subject,
                self.built[subject],
                boot=str(boot) if costs.boot_s else "",
                machine=machine.name,
                order=len(self.samples),
                purpose=request.purpose,
                value=next(values) * machine.speed,
                about=request.about,
                seconds=run_s,
                length_s=request.length_s,
            )
            if request.purpose == END_PROFILE:
                self.profiled.add(subject)
            elif request.length_s:
                self.short_runs.append(sample)
            else:
                self.samples.append(sample)
                continue
            self._other_runs_s += run_s
