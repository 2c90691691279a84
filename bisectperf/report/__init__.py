"""Journal in, document out. Nothing here needs the repository or the statistics."""

from __future__ import annotations

import importlib

from bisectperf.journal import Trail
from bisectperf.report.secrets import Censor

# Each module has `render(trail, censor)`. They are imported on demand, since some are slow to import.
FORMATS = {
    "text": "text",
    "markdown": "markdown",
    "email": "mail",
    "html": "as_html",
    "json": "as_json",
    "csv": "as_csv",
    "bundle": "bundle",
}


def render(name: str, trail: Trail) -> bytes:
    censor = Censor(trail)
    return render_censored(name, censor.data(trail), censor)


def render_censored(name: str, trail: Trail, censor: Censor) -> bytes:
    """`censor` has been through the trail, and is for the files beside it."""
    document: str | bytes = importlib.import_module(f"{__name__}.{FORMATS[name]}").render(trail, censor)
    return document if isinstance(document, bytes) else document.encode(errors="replace")
