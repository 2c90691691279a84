"""Journal in, document out. Nothing here needs the repository or the statistics."""

from __future__ import annotations

import importlib

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.model import Better
from bisectperf.report.redaction import Redactor

# Each module has `render(trail, redactor)`. They are imported on demand, since some are slow to import.
FORMATS = {
    "text": "text",
    "markdown": "markdown",
    "email": "mail",
    "html": "html",
    "json": "json",
    "csv": "csv",
    "bundle": "bundle",
}


def render(name: str, trail: Trail, better: Better | None = None) -> bytes:
    """`better` states the direction for this one report."""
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
    """`redactor` has been through the trail, and is for the files beside it."""
    document: str | bytes = importlib.import_module(f"{__name__}.formats.{FORMATS[name]}").render(
        trail, redactor
    )
    return document if isinstance(document, bytes) else document.encode(errors="replace")
