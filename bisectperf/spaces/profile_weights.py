"""Gives more of the prior probability to the commits that change what the ends' profiles show."""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.errors import HostError
from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Sample, Subject
from bisectperf.planning import Evidence
from bisectperf.profiles import folded, hot_functions, kernel_options
from bisectperf.profiles.hot_functions import EndStacks
from bisectperf.progress import Progress
from bisectperf.spaces import changed_functions
from bisectperf.spaces.hints import BuildHints, config_of
from bisectperf.system.git.repository import Repository

# In lkp's reports, the profile's difference had a function that the culprit changes in 38%, and one of its
# files in 55%. Over a third stays with all commits, so a culprit elsewhere costs two more probes.
_GROUP_SHARES = (0.37, 0.18, 0.1)
_CALLEE_WEIGHT = 0.3  # for a function that a grown one calls, and that may have been inlined into it
_FILE_WEIGHT = 0.3  # for a commit that changes only other functions of a file that is executed
_FILES_A_CALL = 100

Scores = Mapping[str, float]


class ProfileWeights:
    def __init__(
        self, ends: Sequence[Subject], hints: BuildHints, testbed: Testbed, progress: Progress
    ) -> None:
        self._ends, self._hints, self._testbed, self._progress = ends, hints, testbed, progress
        settings = testbed.settings
        self._is_wanted = settings.search.profile and settings.build.makes_kernels and testbed.guest.boots
        self._is_possible: bool | None = None
        self._weights: Scores | None = None

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        if not self._is_wanted or not all(end in evidence.built for end in self._ends):
            return evidence
        profiles = [one for one in trail.end_profiles.values() if isinstance(one, Sample)]
        if len(profiles) < len(trail.end_profiles) or not self._can_profile(trail):
            return evidence
        if len(profiles) < len(self._ends):
            return replace(evidence, can_profile=frozenset(self._ends) - trail.end_profiles.keys())
        if self._weights is None:
            try:
                self._weights = self._weigh(profiles, trail)
            except (HostError, OSError) as error:
                self._weights = {}
                self._progress.note(f"The search goes on without the profiles of the ends: {error}")
        return replace(evidence, weights=self._weights)

    def _can_profile(self, trail: Trail) -> bool:
        """To build the ends again with other options would cost more than their profiles save."""
        if self._is_possible is None:
            has_symbols = all(kernel_options.names_functions(config_of(trail, end)) for end in self._ends)
            self._is_possible = has_symbols and self._hints.object_sources(self._ends[1]) is not None
        return self._is_possible

    def _weigh(self, profiles: list[Sample], trail: Trail) -> Scores:
        slow_end, fast, slow = fast_and_slow(trail, profiles)
        objects = self._hints.object_sources(slow_end)
        if objects is None:
            return {}
        code = ProfiledCode(self._testbed.repository, slow_end.commit, objects, fast, slow)
        weights = code.weigh(dict(self._hints.ordinary_commits()))
        if grown := sorted(code.grown, key=lambda name: -code.grown[name])[:3]:
            about = f"{trail.start.benchmark}: " * bool(trail.start.benchmark)
            self._progress.note(
                f"{about}The slower end spends more of its time in {', '.join(grown)}. "
                "Commits that change such code are tried first."
            )
        return weights


def fast_and_slow(trail: Trail, profiles: Sequence[Sample]) -> tuple[Subject, EndStacks, EndStacks]:
    """From the profiled runs of two subjects: the slower subject, and the stacks of each."""

    def speed(subject: Subject) -> float:
        values = [run.value for run in trail.samples if run.subject == subject]
        values = values or [run.value for run in profiles if run.subject == subject]
        return statistics.median(values) * (1 if trail.start.better == "higher" else -1)

    def read(names: Iterable[str]) -> folded.Stacks:
        return folded.parse((trail.folder / name).read_text() for name in names if name and trail.folder)

    subjects = sorted(dict.fromkeys(run.subject for run in profiles), key=speed)
    slow, fast = (
        EndStacks(read(run.cpu_stacks for run in runs), read(run.sleep_stacks for run in runs))
        for runs in ([run for run in profiles if run.subject == one] for one in subjects)
    )
    return subjects[0], fast, slow


