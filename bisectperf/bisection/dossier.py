"""What reports need and only the repository or the user's folder has, gathered while both are at hand."""

from __future__ import annotations

import os
import posixpath
import re
import tempfile
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel

from bisectperf.config import DEFAULT_FILE, Settings
from bisectperf.config.units import Bytes, resolve_path
from bisectperf.contracts import Progress
from bisectperf.journal import Journal
from bisectperf.model import Background, Inputs, Lineup
from bisectperf.report import secrets
from bisectperf.system import files, process
from bisectperf.system.repository import Repository

T = TypeVar("T")

_SCRIPT = "scripts/get_maintainer.pl"
_SCRIPT_READS = ("MAINTAINERS", ".mailmap", ".get_maintainer.ignore")
_FILES_AT_MOST = 100  # a change to more of them would write to half of the kernel's maintainers
_FOLLOW_UPS_AT_MOST = 10
_COPY_LIMIT_BYTES = 16 << 20
_SCRIPT_LIMIT_BYTES = 64 << 10
# The other sections describe a place, such as the tree or a cluster, and not the measurement.
_MEASUREMENT = ("arch", "build", "guest", "benchmark", "search", "faults")
_COMMANDS = ("command", "metric_command", "setup", "before_run", "teardown")


class Dossier:
    """A failure to gather is said once, and costs no more than a part of the report."""

    def __init__(self, repository: Repository, journal: Journal, progress: Progress) -> None:
        self._repository, self._git = repository, repository.git
        self._journal, self._trail = journal, journal.trail
        self._progress = progress
        self._failed: set[str] = set()
        self._lined_up: object = None

    def keep_inputs(self, settings: Mapping[str, Settings]) -> None:
        """Copy the inputs, unless an earlier sitting has. `settings` is by variant."""
        if self._trail.inputs is None:
            copier = _Copier(self._journal.path.parent / "inputs")
            self._journal.append(*self._attempt("the input files", partial(copier.keep_all, settings)))

    def update(self) -> None:
        """Add what the journal lacks, given its last summary. Most calls find nothing to do."""
        if news := list(self._news()):
            self._journal.append(*news)

    def _news(self) -> Iterator[Lineup | Background]:
        trail = self._trail
        if trail.start.subjects:
            return
        for lineup in self._attempt("the order of the commits", self._lineup):
            if lineup != trail.lineup:
                yield lineup
        for commit in (culprit.commit for culprit in trail.summary.culprits):
            if commit not in trail.backgrounds:
                yield from self._attempt(
                    f"the background of {commit[:12]}", partial(self._background, commit)
                )

    def _attempt(self, what: str, gather: Callable[[], T]) -> list[T]:
        if what in self._failed:
            return []
        try:
            return [gather()]
        except Exception as error:  # whatever it is, it must not end hours of measuring
            self._failed.add(what)
            self._progress.note(f"The report will lack {what}: {error}")
            return []

    @cached_property
    def _history(self) -> list[list[str]]:
        start = self._trail.start
        return self._repository.rev_list(start.old, start.new, "--topo-order", "--reverse", "--parents")

    def _lineup(self) -> Lineup:
        """Parents before children, and whatever contains a culprit after whatever does not."""
        trail = self._trail
        turns = {culprit.commit: 1 << bit for bit, culprit in enumerate(trail.summary.culprits)}
        turns = turns or {commit: 1 for commit, side in trail.summary.verdicts.items() if side == "new"}
        tried = {one.subject.commit for one in trail.samples} | {one.subject.commit for one in trail.failures}
        if self._lined_up == (turns, tried):
            return trail.lineup
        self._lined_up = (turns, tried)
        contained: dict[str, int] = {}
        for commit, *parents in self._history:
            contained[commit] = turns.get(commit, 0)
            for parent in parents:
                contained[commit] |= contained.get(parent, 0)
        inside = sorted(
            (one for one in contained if one in tried), key=lambda one: contained[one].bit_count()
        )
        before = sorted(tried - contained.keys(), key=lambda one: (one == trail.start.old, one))
        return Lineup((*before, *inside))

    def _background(self, commit: str) -> Background:
        parents = self._trail.commits[commit].parents
        span = (parents[0], commit) if parents else ("--root", commit)
        changed = self._git.output("diff-tree", "-r", "--no-commit-id", "--name-only", *span).splitlines()
        asking = len(changed) <= _FILES_AT_MOST and self._repository.has_file(self._trail.start.new, _SCRIPT)
        maintainers = self._attempt("the maintainers", partial(self._maintainers, span)) if asking else []
        return Background(
            commit,
            files=tuple(changed[:_FILES_AT_MOST]),
            file_count=len(changed),
            release=self._release(commit),
            follow_ups=self._follow_ups(commit),
            maintainers=maintainers[0] if maintainers else (),
            addresses=self._addresses(commit),
        )

    def _release(self, commit: str) -> str:
        """The lowest version that contains the commit, or else the oldest tag that does."""
        tags = self._git.output("tag", "--no-column", "--sort=creatordate", "--contains", commit).split()
        versions = [
            ([int(part) for part in match[1].split(".")], not match[2], int(match[2] or 0), tag)
            for tag in tags
            if (match := re.fullmatch(r"v(\d+(?:\.\d+)+)(?:-rc(\d+))?", tag))
        ]
        return min(versions)[-1] if versions else next(iter(tags), "")

    def _follow_ups(self, commit: str) -> dict[str, str]:
        tips = filter(None, (self._trail.start.new, self._repository.find("HEAD")))
        found = self._git.output(
            *("rev-list", "--reverse", "--extended-regexp", "--regexp-ignore-case"),
            f"--grep=(^Fixes: *|This reverts commit ){commit[:8]}",
            *(*tips, f"^{commit}", "--"),
        )
        return {one.id: one.subject for one in self._repository.describe(found.split()[:_FOLLOW_UPS_AT_MOST])}

    def _addresses(self, commit: str) -> dict[str, str]:
        """People change employers, and the tree's .mailmap knows."""
        known = self._trail.commits[commit]
        written = list(dict.fromkeys(re.findall(r"<([^\s<>]+@[^\s<>]+)>", known.author + known.message)))[
            :100
        ]
        if not written:
            return {}
        mailmap = f"mailmap.blob={self._trail.start.new}:.mailmap"
        said = self._git.output("-c", mailmap, "check-mailmap", *(f"<{address}>" for address in written))
        current = (line.rpartition("<")[2].removesuffix(">") for line in said.split("\n"))
        return {old: new for old, new in zip(written, current, strict=True) if old != new}

    def _maintainers(self, span: tuple[str, str]) -> tuple[str, ...]:
        """The new end's script, run in a mock-up of the tree, since the repository may have no checkout."""
        new = self._trail.start.new
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as name:
            tree = Path(name)
            for entry in self._git.output("ls-tree", "-z", new).split("\0")[:-1]:
                kind, path = entry.split(maxsplit=3)[1::2]
                # Scripts before --no-tree look for the top level's names, though not into them.
                if re.fullmatch(r"\w+", path):
                    (tree / path).mkdir() if kind == "tree" else (tree / path).touch()
            for path in (_SCRIPT, *_SCRIPT_READS):
                if (blob := self._git.run("cat-file", "blob", f"{new}:{path}")).ok:
                    (tree / path).write_bytes(blob.stdout)
            patch = self._git.run("diff-tree", "-p", "--no-commit-id", *span).stdout
            (tree / "culprit.patch").write_bytes(patch)
            flags = ("--nogit", "--nogit-fallback", "--norolestats", "--noroles")
            result = process.run(
                ["perl", _SCRIPT, *flags, "culprit.patch"],
                timeout_s=120,
                cwd=tree,
                env={**process.clean_environment(), "HOME": name},  # no .get_maintainer.conf of the user's
            )
        if not result.ok:
            raise OSError(f"{_SCRIPT} failed: {result.all_text.strip()[-200:]}")
        return tuple(line.strip() for line in result.text.splitlines() if "@" in line)


