"""`compare`: measures each revision under each variant, with the same loop and journal as a bisection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bisectperf.builders import prebuilt, releases
from bisectperf.builders.patches import ALREADY_THERE
from bisectperf.config.loading import overridden_differences
from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.measure import option_effects
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Failure, Start, Subject
from bisectperf.patch_input import series
from bisectperf.planning import Evidence, Plan
from bisectperf.session import failures, fingerprint, suite
from bisectperf.session.open import ask, asks_the_same
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.question import Question
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.commit_ends import End, check_committed
from bisectperf.system.git.repository import Repository


@dataclass
class ComparedPatches:
    ids: dict[str, list[str]] = field(default_factory=dict)  # by the commit that they apply to
    names: dict[str, str] = field(default_factory=dict)  # this and the next are by id
    diffs: dict[str, bytes] = field(default_factory=dict)
    sandboxed: bool = False  # then all subjects are, or the sandbox would be part of the difference

    def add(self, commit: str, id: str, name: str, diff: bytes) -> None:
        self.ids[commit] = list(dict.fromkeys([*self.ids.get(commit, ()), id]))
        self.names[id], self.diffs[id] = name, diff


def read_patches(preparation: Preparation, kernels: Mapping[str, Subject]) -> ComparedPatches:
    """Each patch goes on each revision by itself. A resume takes the patches as they were at the start."""
    found, settings, repository = ComparedPatches(), preparation.settings, preparation.repository
    if preparation.request.resumes and preparation.earlier:
        start = preparation.earlier.start
        for one in (one for one in start.subjects if one.patch):
            diff = preparation.state.patch_file(one.patch).read_bytes()
            found.add(one.commit, one.patch, start.names[one.patch], diff)
        found.sandboxed = start.subjects[0].sandboxed
        return found
    for patch in settings.compare.patches:
        for name, kernel in kernels.items():
            if kernel.image:
                raise UsageError(f"{name} is a ready-built kernel, so it cannot be patched", "Name a commit.")
            patches = series.read(patch, settings.folder, repository, kernel.commit)
            applied = series.apply(patches, repository, kernel.commit, name, settings.patch.trust)
            found.sandboxed |= applied.needs_sandbox
            for note in applied.notes:
                preparation.listener.note(note)
            taken = any(found.names[id] == patches.name for id in found.ids.get(kernel.commit, ()))
            found.add(kernel.commit, applied.id, patch if taken else patches.name, applied.diff)
    return found


def compare(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    return Comparing.answer(state, request, listener)


class Comparing(Question):
    """It measures the kernels that the request names, under each variant."""

    kind = "compare"

    def __init__(self, preparation: Preparation) -> None:
        start, testbeds, diffs = _check_request(preparation, self.kind)
        super().__init__(start, testbeds)
        self.diffs = diffs
        if self.settings.compare.fail_if_worse and len(start.subjects) < 2:
            raise UsageError("--fail-if-worse needs a baseline and at least one kernel to set against it")
        # No other subject can stand in for one that has failed, so each invocation tries it again.
        preparation.choose(lambda trail: asks_the_same(trail.start, start))
        if trail := preparation.continued:
            failed = [one for one in trail.failures if one.action != "retry"]
            self.first_records += failures.tried_again(failed)
            if self.settings.compare.fail_if_worse and (lost := _still_lost(trail, failed)):
                self.first_records += lost
                preparation.listener.note(
                    "The runs that were lost still count. To start over, add --restart."
                )

    @classmethod
    def answer(cls, state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
        with prepare(state, request, listener) as preparation:
            return ask(preparation, suite.as_asked(cls(preparation), preparation))

    @cached_property
    def _conditions(self) -> dict[str, str]:
        """They tell only variants apart, and take time to gather."""
        many = len(self.testbeds) > 1
        return {name: fingerprint.conditions(one) if many else "" for name, one in self.testbeds.items()}

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        from bisectperf.search.planners.compare import ComparePlanner  # scipy is slow to import

        variants = {name: one.settings for name, one in self.testbeds.items()}
        option_effects.check_variants(variants, trail.start.subjects, trail.standing_builds)
        settings, is_gate = self.settings, self.settings.compare.fail_if_worse
        is_counted = "runs" in settings.compare.model_fields_set
        return ComparePlanner(
            trail.start.subjects,
            settings.compare.runs,
            settings.search.min_change,
            trail.start.seed,
            until_decided=settings.compare.until_decided
            or is_gate
            or bool(settings.benchmarks and not is_counted),
            goal=self.goal(trail, is_gate) if is_gate or settings.benchmarks else None,
            is_gate=is_gate,
            max_runs=settings.search.max_runs,
            max_seconds=settings.search.max_time,
            conditions=self._conditions,
            # In a gate, what a variant gains must not make up for what a kernel loses.
            workloads={
                name: name if is_gate else fingerprint.workload(one) for name, one in self.testbeds.items()
            },
        ).plan(evidence)


def _still_lost(trail: Trail, failed: Sequence[Failure]) -> list[Failure]:
    """A gate keeps the runs that have worked, so it must keep the crashes and hangs that are withdrawn.

    Those of a host that was broken have hit the baseline too, and cancel out.
    """
    withdrawn = {(one.subject, one.benchmark) for one in failed if trail.samples}
    return [
        replace(one, action="retry")
        for one in trail.failures
        if one.kernel and withdrawn & {(one.subject, ""), (one.subject, one.benchmark)}
    ]


def _check_request(preparation: Preparation, kind: str) -> tuple[Start, dict[str, Testbed], dict[str, bytes]]:
    """Also returns the diffs of the subjects' patches."""
    request = preparation.request

    def has_names(trail: Trail) -> bool:
        start = trail.start
        return start.kind == kind and (
            request.resumes or _has_names(_named(start), request.revisions, start.moved)
        )

    preparation.choose(has_names)
    preparation.drop_direction_of_other_metric()
    kernels = _kernels(preparation)
    commits = {name: kernel.commit for name, kernel in kernels.items() if kernel.commit}
    if commits:
        preparation.announce_fetching()
    testbeds = open_testbeds(preparation, [*commits.values()])
    for testbed in testbeds.values():
        testbed.check(built=bool(commits), ready_built=len(commits) < len(kernels))
    inputs = fingerprint.of_comparison(testbeds, kernels)
    _check_patches(testbeds, commits)
    patches = read_patches(preparation, kernels)
    named = [End(name, kernel.commit) for name, kernel in kernels.items()]
    start = preparation.new_start(
        [*testbeds.values()],
        named[0],
        named[-1],
        kind=kind,
        commits=len(commits),
        inputs=inputs,
        subjects=tuple(
            replace(kernel, patch=patch, variant=variant, sandboxed=patches.sandboxed)
            for kernel in kernels.values()
            for patch in ("", *patches.ids.get(kernel.commit, ()))
            for variant in testbeds
        ),
        names={kernel.commit or kernel.image: name for name, kernel in kernels.items()} | patches.names,
    )
    return start, testbeds, patches.diffs