class ProfiledCode:
    """The kernel's functions in two profiles, and the files of one commit that they come from."""

    def __init__(
        self, repository: Repository, commit: str, objects: ObjectSources, fast: EndStacks, slow: EndStacks
    ) -> None:
        self._repository, self._objects = repository, objects
        self._executed, grown = hot_functions.executed(fast, slow), hot_functions.grown(fast, slow)
        self.grown: dict[str, float] = {}  # without those of user space
        self._callees: dict[str, float] = defaultdict(float)
        self._grown_files: dict[str, float] = {}
        self._executed_files: dict[str, float] = {}
        sources = [path for path in objects.sources if path.endswith(".c")]
        for start in range(0, len(sources), _FILES_A_CALL):
            for path, text in repository.read_files(commit, sources[start : start + _FILES_A_CALL]).items():
                self._add_file(path, text, grown)

    def _add_file(self, path: str, text: str, grown: Scores) -> None:
        names = changed_functions.names_in(text)
        if not self._executed.isdisjoint(names):
            self._executed_files[path] = _FILE_WEIGHT
        if own := {name: grown[name] for name in names & grown.keys()}:
            self.grown |= own
            self._grown_files[path] = max(own.values())
            for name, body in changed_functions.functions_in(text):
                for callee in set(re.findall(r"\b(\w+)\(", body)) - self._executed if name in own else ():
                    self._callees[callee] = max(self._callees[callee], _CALLEE_WEIGHT * own[name])

    def weigh(
        self, commits: Mapping[str, Collection[str]], functions: Mapping[str, set[str]] | None = None
    ) -> dict[str, float]:
        """`commits` has the files that each one changes. With their `functions`, they may be hunks."""
        grown_files, executed_files = map(self._with_headers, (self._grown_files, self._executed_files))
        touching = {commit: paths for commit, paths in commits.items() if executed_files.keys() & paths}
        paths = {path for own in touching.values() for path in own if path in executed_files}
        if functions is None:
            functions = changed_functions.by_commit(self._repository, list(touching), sorted(paths))
        suspects, executed = {**self._callees, **self.grown}, dict.fromkeys(self._executed, 1.0)
        return weights_of(
            {commit: _highest(suspects, names) for commit, names in functions.items()},
            {commit: _highest(grown_files, own) for commit, own in touching.items()},
            {
                commit: max(_highest(executed, functions.get(commit, ())), _highest(executed_files, own))
                for commit, own in touching.items()
            },
        )

    def _with_headers(self, files: Scores) -> dict[str, float]:
        """A header counts for less, the more of the objects that read it are not among these."""
        found: dict[str, float] = {}
        for score in sorted(set(files.values())):
            own = self._objects.compiled_from({path for path in files if files[path] >= score})
            for path, readers in self._objects.readers.items():
                if readers & own:
                    part = math.sqrt((readers & own).bit_count() / readers.bit_count())
                    found[path] = max(found.get(path, 0.0), score * part)
        return found


def weights_of(grown_functions: Scores, their_files: Scores, executed_code: Scores) -> dict[str, float]:
    """Each group's share is divided by the scores of its commits. That of an empty group stays with all."""
    weights: dict[str, float] = defaultdict(float)
    for share, scores in zip(_GROUP_SHARES, (grown_functions, their_files, executed_code), strict=True):
        total = sum(scores.values())
        for commit in (commit for commit in scores if scores[commit]):
            weights[commit] += share * scores[commit] / total
    return dict(weights)


def _highest(scores: Scores, keys: Collection[str]) -> float:
    return max((scores.get(key, 0.0) for key in keys), default=0.0)
