"""Tells what the commits cost to build: which change no kernel, are cached, or outdate many objects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisectperf.build.kbuild.used_sources import Dependencies, ObjectSources
from bisectperf.built_kernel import OBJECT_SOURCES, READ_FILES
from bisectperf.journal import Trail
from bisectperf.model import Build, Subject
from bisectperf.planning import Evidence, History
from bisectperf.progress import Progress
from bisectperf.ranges import changed_files
from bisectperf.testbed.testbed import Testbed

_MANY_OBJECTS = 0.02  # of the kernel's


class BuildHints:
    def __init__(self, history: History, testbed: Testbed, progress: Progress) -> None:
        self._testbed, self._git, self._state = testbed, testbed.repository.git, testbed.state
        self._history, self._progress = history, progress
        self._ends = (Subject(history.old), Subject(history.new))
        walk = ["--first-parent"] if testbed.settings.search.first_parent else []
        self._revisions = [*walk, history.new, f"^{history.old}", "--"]
        self._folders: list[Path] = []  # of the builds of the ends, on which the next two rest
        self._inert: frozenset[str] = frozenset()
        self._rebuilds: dict[str, int] = {}

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        if all(end in evidence.built for end in self._ends):
            latest = {old.subject: old.folder for old in trail.standing if isinstance(old, Build)}
            if (folders := [self._state.folder / latest[end] for end in self._ends]) != self._folders:
                self._folders, known = folders, self._inert
                self._inert, self._rebuilds = self._find_inert(), self._find_rebuilds()
                if self._inert != known:
                    total = len(self._history.commits) - self._history.outside
                    live = total - len(self._inert)
                    self._progress.note(
                        f"Of {total:,} commits, {live:,} change a file that goes into this kernel."
                    )
        return replace(evidence, inert=self._inert, cached=self._cached, rebuilds=self._rebuilds)

    def object_sources(self, end: Subject) -> ObjectSources | None:
        """Those of the other end stand in, where an earlier release has built this one."""
        folders = self._folders if end == self._ends[0] else self._folders[::-1]
        paths = (folder / OBJECT_SOURCES for folder in folders)
        return next((ObjectSources.read(path) for path in paths if path.is_file()), None)

    def ordinary_commits(self) -> Iterator[tuple[str, list[str]]]:
        """Each with the files that it changes. Merges are left out, unless the search treats them as one."""
        history = self._history
        merges = {
            commit for commit, parents in zip(history.commits, history.parents, strict=True) if parents[1:]
        }
        listed = changed_files.of_each_commit(self._git, self._revisions, self._state.private)
        return ((commit, paths) for commit, paths in listed if commit not in merges)

    @cached_property
    def _cached(self) -> frozenset[str]:
        if not (trees := self._testbed.builder.cached_trees()):
            return frozenset()
        listed = self._git.output(
            "log", "--no-show-signature", "--boundary", "--format=%H %T", *self._revisions
        )
        return frozenset(commit for commit, tree in map(str.split, listed.splitlines()) if tree in trees)

    def _find_inert(self) -> frozenset[str]:
        """The commits that change no file which the builds of the ends have read."""
        lists = [folder / READ_FILES for folder in self._folders]
        texts = [path.read_text(errors="surrogateescape") if path.is_file() else "" for path in lists]
        if not all(texts):
            return frozenset()
        listings = (
            self._git.output("ls-tree", "-rz", "--name-only", "--full-tree", end.commit) for end in self._ends
        )
        dependencies = Dependencies("\n".join(texts).splitlines(), {*"\0".join(listings).split("\0")})
        listed = changed_files.of_each_commit(self._git, self._revisions, self._state.private)
        return frozenset(
            commit for commit, paths in listed if not any(path in dependencies for path in paths)
        )

    def _find_rebuilds(self) -> dict[str, int]:
        if not (objects := self.object_sources(self._ends[1])):
            return {}
        counts = ((commit, objects.reading(paths).bit_count()) for commit, paths in self.ordinary_commits())
        return {commit: count for commit, count in counts if count > _MANY_OBJECTS * len(objects.sources)}
