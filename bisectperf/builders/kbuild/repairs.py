"""Known breakages of old kernels under a new toolchain, and the repairs that a commit gets for them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import yaml

from bisectperf.builders.kbuild.toolchain import Toolchain
from bisectperf.builders.patches import Patch, commit_patch
from bisectperf.system.git.repository import Repository

TABLE = Path(__file__).with_name("repairs.yaml")


class Repair(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    # The repair is needed if all of these hold.
    since: dict[str, str] = {}  # the first versions of gcc, hostgcc, binutils, make or glibc that break it
    arch: str = ""
    if_any: dict[str, bool] = {}  # options, each with what it is taken to be where the config is silent
    has: dict[str, str] = {}  # by path: a pattern that the file has
    lacks: dict[str, str] = {}  # by path: a pattern that the file, which must exist, does not have
    # Upstream's fix is picked if the repository has it and it applies. The other fields are the workaround.
    pick: tuple[str, ...] = ()
    flags: dict[str, tuple[str, ...]] = {}  # words to add to variables of make
    options: dict[str, str] = {}
    plain_relocations: bool = False  # turns the PLT32 relocations of modules into PC32
    affects_speed: bool = False  # if the flags and options do, the whole range gets them

    @property
    def workaround(self) -> str:
        words = [f"{' '.join(words)} in {name}" for name, words in self.flags.items()]
        words += [f"CONFIG_{name}={value}" for name, value in self.options.items()]
        if self.plain_relocations:
            words.append("PLT32 relocations of modules made PC32")
        return ", ".join(words)


@dataclass(frozen=True)
class AppliedRepairs:
    """What is done about the repairs that one commit needs."""

    workarounds: tuple[Repair, ...] = ()
    descriptions: tuple[str, ...] = ()  # for the report
    missing: tuple[str, ...] = ()  # fixes that are needed, and that could not be had

    @property
    def flags(self) -> dict[str, list[str]]:
        merged: dict[str, dict[tuple[str, ...], None]] = {}
        for repair in self.workarounds:
            for name, words in repair.flags.items():
                merged.setdefault(name, {})[words] = None
        return {name: [word for words in groups for word in words] for name, groups in merged.items()}

    @property
    def options(self) -> dict[str, str]:
        return {name: value for repair in self.workarounds for name, value in repair.options.items()}


class Repairs:
    def __init__(
        self, repository: Repository, toolchain: Toolchain, is_on: Callable[[str, bool], bool]
    ) -> None:
        """`is_on` says whether the config has an option, given what to assume if it does not say."""
        self._repository, self._toolchain, self._is_on = repository, toolchain, is_on
        self._fixes: dict[str, Patch | None] = {}

    @cached_property
    def _possible(self) -> list[Repair]:
        return [
            repair
            for repair in msgspec.convert(yaml.safe_load(TABLE.read_text()), list[Repair])
            if repair.arch in ("", self._toolchain.arch.name)
            and (not repair.if_any or any(self._is_on(*option) for option in repair.if_any.items()))
            and all(self._toolchain.at_least(*tool) for tool in repair.since.items())
        ]

    def needed(self, commit: str, repository: Repository | None = None) -> list[Repair]:
        """It goes by the files' contents: stable branches have other ids, and version numbers mislead."""
        paths = {path for repair in self._possible for path in (*repair.has, *repair.lacks)}
        texts = (repository or self._repository).read_files(commit, sorted(paths))
        return [
            repair
            for repair in self._possible
            if _all_match(texts, repair.has, present=True) and _all_match(texts, repair.lacks, present=False)
        ]

    def fixes(self, repair: Repair) -> list[Patch]:
        """Those of upstream's commits that the repository has."""
        for name in repair.pick:
            if name not in self._fixes:
                found = self._repository.find(name)
                self._fixes[name] = commit_patch(self._repository, found) if found else None
        return [patch for name in repair.pick if (patch := self._fixes[name])]

    def apply(
        self, needed: Sequence[Repair], range_wide: Sequence[Repair], apply_patch: Callable[[Patch], bool]
    ) -> AppliedRepairs:
        """`range_wide` are the workarounds that every commit of the range gets."""
        workarounds, missing = list(range_wide), []
        descriptions = [f"{repair.name}: {repair.workaround}, for every commit" for repair in range_wide]
        for repair in needed:
            if repair in range_wide:
                continue
            if picked := [patch.name for patch in self.fixes(repair) if apply_patch(patch)]:
                descriptions.append(f"{repair.name}: cherry-picked {' and '.join(picked)}")
            elif repair.workaround and not repair.affects_speed:
                workarounds.append(repair)
                descriptions.append(f"{repair.name}: {repair.workaround}")
            else:
                missing.append(f"{repair.name} ({', '.join(repair.pick) or repair.workaround})")
        return AppliedRepairs(tuple(workarounds), tuple(descriptions), tuple(missing))

    def in_order(self, repairs: Sequence[Repair]) -> list[Repair]:
        return [repair for repair in self._possible if repair in repairs]


def _all_match(texts: Mapping[str, str], patterns: Mapping[str, str], present: bool) -> bool:
    return all(
        path in texts and bool(re.search(pattern, texts[path], re.MULTILINE)) == present
        for path, pattern in patterns.items()
    )
