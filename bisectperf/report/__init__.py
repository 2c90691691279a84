"""Journal in, document out. Nothing here needs the repository or the statistics."""

from __future__ import annotations

import importlib
from pathlib import Path

from bisectperf.journal import Trail

# Each module has `render(trail, folder)`. They are imported on demand, since some are slow to import.
FORMATS = {"text": "text", "json": "as_json"}


def render(name: str, trail: Trail, folder: Path) -> str:
    """`folder` is the state folder, which holds the files that the journal names."""
    document: str = importlib.import_module(f"{__name__}.{FORMATS[name]}").render(trail, folder)
    return document
