"""Copies of the config and of the files that it names, so that a report can hand them on."""

from __future__ import annotations

import os
import posixpath
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from bisectperf.bench.fio import job_file
from bisectperf.config import DEFAULT_FILE, Settings
from bisectperf.config.units import Bytes, resolve_path, size_text
from bisectperf.model import Inputs
from bisectperf.report import redaction
from bisectperf.system import files

_ELSEWHERE = "elsewhere"
_COPY_LIMIT_BYTES = 16 << 20
_SCRIPT_LIMIT_BYTES = 64 << 10
# The other sections describe a place, such as the tree or a cluster, and not the measurement.
_MEASUREMENT = ("arch", "build", "guest", "benchmark", "search", "faults")
_COMMANDS = ("command", "metric_command", "setup", "before_run", "teardown")


class Copier:
    """Makes a folder with a config that needs nothing outside it but the tree."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._home = Path()  # of the user's config
        self._names: dict[Path, str] = {}
        self._left_out: list[str] = []
        self._jobs: list[str] = []

    def keep_all(self, variants: Mapping[str, Settings]) -> Inputs:
        files.renew(self._folder)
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
        self._home = Path(os.path.normpath(settings.folder))
        # The guest's files are disk images, devices and keys: too large, or not for others.
        found = {name: self._plain(getattr(settings, name), copy=name != "guest") for name in _MEASUREMENT}
        if found["arch"] == Settings.model_fields["arch"].default:
            found["arch"] = ""
        build, benchmark = found["build"], found["benchmark"]
        if "config" in build:
            build["config"] = self._keep_if_file(build["config"])
        for key in sorted(build.keys() & {"fragments", "patches"}):
            build[key] = [self._keep_if_file(name) for name in build[key]]
        if settings.benchmark.kind == "fio":
            job = job_file.path_of(settings.benchmark)
            benchmark["job"] = self._keep_job(job)
        for section in (build, benchmark):
            self._keep_scripts(" ".join(str(section.get(key, "")) for key in _COMMANDS))
        return found

    def _plain(self, value: Any, copy: bool) -> Any:
        """A setting as the config file would spell it, without the keys that are at their defaults."""
        if isinstance(value, BaseModel):
            hints = typing.get_type_hints(type(value), include_extras=True)
            return {
                key: size_text(inner) if _is_size(hints[key], inner) else self._plain(inner, copy)
                for key, field in type(value).model_fields.items()
                if (inner := getattr(value, key)) != field.get_default(call_default_factory=True)
            }
        if isinstance(value, dict):
            return {key: self._plain(inner, copy) for key, inner in value.items()}
        if isinstance(value, tuple | list):
            return [self._plain(inner, copy) for inner in value]
        if isinstance(value, Path):
            return self._keep(value) if copy else self._leave_out(value)
        return value

    def _keep_if_file(self, name: str) -> str:
        """Anything else is a make target, a commit, or one of our own fragments."""
        return self._keep(path) if (path := resolve_path(name, self._home)).is_file() else name

    def _keep_scripts(self, commands: str, direct: bool = True) -> None:
        """Files beside the config that a command names, and those that its scripts name in turn."""
        for word in re.findall(r"[\w.+/-]+", re.sub(r"\$\{?BISECTPERF_CONFIG_DIR\}?\"?/", "", commands)):
            path = Path(os.path.normpath(self._home / word))
            if len(word) >= 200 or path in self._names or not path.is_relative_to(self._home):
                continue
            if path.is_file() and path != self._home / DEFAULT_FILE:
                self._keep(path)
            if path in self._names:  # it is neither secret nor too large
                data = path.read_bytes()
                is_script = direct or data.startswith(b"#!") or path.suffix == ".sh"
                if is_script and len(data) <= _SCRIPT_LIMIT_BYTES and b"\0" not in data:
                    self._keep_scripts(data.decode(errors="replace"), direct=False)

    def _keep_job(self, path: Path) -> str:
        name = self._keep(path)
        if name in self._jobs or name not in self._names.values():
            return name
        self._jobs.append(name)

        def include(match: re.Match[str]) -> str:
            if not (included := path.parent / match[1]).is_file():
                return match[0]
            return f"include {posixpath.relpath(self._keep_job(included), posixpath.dirname(name) or '.')}"

        text = files.read_text(path, "job file")
        (self._folder / name).write_text(job_file.INCLUDE.sub(include, text))
        return name

    def _keep(self, path: Path) -> str:
        """Copy a file. Returns what the new config is to call it."""
        path = Path(os.path.normpath(path))
        if path in self._names:
            return self._names[path]
        if not path.is_file() or path.stat().st_size > _COPY_LIMIT_BYTES:
            return self._leave_out(path)
        if redaction.is_secret_file(path.name, data := path.read_bytes()):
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
        if path.is_relative_to(self._home) and path != self._home / DEFAULT_FILE:
            return str(path.relative_to(self._home))
        taken = path.name in (DEFAULT_FILE, *self._names.values())
        if taken or os.path.lexists(self._home / path.name) or not path.suffix:  # that could be a make target
            return f"{_ELSEWHERE}/{len(self._names)}/{path.name}"
        return path.name

    def _leave_out(self, path: Path) -> str:
        name = str(path.relative_to(self._home) if path.is_relative_to(self._home) else path)
        self._left_out.append(name)
        return name


def _is_size(hint: Any, value: Any) -> bool:
    return isinstance(value, int) and Bytes in (hint, *typing.get_args(hint))
