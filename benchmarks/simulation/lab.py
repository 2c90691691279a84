"""Carries out a planner's requests in a world, as the real loop would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.simulation.worlds import World
from bisectperf.model import Mark, Sample, Subject, Summary
from bisectperf.planning import Costs, Evidence, Planner, Request


@dataclass
class Lab:
    world: World
    costs: Costs = field(default_factory=Costs)
    marks: Sequence[Mark] = ()
    machine: str = "lab"
    samples: list[Sample] = field(default_factory=list)
    built: dict[Subject, str] = field(default_factory=dict)
    unusable: set[Subject] = field(default_factory=set)
    builds: int = 0
    boots: int = 0

    @property
    def spent_s(self) -> float:
        costs = self.costs
        return self.builds * costs.build_s + self.boots * costs.boot_s + len(self.samples) * costs.run_s

    def evidence(self) -> Evidence:
        return Evidence(
            samples=tuple(self.samples),
            built=dict(self.built),
            unusable=frozenset(self.unusable),
            marks=self.marks,
            costs=self.costs,
            spent_builds=self.builds,
            spent_s=self.spent_s,
        )

    def finish(self, planner: Planner) -> Summary:
        while (plan := planner.plan(self.evidence())).requests:
            for request in plan.requests:
                if not self.measure(request):
                    break
        return plan.summary

    def measure(self, request: Request) -> list[float]:
        """The values; none if the subject does not apply or build."""
        subject = request.subject
        if subject in self.unusable:
            raise ValueError(f"{subject} is known to be unusable")
        if subject not in self.built:
            applies = self.world.applies(subject)
            self.builds += applies
            if not (applies and self.world.builds(subject)):
                self.unusable.add(subject)
                return []
            self.built[subject] = f"kernel {len(self.built)}"
        level = self.world.level(subject)
        for run in range(request.runs):
            self.boots += run % (self.costs.runs_per_boot or request.runs) == 0
            self.samples.append(
                Sample(
                    subject,
                    self.built[subject],
                    boot=str(self.boots) if self.costs.boot_s else "",
                    machine=self.machine,
                    order=len(self.samples),
                    purpose=request.purpose,
                    value=level * self.world.boot_offset(self.boots) * next(self.world.noise),
                    about=request.about,
                )
            )
        return [sample.value for sample in self.samples[-request.runs :]]
