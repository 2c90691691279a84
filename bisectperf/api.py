"""bisectperf for programs. docs/api.md has an example.

Failures are raised as `BisectperfError`: `UsageError` for bad input and `HostError` for the host's faults.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from bisectperf import report as reports
from bisectperf.bisection import bisecting, comparing
from bisectperf.bisection.loop import Listener
from bisectperf.bisection.opening import Order
from bisectperf.errors import BisectperfError, HostError, UsageError
from bisectperf.journal import State, Trail
from bisectperf.journal.state import DEFAULT_FOLDER

__all__ = [
    "BisectperfError",
    "HostError",
    "Listener",
    "Trail",
    "UsageError",
    "bisect",
    "compare",
    "read",
    "report",
]

AnyPath = str | PathLike[str]


def bisect(
    good: str,
    bad: str,
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
) -> Trail:
    """Bisect, or resume. `settings` are by dotted config key, and win over the config file."""
    if not (good and bad):
        raise UsageError("a bisection needs both ends")
    order = replace(_order(config, settings, restart), good=good, bad=bad)
    return bisecting.bisect(_state(state), order, listener)


def compare(
    revisions: Sequence[str],
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
) -> Trail:
    """Measure revisions side by side, under the variants in `compare.each`."""
    if isinstance(revisions, str) or not revisions:
        raise UsageError("a comparison needs a list of revisions")
    order = replace(_order(config, settings, restart), revisions=tuple(revisions))
    return comparing.compare(_state(state), order, listener)


def read(state: AnyPath = DEFAULT_FOLDER) -> Trail:
    """The journal as it stands, also while a run is writing to it."""
    return _state(state).read()


def report(format: str = "text", state: AnyPath = DEFAULT_FOLDER) -> bytes:
    """A report in one of the formats of the `report` command. All but a bundle are UTF-8."""
    if format not in reports.FORMATS:
        raise UsageError(f"there is no format {format!r}", f"There are: {', '.join(reports.FORMATS)}.")
    return reports.render(format, read(state))


def _state(folder: AnyPath) -> State:
    return State(Path(folder).expanduser().absolute())


def _order(config: AnyPath | None, settings: Mapping[str, Any] | None, restart: bool) -> Order:
    keys = {
        key: str(value) if isinstance(value, PathLike) else value for key, value in (settings or {}).items()
    }
    return Order(config_file=Path(config).expanduser() if config else None, overrides=keys, restart=restart)