class _Copier:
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
            job = settings.benchmark.job or files.shipped("configs") / "default.fio"
            benchmark["job"] = self._keep_job(job)
        for section in (build, benchmark):
            self._keep_scripts(" ".join(str(section.get(key, "")) for key in _COMMANDS))
        return found

    def _plain(self, value: Any, copy: bool) -> Any:
        """A setting as the config file would spell it, without the keys that are at their defaults."""
        if isinstance(value, BaseModel):
            hints = typing.get_type_hints(type(value), include_extras=True)
            return {
                key: _size(inner) if _is_size(hints[key], inner) else self._plain(inner, copy)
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
        (self._folder / name).write_text(re.sub(r"(?m)^[ \t]*include[ \t]+([^#;\n]*[^#;\s])", include, text))
        return name

    def _keep(self, path: Path) -> str:
        """Copy a file. Returns what the new config is to call it."""
        path = Path(os.path.normpath(path))
        if path in self._names:
            return self._names[path]
        if not path.is_file() or path.stat().st_size > _COPY_LIMIT_BYTES:
            return self._leave_out(path)
        if secrets.is_secret_file(path.name, data := path.read_bytes()):
            return self._leave_out(path)
        beside = path.is_relative_to(self._home) and path != self._home / DEFAULT_FILE
        name = str(path.relative_to(self._home)) if beside else f"elsewhere/{len(self._names)}/{path.name}"
        copy = self._folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
        copy.chmod(path.stat().st_mode & 0o755 | 0o600)
        self._names[path] = name
        return name

    def _leave_out(self, path: Path) -> str:
        name = str(path.relative_to(self._home) if path.is_relative_to(self._home) else path)
        self._left_out.append(name)
        return name


def _is_size(hint: Any, value: Any) -> bool:
    return isinstance(value, int) and Bytes in (hint, *typing.get_args(hint))


def _size(size_bytes: int) -> str:
    for shift, unit in ((30, "G"), (20, "M"), (10, "K")):
        if not size_bytes % (1 << shift):
            return f"{size_bytes >> shift}{unit}"
    return f"{size_bytes / 1024:.10f}K"
