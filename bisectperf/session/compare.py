"""`compare`: revisions times variants, through the same loop and journal as a bisection."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bisectperf.build import prebuilt
from bisectperf.build.kbuild.patches import ALREADY_THERE
from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.model import FailuresWithdrawn, Subject
from bisectperf.ranges.commit_graph import End
from bisectperf.session import fingerprint
from bisectperf.session.loop import Listener
from bisectperf.session.open import Opening, RunRequest, assumes_direction
from bisectperf.system import files
from bisectperf.testbed.testbed import Testbed


def compare(state: State, order: RunRequest, listener: Listener | None = None) -> Trail:
    with contextlib.ExitStack() as stack:
        opening = Opening(stack, state, order, listener or Listener())
        settings, kernels = opening.settings(), _kernels(opening)
        testbeds = _testbeds(opening)
        subjects = tuple(
            replace(kernel, variant=variant) for kernel in kernels.values() for variant in testbeds
        )
        commits = [kernel.commit for kernel in kernels.values() if kernel.commit]
        gathered = {
            f"image {name}": files.digest_file(Path(kernel.image))
            for name, kernel in kernels.items()
            if kernel.image
        }
        for variant, testbed in testbeds.items():
            testbed.check(built=bool(commits))
            if commits:
                testbed.builder.cover(commits, trace=False)
            suffix = f" of {variant}" if variant else ""
            gathered |= {
                name + suffix: value for name, value in fingerprint.gather(testbed, bool(commits)).items()
            }
        _check_patches(testbeds, {name: kernel.commit for name, kernel in kernels.items() if kernel.commit})
        ends = [End(name, kernel.commit) for name, kernel in kernels.items()]
        start = opening.start(
            min(testbeds.values(), key=assumes_direction),  # one variant may state it for all
            ends[0],
            ends[-1],
            commits=len(commits),
            inputs=gathered,
            subjects=subjects,
            names={kernel.commit or kernel.image: name for name, kernel in kernels.items()},
        )
        # There is nothing to skip to, so what failed gets another chance in each invocation.
        failed = tuple(failure.subject for failure in opening.continued.failures) if opening.continued else ()
        loop = opening.begin(start, testbeds, [FailuresWithdrawn(failed, "tried again")] if failed else [])

        from bisectperf.search.planners.compare import ComparePlanner

        planner = ComparePlanner(
            subjects,
            settings.compare.runs,
            settings.search.min_change,
            start.seed,
            until_decided=settings.compare.until_decided,
            max_runs=settings.search.max_runs,
            max_seconds=settings.search.max_time,
            conditions={variant: fingerprint.conditions(testbed) for variant, testbed in testbeds.items()},
        )
        loop.run(planner)
        return loop.trail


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


def _kernels(opening: Opening) -> dict[str, Subject]:
    """By the user's name for each. Like the ends of a bisection, names stay pinned."""
    order, earlier = opening.order, opening.earlier
    if earlier and earlier.start.subjects:
        start = earlier.start
        pinned = {start.names[one.commit or one.image]: replace(one, variant="") for one in start.subjects}
        unfinished = earlier.summary.outcome == "unfinished"
        if order.resumes or (unfinished and tuple(pinned) == order.revisions):
            for commit in filter(None, (one.commit for one in pinned.values())):
                opening.checked_repository().resolve(commit)
            return pinned
    kernels: dict[str, Subject] = {}
    for name in order.revisions:
        kernel = kernel_named(opening, name)
        if kernel in kernels.values():
            raise UsageError(f"{name} is named twice", "To measure one kernel in two ways, use --each.")
        kernels[name] = kernel
    return kernels


def kernel_named(opening: Opening, name: str) -> Subject:
    path = Path(name).expanduser()
    if path.is_file() or name.startswith(("/", "./", "../", "~")):
        prebuilt.read_header(path)
        return Subject("", image=str(path.absolute()))
    return Subject(opening.repository.check().resolve(name))


def _testbeds(opening: Opening) -> dict[str, Testbed]:
    settings = opening.settings()
    testbeds = {
        name: opening.testbed(opening.settings({"use": [*settings.use, name]}))
        for name in settings.compare.each
    }
    metrics = {
        (testbed.benchmark.metric.name, testbed.benchmark.metric.better) for testbed in testbeds.values()
    }
    if len(metrics) > 1:
        raise UsageError(
            "the variants have different metrics or directions, so they cannot be compared",
            "Choose one for all, with --set benchmark.metric=NAME and --better.",
        )
    return testbeds or {"": opening.testbed(settings)}
