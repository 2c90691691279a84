"""Turns a journal into a report. Nothing here needs the repository or the search."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.model import Better
from bisectperf.report.redaction import Redactor

# Each module has `render(trail, redactor)`. It is imported on demand, since some are slow to import.
FORMATS = {
    "text": "text",
    "markdown": "markdown",
    "email": "mail",
    "html": "html",
    "json": "json",
    "csv": "csv",
    "bundle": "bundle",
}
ALL_FORMATS = FORMATS | {"reply": "reply"}  # a reply needs a tested patch, and any journal gives the others


def render(name: str, trail: Trail, better: Better | None = None, patch: str = "") -> bytes:
    """`better` states the direction of the metric for this one report. `patch` leaves out all others."""
    if patch:
        tests = {
            id: one for id, one in trail.patch_tests.items() if one.name in (patch, PurePath(patch).name)
        }
        if not tests:
            names = ", ".join(dict.fromkeys(one.name for one in trail.patch_tests.values()))
            raise UsageError(
                f"no patch named {patch} has been tested here", names and f"These have: {names}."
            )
        trail = replace(trail, patch_tests=tests)
    if better:
        if better != trail.start.better and any(failure.action == "slow" for failure in trail.failures):
            raise UsageError(
                f"runs that count as slow were weighed as if {trail.start.better} were better",
                f"`bisectperf resume --better {better}` weighs them anew, and keeps every sample.",
            )
        trail = trail.directed(better)
    redactor = Redactor(trail)
    return render_redacted(name, redactor.data(trail), redactor)


def render_redacted(name: str, trail: Trail, redactor: Redactor) -> bytes:
    """The trail must be redacted already. `redactor` is for the files beside the journal."""
    module = importlib.import_module(f"{__name__}.formats.{ALL_FORMATS[name]}")
    document: str | bytes = module.render(trail, redactor)
    return document if isinstance(document, bytes) else document.encode(errors="replace")


def suits(name: str, patch: str) -> Callable[[Trail], bool]:
    """Tells whether a question of the folder has what such a report is about."""
    return lambda trail: bool(trail.patch_tests) or not (patch or name == "reply")
