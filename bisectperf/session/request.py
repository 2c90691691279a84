"""What the command line and the API hand to a session: the user's request, and a listener."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bisectperf.journal import Record, Trail
from bisectperf.model import Invocation, TriedGuest
from bisectperf.progress import Progress

_OF_ONE_KIND = {f"benchmark.{key}" for key in ("line", "job", "args", "command", "pattern", "metric")}


def as_patch_names(typed: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str]:
    """A file becomes an absolute path. Anything else is a revision, or lies beside the config."""
    names = [typed] if isinstance(typed, str | os.PathLike) else typed
    paths = {os.fspath(name): Path(name).expanduser() for name in names}
    return [str(path.absolute()) if name and path.exists() else name for name, path in paths.items()]


@dataclass(frozen=True)
class RunRequest:
    """A request without ends, a log or revisions asks to resume."""

    good: tuple[str, ...] = ()
    bad: str = ""
    config_file: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # by dotted config key
    from_log: Path | None = None
    revisions: tuple[str, ...] = ()  # for `compare`; they may also be kernel images
    restart: bool = False
    command: tuple[str, ...] = ()  # for the report
    patch: str = ""  # this and the next are for `test-patch`
    on: str = ""
    shown_by: TriedGuest | None = None  # the guest and the metric with which a resume is to go on
    narrows: Trail | None = None  # the search among ready-built kernels that has found these ends
    benchmarks: tuple[str, ...] = ()  # if only some of the suite are asked about

    @property
    def resumes(self) -> bool:
        return not (self.good or self.bad or self.from_log or self.revisions)

    def with_config_of(self, invocation: Invocation) -> RunRequest:
        """Take the config file and the overrides of an earlier invocation. This request's own ones win."""
        earlier = invocation.overrides
        if self.overrides.get("benchmark.kind") not in (None, earlier.get("benchmark.kind")):
            earlier = {key: value for key, value in earlier.items() if key not in _OF_ONE_KIND}
        if "benchmark.kind" in self.overrides:
            earlier = {key: value for key, value in earlier.items() if key != "suite"}
        return replace(
            self,
            config_file=Path(invocation.config_file) if invocation.config_file else None,
            overrides={**earlier, **self.overrides},
        )


class Listener(Progress):
    def opened(self, trail: Trail, resumed: bool) -> None:
        """The bisection is about to begin or to resume."""

    def reopened(self, trail: Trail) -> None:
        """A profile or the test of a patch is about to begin in the folder of this trail."""

    def recorded(self, record: Record, trail: Trail) -> None:
        """A record has been written to the journal."""
