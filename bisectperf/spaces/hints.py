"""Hints that save builds and runs: the cost of builds, changed defaults, and the beginnings of runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from bisectperf.builders.kbuild.used_sources import Dependencies, ObjectSources
from bisectperf.built_kernel import OBJECT_SOURCES, READ_FILES
from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Failure, Option, Sample, Subject
from bisectperf.options import kconfig_file
from bisectperf.planning import BEGINNING, RUN_LENGTHS_S, Evidence, History
from bisectperf.progress import Progress
from bisectperf.spaces import changed_functions
from bisectperf.system.git.command import Git

_MANY_OBJECTS = 0.02  # of the kernel's


def folders_of(trail: Trail, ends: Sequence[Subject]) -> list[Path]:
    """Those of their latest builds, if all of them have been built."""
    latest = {one.subject: one.folder for one in trail.standing_builds}
    return [trail.folder / latest[end] for end in ends] if trail.folder and latest.keys() >= {*ends} else []


def object_sources_in(folder: Path) -> ObjectSources | None:
    return ObjectSources.read(path) if (path := folder / OBJECT_SOURCES).is_file() else None


def files_read(git: Git, ends: Sequence[Subject], folders: Sequence[Path]) -> Dependencies | None:
    """None unless the build in each folder has listed them."""
    lists = [folder / READ_FILES for folder in folders]
    texts = [path.read_text(errors="surrogateescape") if path.is_file() else "" for path in lists]
    if not (texts and all(texts)):
        return None
    listings = (git.output("ls-tree", "-rz", "--name-only", "--full-tree", end.commit) for end in ends)
    return Dependencies("\n".join(texts).splitlines(), {*"\0".join(listings).split("\0")})


def outdated_by(paths: Sequence[str], objects: ObjectSources) -> int:
    """How many objects a change to these files outdates, or 0 if they are few."""
    count = objects.reading(paths).bit_count()
    return count if count > _MANY_OBJECTS * len(objects.sources) else 0


class BuildHints:
    def __init__(self, history: History, testbed: Testbed, progress: Progress) -> None:
        self._testbed, self._git, self._state = testbed, testbed.repository.git, testbed.state
        self._history, self._progress = history, progress
        self._ends = (Subject(history.old), Subject(history.new))
        walk = ["--first-parent"] if testbed.settings.search.first_parent else []
        self._revisions = [*walk, history.tip, f"^{history.old}", "--"]
        self._folders: list[Path] = []  # of the builds of the ends, on which the next two rest
        self._object_sources_in = cache(object_sources_in)
        self._inert: frozenset[str] = frozenset()
        self._rebuilds: dict[str, int] = {}

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        has_ends = all(end in evidence.built for end in self._ends)
        if has_ends and (folders := folders_of(trail, self._ends)) != self._folders:
            self._folders, known = folders, self._inert
            self._inert, self._rebuilds = self._find_inert(), self._find_rebuilds()
            if self._inert != known:
                total = len(self._history.commits) - self._history.outside
                live = total - len(self._inert)
                self._progress.note(f"Commits that change a file of this kernel: {live:,} of {total:,}.")
        return replace(evidence, inert=self._inert, cached=self._cached, rebuilds=self._rebuilds)

    def object_sources(self, end: Subject) -> ObjectSources | None:
        return self._object_sources_in(self._folders[end != self._ends[0]]) if self._folders else None

    def ordinary_commits(self) -> Iterator[tuple[str, list[str]]]:
        """Each with the files that it changes. Merges are left out, unless the search treats them as one."""
        history = self._history
        merges = {
            commit for commit, parents in zip(history.commits, history.parents, strict=True) if parents[1:]
        }
        listed = changed_functions.of_each_commit(self._git, self._revisions, self._state.private)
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
        if (dependencies := files_read(self._git, self._ends, self._folders)) is None:
            return frozenset()
        listed = changed_functions.of_each_commit(self._git, self._revisions, self._state.private)
        return frozenset(
            commit for commit, paths in listed if not any(path in dependencies for path in paths)
        )

    def _find_rebuilds(self) -> dict[str, int]:
        if not (objects := self.object_sources(self._ends[1])):
            return {}
        counts = ((commit, outdated_by(paths, objects)) for commit, paths in self.ordinary_commits())
        return {commit: count for commit, count in counts if count}


_OPPOSITE = {"y": "n", "m": "n", "n": "y"}


def config_of(trail: Trail, subject: Subject) -> dict[str, str]:
    folders = [build.folder for build in trail.builds if build.subject == subject]
    return kconfig_file.read_built(trail.folder / folders[-1] / "config") if folders and trail.folder else {}


class ChangedDefaults:
    def __init__(self) -> None:
        self._known: dict[str, list[Option]] = {}

    def of_suspects(self, trail: Trail) -> dict[str, list[Option]]:
        suspects = {run.about for run in trail.samples if run.purpose == "confirm"} & trail.commits.keys()
        for commit in suspects - self._known.keys():
            parents = filter(None, (config_of(trail, Subject(one)) for one in trail.commits[commit].parents))
            if (old := next(parents, None)) and (new := config_of(trail, Subject(commit))):
                self._known[commit] = _changed(old, new)
        return self._known


def _changed(old: dict[str, str], new: dict[str, str]) -> list[Option]:
    """Those that both have come first. With a new option, its other value may give the old behaviour."""
    changed = [kconfig_file.option([name], old, new) for name in new if old.get(name, new[name]) != new[name]]
    added = [
        replace(kconfig_file.option([name], {name: _OPPOSITE[value]}, new), old=None)
        for name, value in new.items()
        if name not in old and value in _OPPOSITE
    ]
    options = (
        one for one in changed + added if not kconfig_file.DERIVED.fullmatch(one.name[len("CONFIG_") :])
    )
    # Within a choice, it is the member that was chosen before which has to be set.
    return sorted(options, key=lambda option: option.undo[0].text == "n")


_SAME = 0.1  # a series stands for the metric if its mean is this near to the run's value

Series = Sequence[tuple[float, float]]


class RunBeginnings:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._derived: dict[int, list[Sample]] = {}  # by the number of the sample

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        """Where runs cannot be shortened, the evidence has no short runs and no length."""
        settings, benchmark = self._testbed.settings, self._testbed.benchmark
        # A warm-up says that the result depends on what has run before, and a time on the run's length.
        is_unfit = settings.benchmark.warmup or trail.start.metric.startswith("time.")
        is_wanted = settings.search.short_runs and settings.search.threshold is None
        if is_unfit or not is_wanted or benchmark.shortened(1) is None:
            return evidence
        whole = [run for run in evidence.samples if run.purpose in ("ends", "base") and run.series]
        for run in whole:
            if run.order not in self._derived:
                self._derived[run.order] = list(beginnings(run, self._testbed.state.folder))
        skipped, failed = evidence.unusable, (one for one in trail.short_runs if isinstance(one, Failure))
        runs = [*(short for run in whole for short in self._derived[run.order]), *trail.short_samples]
        return replace(
            evidence,
            short_runs=[run for run in runs if run.subject not in skipped],
            short_failures=[one.subject for one in failed if one.subject not in skipped],
            costs=replace(evidence.costs, length_s=benchmark.expected_s or 0.0),
        )


def beginnings(run: Sample, folder: Path) -> Iterator[Sample]:
    for series in (_read(folder / name) for name in run.series.values()):
        if series and abs(_mean(series, series[-1][0]) - run.value) <= _SAME * run.value:
            # A fixed amount of work ends sooner on the faster end, so the lengths go beyond this run's.
            for length_s in (one for one in RUN_LENGTHS_S if one >= 2 * series[0][0] - 0.1):
                seconds = run.seconds * min(1.0, length_s / series[-1][0])
                value = _mean(series, length_s)
                yield replace(run, value=value, seconds=seconds, length_s=length_s, purpose=BEGINNING)
            return


def _read(path: Path) -> Series:
    rows = (line.split(",") for line in (path.read_text().splitlines()[1:] if path.is_file() else ()))
    return [(float(time_s), float(value)) for time_s, value in rows]


def _mean(series: Series, until_s: float) -> float:
    """A row holds for the time since the row before."""
    spans = (
        (min(end_s, until_s) - start_s, value)
        for (start_s, _), (end_s, value) in pairwise([(0.0, 0.0), *series])
    )
    return sum(span_s * value for span_s, value in spans if span_s > 0) / max(
        min(until_s, series[-1][0]), 1e-9
    )
