"""Copies of the config and of the files that it names, so that a report can hand them on."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from bisectperf.config import DEFAULT_FILE, Settings, command_files, input_files
from bisectperf.config_fields.section import Role
from bisectperf.config_fields.units import is_size, size_text
from bisectperf.model import Inputs
from bisectperf.system import credentials, files, text_files

_ELSEWHERE = "elsewhere"
_COPY_LIMIT_BYTES = 16 << 20
# The other sections describe a place, such as the tree or a cluster, and not the measurement.
_MEASUREMENT = ("arch", "good", "bad", "build", "guest", "benchmark", "search", "faults")


class Copier:
    """Makes a folder with a config that needs nothing outside it but the tree."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config_folder = Path()  # the folder of the user's config
        self._names: dict[Path, str] = {}
        self._left_out: list[str] = []
        self._jobs: list[str] = []

    def keep_all(self, variants: Mapping[str, Settings]) -> Inputs:
        files.make_empty_folder(self._folder)
        own = {name: self._sections(settings) for name, settings in variants.items()}
        first = next(iter(own.values()))
        config = {key: keys for key, keys in first.items() if all(one[key] == keys for one in own.values())}
        if "" not in own:
            config["variants"] = {
                name: {key: keys for key, keys in sections.items() if keys and key not in config}
                for name, sections in own.items()
            }
            config["compare"] = {"each": list(own)}
        text = yaml.safe_dump({key: keys for key, keys in config.items() if keys}, sort_keys=False)
        (self._folder / DEFAULT_FILE).write_text(text)
        return Inputs(
            config=f"{self._folder.name}/{DEFAULT_FILE}",
            files=tuple(f"{self._folder.name}/{name}" for name in self._names.values()),
            jobs=tuple(f"{self._folder.name}/{name}" for name in dict.fromkeys(self._jobs)),
            left_out=tuple(dict.fromkeys(self._left_out)),
        )

    def _sections(self, settings: Settings) -> dict[str, Any]:
        """Copies the files of one variant, and returns its sections with the names of the copies."""
        self._config_folder = Path(os.path.normpath(settings.folder))
        copied = input_files.rewrite(settings, self._keep_entry)
        sections = {name: self._as_written(getattr(copied, name)) for name in _MEASUREMENT}
        each = {name: {"kind": one.kind, **self._as_written(one)} for name, one in copied.benchmarks.items()}
        sections |= {"benchmark": {} if each else sections["benchmark"], "benchmarks": each}
        if not settings.guest.boots:  # otherwise it is stated, since the reader's host may have another
            sections["arch"] = ""
        for path in sorted(command_files.find(settings.model_copy(update={"benchmark_name": ""}))):
            if path.is_relative_to(self._config_folder) and path != self._config_folder / DEFAULT_FILE:
                self._keep(path)
        return sections

    def _as_written(self, value: Any) -> Any:
        """A setting as the config would spell it, without the site's keys and those at their defaults."""
        if isinstance(value, BaseModel):
            return {
                key: size_text(inner) if is_size(field, inner) else self._as_written(inner)
                for key, field in type(value).model_fields.items()
                if (inner := getattr(value, key)) != field.get_default(call_default_factory=True)
                and Role.SITE_LOCAL not in field.metadata
            }
        if isinstance(value, dict):
            return {key: self._as_written(inner) for key, inner in value.items()}
        if isinstance(value, tuple | list):
            return [self._as_written(inner) for inner in value]
        if isinstance(value, Path):  # no input file, but a disk image, a device or the like
            return self._leave_out(value)
        return value

    def _keep_entry(self, entry: input_files.Entry) -> str | Path | None:
        if not (entry.role.in_reports and entry.names_file):
            return entry.value
        if include := entry.role.include:
            for path in entry.with_includes(follow=lambda path: self._keep(path) in self._names.values()):
                self._keep_job(path, include)
        return self._keep(entry.path)

    def _keep_job(self, path: Path, include: re.Pattern[str]) -> None:
        """Copies a job file, and points its includes at the copies of their files."""
        name = self._keep(path)
        self._jobs.append(name)

        def redirected(match: re.Match[str]) -> str:
            if not (included := path.parent / match[1]).is_file():
                return match[0]
            copy = posixpath.relpath(self._keep(included), posixpath.dirname(name) or ".")
            text = match.string
            return text[match.start() : match.start(1)] + copy + text[match.end(1) : match.end()]

        (self._folder / name).write_text(include.sub(redirected, text_files.read_text(path, "job file")))

    def _keep(self, path: Path) -> str:
        """Copies a file, and returns what the new config is to call it."""
        path = Path(os.path.normpath(path))
        if path in self._names:
            return self._names[path]
        if not path.is_file() or path.stat().st_size > _COPY_LIMIT_BYTES:
            return self._leave_out(path)
        if credentials.is_secret_file(path.name, data := path.read_bytes()):
            return self._leave_out(path)
        name = self._name_for(path)
        copy = self._folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
        copy.chmod(path.stat().st_mode & 0o755 | 0o600)
        self._names[path] = name
        return name

    def _name_for(self, path: Path) -> str:
        """A file from another folder goes beside the config, unless that place is another file's."""
        folder = self._config_folder
        if path.is_relative_to(folder) and path != folder / DEFAULT_FILE:
            return str(path.relative_to(folder))
        taken = path.name in (DEFAULT_FILE, *self._names.values()) or os.path.lexists(folder / path.name)
        if taken or not path.suffix:  # a name without a suffix could be taken for a make target
            return f"{_ELSEWHERE}/{len(self._names)}/{path.name}"
        return path.name

    def _leave_out(self, path: Path) -> str:
        folder = self._config_folder
        name = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
        self._left_out.append(name)
        return name
