"""`compare`: revisions times variants, through the same loop and journal as a bisection."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bisectperf.bisection import inputs
from bisectperf.bisection.history import End
from bisectperf.bisection.loop import Listener
from bisectperf.bisection.opening import Opening, Order, assumes_direction
from bisectperf.build import ready
from bisectperf.build.patches import ALREADY_THERE
from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.model import Pardon, Subject
from bisectperf.system import files
from bisectperf.trial import Rig


def compare(state: State, order: Order, listener: Listener | None = None) -> Trail:
    with contextlib.ExitStack() as stack:
        opening = Opening(stack, state, order, listener or Listener())
        settings, kernels = opening.settings(), _kernels(opening)
        rigs = _rigs(opening)
        subjects = tuple(replace(kernel, variant=variant) for kernel in kernels.values() for variant in rigs)
        commits = [kernel.commit for kernel in kernels.values() if kernel.commit]
        gathered = {
            f"image {name}": files.digest_file(Path(kernel.image))
            for name, kernel in kernels.items()
            if kernel.image
        }
        for variant, rig in rigs.items():
            rig.check(built=bool(commits))
            if commits:
                rig.builder.cover(commits, trace=False)
            suffix = f" of {variant}" if variant else ""
            gathered |= {name + suffix: value for name, value in inputs.gather(rig, bool(commits)).items()}
        _check_patches(rigs, {name: kernel.commit for name, kernel in kernels.items() if kernel.commit})
        ends = [End(name, kernel.commit) for name, kernel in kernels.items()]
        start = opening.start(
            min(rigs.values(), key=assumes_direction),  # one variant may state it for all
            ends[0],
            ends[-1],
            commits=len(commits),
            inputs=gathered,
            subjects=subjects,
            names={kernel.commit or kernel.image: name for name, kernel in kernels.items()},
        )
        # There is nothing to skip to, so what failed gets another chance in each sitting.
        failed = tuple(failure.subject for failure in opening.continued.failures) if opening.continued else ()
        loop = opening.begin(start, rigs, [Pardon(failed, "tried again")] if failed else [])

        from bisectperf.search.side_by_side import SideBySide

        planner = SideBySide(
            subjects,
            settings.compare.runs,
            settings.search.min_change,
            start.seed,
            until_decided=settings.compare.until_decided,
            max_runs=settings.search.max_runs,
            max_seconds=settings.search.max_time,
            conditions={variant: inputs.conditions(rig) for variant, rig in rigs.items()},
        )
        loop.run(planner)
        return loop.trail


def _check_patches(rigs: Mapping[str, Rig], commits: Mapping[str, str]) -> None:
    """A patch that only some variants have is what is being measured, so without it there is no result."""
    common = set.intersection(*(set(rig.settings.build.patches) for rig in rigs.values()))
    for rig in rigs.values():
        for patch in (patch for patch in rig.settings.build.patches if patch not in common):
            reasons = {name: rig.builder.patches_left_out(one).get(patch) for name, one in commits.items()}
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
        ready.read_header(path)
        return Subject("", image=str(path.absolute()))
    return Subject(opening.repository.check().resolve(name))


def _rigs(opening: Opening) -> dict[str, Rig]:
    settings = opening.settings()
    rigs = {
        name: opening.rig(opening.settings({"use": [*settings.use, name]})) for name in settings.compare.each
    }
    metrics = {(rig.benchmark.metric.name, rig.benchmark.metric.better) for rig in rigs.values()}
    if len(metrics) > 1:
        raise UsageError(
            "the variants have different metrics or directions, so they cannot be compared",
            "Choose one for all, with --set benchmark.metric=NAME and --better.",
        )
    return rigs or {"": opening.rig(settings)}
