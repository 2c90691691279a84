"""What the coordinator and a worker's agent send to each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectperf.config import Settings
from bisectperf.measure.executor import Result
from bisectperf.model import Subject


@dataclass(frozen=True)
class Assignment:
    """What a worker must know of a bisection."""

    bisection: str  # the id of its journal
    variants: Mapping[str, Settings]
    unusable: Mapping[str, Mapping[str, str]]  # by variant, the benchmarks of a suite that are left out
    ends: tuple[str, ...]
    object_format: str
    tree: Path | None  # for workers on the coordinator's own host, which use its files as they are
    own_commits: Path  # which those workers lay over the tree
    inputs: str  # the hash of the archive of input files
    machine: str
    cpus: frozenset[int]
    diffs: Mapping[str, bytes]  # of the subjects' patches, by id


@dataclass(frozen=True)
class Activity:
    subject: Subject
    phase: str
    detail: str


@dataclass(frozen=True)
class Delivery:
    """Results for the journal, with the files that have changed since the last delivery."""

    files: Mapping[str, bytes]
    results: Sequence[Result] = ()


@dataclass(frozen=True)
class Answer:
    """What a task has returned or raised."""

    value: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Event:
    """A message of the agent while a task is running."""

    task: str
    attempt: str  # Dask may run a task again
    number: int  # how many deliveries of this attempt came before it
    message: Activity | Delivery | str | None  # a string is a note for the user, and None is a heartbeat


@dataclass(frozen=True)
class Reply:
    """What a task returns through Dask."""

    answer: Answer
    deliveries: Sequence[Event]  # they are sent again here, since events may arrive after the reply
