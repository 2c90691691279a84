"""What is built and booted, as the journal stores it. `model` exports this name."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

from bisectperf.option_records import Setting


@dataclass(frozen=True, order=True)
class Subject:
    """What gets measured: a commit with reverts or other options, under a variant, or else a ready image."""

    commit: str
    reverts: tuple[str, ...] = ()
    variant: str = ""
    image: str = ""
    layout: int = 0  # above 0: the same code, placed otherwise in memory; each number is another arrangement
    settings: tuple[Setting, ...] = ()  # they are laid over the old end's options, and make it a mixture
    patch: str = ""  # the id of a diff in the state folder, which is applied last
    sandboxed: bool = False  # it has a stranger's patch, or is measured against one under the same conditions
    hunks: str = ""  # if only some hunks of `patch` are applied: a hexadecimal number with a bit for each

    @property
    def undone(self) -> list[int]:
        """The places of those hunks. The patch is then one that undoes the commit."""
        return [place for place, bit in enumerate(f"{int(self.hunks or '0', 16):b}"[::-1]) if bit == "1"]

    @property
    def id(self) -> str:
        """What the user calls it in a mark: its commit, or 12 digits of its own if it is a mixture."""
        if not self.settings:
            return self.commit
        return hashlib.sha256(repr((self.commit, *map(tuple, self.settings))).encode()).hexdigest()[:12]

    @property
    def short(self) -> str:
        return self.id[:12] or self.image.rpartition("/")[2]

    @property
    def to_build(self) -> Subject:
        """Itself without boot options and sysctls, which need no build."""
        return replace(self, settings=tuple(one for one in self.settings if one.kind == "kconfig"))

    def as_booted(self, kernel: str) -> str:
        """The hash of its kernel, with a suffix if it boots that otherwise than the old end would."""
        return kernel and " ".join([kernel, *(repr(one) for one in self.settings if one.kind != "kconfig")])

    @property
    def plain(self) -> bool:
        """Whether this is the commit as it stands in the history."""
        return not (self.reverts or self.variant or self.image or self.layout or self.settings or self.patch)

    @property
    def changes(self) -> tuple[str, ...]:
        """Names all that is done to the commit before it is built."""
        options = (f"{one.name}={one.text}" for one in self.to_build.settings)
        named = (("layout", self.layout), ("patch", self.patch), ("hunks", self.hunks))
        others = (f"{name} {value}" for name, value in named if value)
        return (*self.reverts, *others, *options)
