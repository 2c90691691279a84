"""Reads the files beside the journal. If one is missing, a report leaves out the part that needs it."""

from __future__ import annotations

from pathlib import Path

from bisectperf.journal import Trail

_TEXT_LIMIT_BYTES = 16 << 20


def path(trail: Trail, name: str) -> Path | None:
    """A state folder may come from someone else, so a name or a link that leads out of it is ignored."""
    if not (name and trail.folder):
        return None
    found = (trail.folder / name).resolve()
    return found if found.is_relative_to(trail.folder.resolve()) and found.is_file() else None


def text(trail: Trail, name: str) -> str | None:
    if not (found := path(trail, name)):
        return None
    with found.open("rb") as file:
        return file.read(_TEXT_LIMIT_BYTES).decode(errors="replace")
