"""Finds the commits that need no build: those that cannot change the kernel, and those in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from bisectperf.build.kbuild.used_sources import Dependencies
from bisectperf.journal import Trail
from bisectperf.model import Build, Subject
from bisectperf.planning import Evidence
from bisectperf.progress import Progress
from bisectperf.system import files, hashing
from bisectperf.testbed.testbed import Testbed


class BuildHints:
    def __init__(self, old: str, new: str, testbed: Testbed, progress: Progress) -> None:
        self._testbed, self._git, self._state = testbed, testbed.repository.git, testbed.state
        self._progress = progress
        self._ends = (Subject(old), Subject(new))
        walk = ["--first-parent"] if testbed.settings.search.first_parent else []
        self._revisions = [*walk, new, f"^{old}", "--"]
        self._inert: frozenset[str] | None = None

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        if self._inert is None and all(end in evidence.built for end in self._ends):
            self._inert = self._find_inert(trail)
        return replace(evidence, inert=self._inert or frozenset(), cached=self._cached)

    @cached_property
    def _cached(self) -> frozenset[str]:
        if not (trees := self._testbed.builder.cached_trees()):
            return frozenset()
        listed = self._git.output(
            "log", "--no-show-signature", "--boundary", "--format=%H %T", *self._revisions
        )
        return frozenset(commit for commit, tree in map(str.split, listed.splitlines()) if tree in trees)

    def _find_inert(self, trail: Trail) -> frozenset[str]:
        """The commits that change no file which the builds of the ends have read."""
        folders = {old.subject: old.folder for old in trail.standing if isinstance(old, Build)}
        lists = [self._state.folder / folders[end] / "reads" for end in self._ends]
        texts = [path.read_text(errors="surrogateescape") if path.is_file() else "" for path in lists]
        if not all(texts):
            return frozenset()
        # Listing what 30,000 commits change takes git a minute, so a resume finds the answer here.
        saved = self._state.private / f"inert-{hashing.digest(*texts, *self._revisions)[:16]}"
        if not saved.exists():
            listings = (
                self._git.output("ls-tree", "-rz", "--name-only", "--full-tree", end.commit)
                for end in self._ends
            )
            dependencies = Dependencies("\n".join(texts).splitlines(), {*"\0".join(listings).split("\0")})
            saved.parent.mkdir(exist_ok=True)
            (draft := saved.with_name("inert-draft")).write_text("\n".join(self._inert_commits(dependencies)))
            files.move_into_place(draft, saved)
        inert = frozenset(saved.read_text().split())
        if inert:
            total = int(self._git.output("rev-list", "--count", *self._revisions))
            self._progress.note(
                f"Of {total:,} commits, {total - len(inert):,} change a file that goes into this kernel."
            )
        return inert

    def _inert_commits(self, dependencies: Dependencies) -> Iterator[str]:
        """A merge counts with all that it brings in, since two good branches can interact badly."""
        listed = self._git.output(
            *("-c", "log.showRoot=true", "log", "--no-show-signature", "--format=%x00%x01%H", "-z"),
            *("--name-only", "--no-renames", "--no-relative", "--diff-merges=first-parent", *self._revisions),
        )
        for entry in listed.split("\0\1")[1:]:
            commit, *paths = entry.replace("\0\n", "\0").split("\0")
            if not any(path in dependencies for path in paths if path):
                yield commit
