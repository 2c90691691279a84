"""What spares builds: which commits cannot change the kernel, and which are in the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from bisectperf.build import Builder
from bisectperf.build.kbuild.dependencies import Dependencies
from bisectperf.journal import State, Trail
from bisectperf.model import Build, Subject
from bisectperf.planning import Evidence
from bisectperf.progress import Progress
from bisectperf.system import files
from bisectperf.system.git.repository import Repository


class BuildHints:
    def __init__(
        self, repository: Repository, builder: Builder, state: State, trail: Trail, progress: Progress
    ) -> None:
        self._repository, self._builder, self._state = repository, builder, state
        self._trail, self._progress = trail, progress
        self._inert: frozenset[str] | None = None

    def add_to(self, evidence: Evidence) -> Evidence:
        if self._trail.start.subjects:
            return evidence
        ends = self._trail.start.given
        if self._inert is None and all(end in evidence.built for end in ends):
            self._inert = self._find_inert(ends)
        return replace(evidence, inert=self._inert or frozenset(), cached=self._cached)

    @cached_property
    def _range(self) -> list[str]:
        start = self._trail.start
        return [*["--first-parent"] * start.first_parent, start.new, f"^{start.old}", "--"]

    @cached_property
    def _cached(self) -> frozenset[str]:
        if not (trees := self._builder.cached_trees()):
            return frozenset()
        listed = self._repository.git.output(
            "log", "--no-show-signature", "--boundary", "--format=%H %T", *self._range
        )
        return frozenset(commit for commit, tree in map(str.split, listed.splitlines()) if tree in trees)

    def _find_inert(self, ends: Sequence[Subject]) -> frozenset[str]:
        folders = {old.subject: old.folder for old in self._trail.standing if isinstance(old, Build)}
        lists = [self._state.folder / folders[end] / "reads" for end in ends]
        texts = [path.read_text(errors="surrogateescape") if path.is_file() else "" for path in lists]
        if not all(texts):
            return frozenset()
        # Listing what 30,000 commits change takes git a minute, so a resume finds the answer here.
        memo = self._state.private / f"inert-{files.digest(*texts, *self._range)[:16]}"
        if not memo.exists():
            git = self._repository.git
            listings = (
                git.output("ls-tree", "-rz", "--name-only", "--full-tree", end.commit) for end in ends
            )
            reads = Dependencies("\n".join(texts).splitlines(), {*"\0".join(listings).split("\0")})
            memo.parent.mkdir(exist_ok=True)
            (draft := memo.with_name("inert-draft")).write_text("\n".join(self._untouching(reads)))
            files.publish(draft, memo)
        inert = frozenset(memo.read_text().split())
        if inert:
            total = int(self._repository.git.output("rev-list", "--count", *self._range))
            self._progress.note(
                f"Of {total:,} commits, {total - len(inert):,} change a file that goes into this kernel."
            )
        return inert

    def _untouching(self, reads: Dependencies) -> Iterator[str]:
        """A merge counts with all that it brings in, since two sound branches can clash."""
        listed = self._repository.git.output(
            *("-c", "log.showRoot=true", "log", "--no-show-signature", "--format=%x00%x01%H", "-z"),
            *("--name-only", "--no-renames", "--no-relative", "--diff-merges=first-parent", *self._range),
        )
        for entry in listed.split("\0\1")[1:]:
            commit, *paths = entry.replace("\0\n", "\0").split("\0")
            if not any(path in reads for path in paths if path):
                yield commit
