"""From what the user gave as the ends, which may be packages, to their commits and their options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.builders import prebuilt, releases
from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.measure.testbed import Testbed
from bisectperf.model import OptionDifferences, Side, Start
from bisectperf.options import kernel_cmdline
from bisectperf.report import labels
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
        return GivenEnds(*stored_ends(repository, earlier), earlier.swapped, earlier.packages)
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
    return GivenEnds(old, new, also_old, swapped, packages)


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
        found = testbed.builder.option_differences(ends.new.commit, new.config)
    found = replace(found, options=(*cheap, *found.options))
    if found.set_alike:
        preparation.listener.note(labels.set_alike(found.set_alike))
    if ends.old.commit == ends.new.commit and not (found.options or ends.packages):
        hint = "Their options do not differ either, after `make oldconfig` and with what the guest needs."
        raise same_commit(ends.old, ends.new, hint)
    return found
