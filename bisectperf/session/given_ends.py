"""From what the user gave as the ends, which may be packages, to their commits and their options."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from bisectperf.builders import prebuilt, releases
from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.measure.testbed import Testbed
from bisectperf.model import OptionDifferences, Queue, Side, Start
from bisectperf.options import kernel_cmdline
from bisectperf.report import labels
from bisectperf.session import patched_ends
from bisectperf.session.preparation import Preparation
from bisectperf.spaces import commit_ends
from bisectperf.spaces.bisect_log import ImportedLog
from bisectperf.spaces.commit_ends import End, check_committed, resolve_ends, same_commit, stored_ends

_SIDES: tuple[Side, Side] = ("old", "new")


@dataclass(frozen=True)
class GivenEnds:
    old: End
    new: End
    also_old: dict[str, str]
    swapped: bool
    packages: dict[Side, str]
    queues: dict[Side, Queue] = field(default_factory=dict)


def settings_for(given: GivenEnds | Start, settings: Settings) -> Settings:
    """The settings in which `good` is the old end's, and an end that is a package has its config."""
    ends = (settings.bad, settings.good) if given.swapped else (settings.good, settings.bad)
    configs = {side: prebuilt.require_config(Path(path)) for side, path in given.packages.items()}
    shared = None if getattr(settings.build, "config", "") else next(iter(configs.values()), None)
    old, new = (
        end.model_copy(update={"config": end.config or configs.get(side, shared)})
        for side, end in zip(_SIDES, ends, strict=True)
    )
    return settings.model_copy(update={"good": old, "bad": new})


def resolve(preparation: Preparation, earlier: Start | None, log: ImportedLog | None) -> GivenEnds:
    request, repository, settings = preparation.request, preparation.repository, preparation.settings
    if earlier and request.resumes:
        return GivenEnds(*stored_ends(repository, earlier), earlier.swapped, earlier.packages, earlier.queues)
    earlier = earlier and earlier.unpatched
    paths = {
        name: path
        for name in (*request.good, request.bad)
        if not repository.find(name) and (path := releases.file_of(name, repository))
    }
    if paths and not (len(set(request.good)) == 1 and request.bad):
        raise UsageError("with a ready-built kernel as an end, give exactly one --good and one --bad")
    revisions = {name: _revision_of(preparation, path) for name, path in paths.items()}
    goods, bad = [revisions.get(name, name) for name in request.good], revisions.get(request.bad, request.bad)
    is_half_done = earlier is not None and not preparation.has_answer
    for name in (*goods, bad):
        if not (earlier and is_half_done and name in earlier.commits_by_name):
            check_committed(repository, name)
    may_be_same = bool(paths) or settings.good != settings.bad
    old, new, also_old = resolve_ends(
        repository, goods, bad, log=log, earlier=earlier, may_be_same=may_be_same
    )
    swapped = old.name == bad and old.commit != new.commit
    given = [*request.good[:1], request.bad][:: -1 if swapped else 1]
    packages = {side: str(paths[name]) for side, name in zip(_SIDES, given, strict=False) if name in paths}
    names = prebuilt.short_names({name: paths[name] for name in given if name in paths})
    if paths:
        old, new = (
            End(names.get(name, name), end.commit) for name, end in zip(given, (old, new), strict=True)
        )
    return _with_queues(preparation, GivenEnds(old, new, also_old, swapped, packages), revisions)


def _with_queues(preparation: Preparation, ends: GivenEnds, revisions: dict[str, str]) -> GivenEnds:
    """`revisions` holds the tags of the packages, by the user's names for those."""
    if not (preparation.settings.good.patches or preparation.settings.bad.patches):
        return ends
    request, settings = preparation.request, preparation.settings
    given = [(request.good[0] if request.good else "", settings.good), (request.bad, settings.bad)]
    made = []
    for end, (name, own) in zip((ends.old, ends.new), given[:: -1 if ends.swapped else 1], strict=True):
        patched, queue = patched_ends.with_queues(
            preparation, End(revisions.get(name, end.name), end.commit), own.patches, preparation.listener
        )
        made.append((End(end.name, patched.commit) if name in revisions else patched, queue))
    (old, old_queue), (new, new_queue) = made
    if old.commit != new.commit and preparation.repository.is_ancestor(new.commit, old.commit):
        new, new_queue = patched_ends.branched_off(preparation, new, new_queue)
    queues = {side: queue for side, queue in zip(_SIDES, (old_queue, new_queue), strict=True) if queue}
    return replace(ends, old=old, new=new, queues=queues)


def _revision_of(preparation: Preparation, kernel: Path) -> str:
    release, config = prebuilt.release_of(kernel), prebuilt.require_config(kernel)
    return commit_ends.nearest_tag_of(
        preparation.repository, release, config.read_text(errors="replace"), preparation.listener
    )


def differences(preparation: Preparation, ends: GivenEnds, testbed: Testbed) -> OptionDifferences:
    """Those that need no build come first."""
    old, new = testbed.settings.good, testbed.settings.bad
    if names := kernel_cmdline.left_out(old.cmdline, new.cmdline):
        preparation.listener.note(
            f"These boot options belong to your own machine, and are left out: {', '.join(names)}."
        )
    cheap = (*testbed.sysctls.differences(), *kernel_cmdline.differences(old.cmdline, new.cmdline))
    found = OptionDifferences()
    if old.config != new.config:
        if testbed.has_strangers_commits and testbed.settings.build.makes_kernels:
            raise UsageError(
                "comparing the two configs would run the makefiles of mailed patches outside the sandbox",
                "Give both ends one config, or read the patches and add --trust.",
            )
        found = testbed.builder.option_differences(ends.new.commit, new.config)
    found = replace(found, options=(*cheap, *found.options))
    if found.set_alike:
        preparation.listener.note(labels.set_alike(found.set_alike))
    if ends.old.commit == ends.new.commit and not (found.options or ends.packages):
        hint = "Their options do not differ either, after `make oldconfig` and with what the guest needs."
        raise same_commit(ends.old, ends.new, hint)
    return found
