"""Finds the options that have another value in a suspect's kernel than in its parent's."""

from __future__ import annotations

from dataclasses import replace

from bisectperf.journal import Trail
from bisectperf.model import Option, Subject
from bisectperf.options import kconfig_file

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
