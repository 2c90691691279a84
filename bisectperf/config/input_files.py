"""Finds the files that the settings name, for those who copy them or send them elsewhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectperf.config.settings import Settings
from bisectperf.config_fields.section import InputFile, Section
from bisectperf.config_fields.units import resolve_path
from bisectperf.system import known_folders, text_files


@dataclass(frozen=True)
class Entry:
    """One value of a key that is marked as an `InputFile`."""

    value: str | Path | None  # None stands for the shipped default
    role: InputFile
    folder: Path  # of the config

    @property
    def path(self) -> Path:
        if self.value is None:
            return known_folders.shipped("configs") / self.role.default
        return resolve_path(self.value, self.folder)

    @property
    def names_file(self) -> bool:
        """A string may be something else, such as a make target, a commit or a shipped fragment."""
        return not isinstance(self.value, str) or self.path.is_file()

    def with_includes(self, follow: Callable[[Path], bool] = lambda path: True) -> Iterator[Path]:
        """The file and all that it includes, each once. A file that `follow` rejects is passed over."""
        pending, seen = [self.path], set()
        while pending:
            path = pending.pop()
            if (normal := os.path.normpath(path)) in seen or not follow(path):
                continue
            seen.add(normal)
            yield path
            if self.role.include:
                names = self.role.include.findall(text_files.read_text(path, "job file"))
                pending += [path.parent / name for name in reversed(names) if (path.parent / name).is_file()]


def entries(settings: Settings) -> list[Entry]:
    found = []

    def collect(entry: Entry) -> str | Path | None:
        found.append(entry)
        return entry.value

    rewrite(settings, collect)
    return found


def rewrite(settings: Settings, new_value: Callable[[Entry], str | Path | None]) -> Settings:
    """A copy of the settings with another value for each entry. The copy is not validated."""

    def visit(value: Any, role: InputFile | None = None) -> Any:
        if isinstance(value, Section):
            changes = {}
            for key, field in value.config_keys().items():
                marks = (mark for mark in field.metadata if isinstance(mark, InputFile))
                changes[key] = visit(getattr(value, key), next(marks, None))
            return value.model_copy(update=changes)
        if isinstance(value, dict):
            return {name: visit(inner, role) for name, inner in value.items()}
        if isinstance(value, tuple):
            return tuple(visit(inner, role) for inner in value)
        if role and (value or role.default):
            return new_value(Entry(value or None, role, settings.folder))
        return value

    rewritten: Settings = visit(settings)
    return rewritten
