"""The workers of a cluster, what each is doing, and the rule that a machine which measures does no more."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from distributed import Future

from bisectperf.config.guest import GuestSettings
from bisectperf.executors.cluster.agent import Activity, Assignment
from bisectperf.model import Subject
from bisectperf.planning import Request
from bisectperf.system import clock

Kind = Literal["check", "build", "measure", "rest"]


@dataclass(eq=False)
class Job:
    """One plan's requests, which one machine measures in order once all are built."""

    requests: list[Request]
    reuse: bool = True

    @property
    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys(request.subject for request in self.requests))


@dataclass
class Trial:
    id: str
    kind: Kind
    future: Future
    then: Callable[[Any], None]  # is given the answer
    subject: Subject | None = None  # that is being built
    job: Job | None = None  # that is being measured
    attempt: str = ""
    delivered: int = 0
    heard: float = field(default_factory=clock.now)
    activity: Activity | None = None
    moved: float = field(default_factory=clock.now)  # when it last told of progress, and not just of life


@dataclass(eq=False)
class Member:
    address: str
    name: str
    builds: bool
    measures: bool
    host: str = ""
    cpus: frozenset[int] = frozenset()
    guest_host: str = ""  # where its guests run, if not on its own CPUs
    assignment: Assignment | None = None
    admitted: bool = False
    trial: Trial | None = None
    kernels: set[str] = field(default_factory=set)  # that it has been sent
    failures: int = 0  # of its own, in a row
    proven: set[Kind] = field(default_factory=set)  # tasks of which its last one went through
    refuted: int = 0  # how often a commit failed here, and worked on another machine

    @staticmethod
    def from_dask(address: str, info: Mapping[str, Any]) -> Member:
        builds, measures = (role in info.get("resources", {}) for role in ("build", "measure"))
        name = f"worker {info.get('name', address)}"
        return Member(address, name, builds or not measures, measures or not builds)

    def place(self, host: str, cpus: frozenset[int], all_cpus: int, guest: GuestSettings) -> str:
        """Returns the machine that its samples will name."""
        self.host, self.cpus, self.guest_host = host, cpus | set(guest.pin), guest.host
        own = "" if len(cpus) == all_cpus else f" (CPU {','.join(map(str, sorted(cpus)))})"
        return guest.host or host + own

    def shares_cpus(self, other: Member) -> bool:
        return self.host == other.host and bool(self.cpus & other.cpus)

    def disturbs(self, kind: Kind, measurer: Member) -> bool:
        """Whether this one's work of that kind would disturb the other's measurement."""
        if measurer.guest_host:
            return kind in ("measure", "rest") and self.guest_host == measurer.guest_host
        return self.shares_cpus(measurer)


class Lab:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}

    def __iter__(self) -> Iterator[Member]:
        """One member's news may lead to another's dismissal, so who belongs is checked at each step."""
        return (member for member in [*self.members.values()] if member.address in self.members)

    @property
    def admitted(self) -> list[Member]:
        return [member for member in self if member.admitted]

    @property
    def trials(self) -> list[Trial]:
        return [member.trial for member in self if member.trial]

    def in_the_way_of(self, measurer: Member) -> list[Member]:
        """Those whose work must end before it can measure; itself, too."""
        return [
            other
            for other in self
            if other.trial and (other is measurer or other.disturbs(other.trial.kind, measurer))
        ]

    def may_start(self, member: Member, kind: Kind, reserved: list[Member]) -> bool:
        """`reserved` are those that are about to measure."""
        measuring = [other for other in self if other.trial and other.trial.kind == "measure"]
        return not member.trial and not any(
            other is member or member.disturbs(kind, other) for other in (*measuring, *reserved)
        )
