"""The records of what a search learns in order to save time. None of them counts in a reported figure."""

from __future__ import annotations

from dataclasses import dataclass

from bisectperf.model import Sample, Subject

ALL_MODULES = "all"  # among requests for modules, it stands for every one
END_PROFILE = "end-profile"  # the purpose of a run that shows which functions an end executes


@dataclass(frozen=True)
class ModuleRequests:
    """A guest has asked for modules that its kernel was not built for. Later builds answer these too."""

    subject: Subject
    kernel: str
    requests: tuple[str, ...]  # names and aliases, as modprobe got them


@dataclass(frozen=True)
class EndProfile:
    subject: Subject
    seconds: float
    cpu_stacks: str = ""  # this and the next: files of folded stacks, relative to the state folder
    sleep_stacks: str = ""
    failure: str = ""  # why there are none


@dataclass(frozen=True)
class ShortRun:
    """A run that was ended early. Its value compares only with those of runs of the same length."""

    subject: Subject
    length_s: int
    sample: Sample | None = None  # None if the benchmark has failed, which may be due to the length
    is_derived: bool = False  # it is the beginning of a whole run, and is not in the journal