def _check_patches(testbeds: Mapping[str, Testbed], commits: Mapping[str, str]) -> None:
    """A patch that only some variants have is what is being measured, so without it there is no result."""
    common = set.intersection(*(set(testbed.settings.build.patches) for testbed in testbeds.values()))
    for testbed in testbeds.values():
        for patch in (patch for patch in testbed.settings.build.patches if patch not in common):
            reasons = {
                name: testbed.builder.patches_left_out(one).get(patch) for name, one in commits.items()
            }
            for name, why in reasons.items():
                if why and why != ALREADY_THERE:
                    hint = "Rebase it, or name a revision that it was made for."
                    raise UsageError(f"the patch {patch} does not apply to {name}: {why}", hint)
            if reasons and all(reasons.values()):
                hint = "Name a revision from before it was merged."
                raise UsageError(f"the patch {patch} is in {' and '.join(reasons)} already", hint)


def _kernels(preparation: Preparation) -> dict[str, Subject]:
    """The kernels by the user's names for them. On a resume, a name keeps the commit that it had.

    A gate that is given again is about today's commits, even if it never finished with yesterday's.
    """
    request, earlier = preparation.request, preparation.earlier
    pinned, is_gate = _named(earlier.start) if earlier else {}, preparation.settings.compare.fail_if_worse
    if earlier and (request.resumes or not (preparation.has_answer or is_gate)):
        for commit in filter(None, (one.commit for one in pinned.values())):
            preparation.checked_repository().resolve(commit)
        return pinned
    kernels: dict[str, Subject] = {}
    for name in request.revisions:
        kernel = subject_named(preparation.repository, name)
        if kernel in kernels.values():
            raise UsageError(f"{name} is named twice", "To measure one kernel in two ways, use --each.")
        kernels[name] = kernel
    if [*kernels.values()] == [*pinned.values()] and _has_names(pinned, request.revisions, {}):
        return pinned
    short = prebuilt.short_names(
        {name: Path(kernel.image) for name, kernel in kernels.items() if kernel.image}
    )
    return {
        short[name] if short.get(name, name) not in kernels else name: one for name, one in kernels.items()
    }


def _named(start: Start) -> dict[str, Subject]:
    return {
        start.names[one.commit or one.image]: Subject(one.commit, image=one.image) for one in start.subjects
    }


def _has_names(kernels: Mapping[str, Subject], typed: Sequence[str], moved: Mapping[str, str]) -> bool:
    """A ready-built kernel may have been given a shorter name than the path that the user typed."""
    return len(kernels) == len(typed) and all(
        own == name
        or moved.get(name) == kernel.commit
        or kernel.image == str(Path(name).expanduser().absolute())
        for (own, kernel), name in zip(kernels.items(), typed, strict=True)
    )


def subject_named(repository: Repository, name: str) -> Subject:
    if path := releases.file_of(name, repository):
        prebuilt.release_of(path)
        return Subject("", image=str(path))
    check_committed(repository.check(), name)
    return Subject(repository.resolve(name))


def open_testbeds(preparation: Preparation, commits: Sequence[str]) -> dict[str, Testbed]:
    """One for each variant. Without variants, there is one under the empty name."""
    request = preparation.request
    if keys := overridden_differences(request.config_file, request.overrides, preparation.settings):
        raise UsageError(
            f"the variants differ in {', '.join(keys)}, but a flag overrides that in all of them",
            "Leave the flag out, and put what it says into each variant.",
        )
    testbeds = {
        name: preparation.open_testbed(preparation.settings_of_variant(name), commits, trace=False)
        for name in preparation.settings.compare.each
    }
    metrics = {
        (testbed.benchmark.metric.name, testbed.benchmark.metric.better) for testbed in testbeds.values()
    }
    if len(metrics) > 1:
        raise UsageError(
            "the variants have different metrics or directions, so they cannot be compared",
            "Choose one for all, with --set benchmark.metric=NAME and --better.",
        )
    return testbeds or {"": preparation.open_testbed(preparation.settings, commits, trace=False)}
