"""The options in which two ends differ, as the journal stores them. `model` exports these names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

OptionKind = Literal["kconfig", "cmdline", "sysctl"]


class Setting(NamedTuple):
    """It replaces what the old end has under this name. With an empty text, it only takes that away."""

    kind: OptionKind
    name: str
    text: str  # the value, or for a boot option its whole words


@dataclass(frozen=True)
class Option:
    """One thing that a person would set. The members of a Kconfig choice are one option together."""

    kind: OptionKind
    name: str
    old: str | None  # None if that end does not have it
    new: str | None
    settings: tuple[Setting, ...]  # these give it the new end's value
    undo: tuple[Setting, ...]  # and these the old end's


@dataclass(frozen=True)
class OptionDifferences:
    """A mixture is the old end's options, with some of them switched to the new end's values."""

    options: tuple[Option, ...] = ()
    # Every mixture that switches a kconfig option has these too. They leave to Kconfig what only follows from
    # other options, and keep what both ends agree on.
    common: tuple[Setting, ...] = ()
    set_alike: tuple[str, ...] = ()  # they differ in the two files, but every build gets one value for them

    def settings_for(self, switched: Iterable[Option]) -> tuple[Setting, ...]:
        own = [setting for option in switched for setting in option.settings]
        common = self.common if any(setting.kind == "kconfig" for setting in own) else ()
        return tuple({setting[:2]: setting for setting in (*common, *own)}.values())

    def switched_in(self, settings: Iterable[Setting]) -> list[Option]:
        present = set(settings)
        return [option for option in self.options if present.issuperset(option.settings)]
