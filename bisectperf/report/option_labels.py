"""The words for options, and for the mixtures of them that were measured."""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.journal import Trail
from bisectperf.model import Option, Setting, Subject
from bisectperf.options import kconfig_file, sysctl_files

KINDS = {"kconfig": "config option", "cmdline": "boot option", "sysctl": "sysctl"}
_NAMED_AT_MOST = 12


def line(setting: Setting) -> str:
    """As a person writes it into a .config, a command line or a sysctl.conf."""
    if setting.kind == "kconfig":
        return kconfig_file.line(setting.name.removeprefix("CONFIG_"), setting.text)
    if setting.kind == "sysctl":
        return "".join(sysctl_files.lines({setting.name: setting.text})).strip()
    return setting.text


def at_new_end(option: Option) -> str:
    """Gives words that follow "with", such as "pti=on"."""
    return _with_value(option, option.new, option.settings)


def at_old_end(option: Option) -> str:
    return _with_value(option, option.old, option.undo)


def _with_value(option: Option, value: str | None, settings: tuple[Setting, ...]) -> str:
    if value is None:
        return f"{option.name} left out"
    return settings[0].text if option.kind == "cmdline" else f"{option.name}={value}"


def set_alike(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED_AT_MOST:,} more" if len(names) > _NAMED_AT_MOST else ""
    return (
        f"The two configs also differ in {', '.join(names[:_NAMED_AT_MOST])}{more}. That is not searched, "
        "because the build's settings or the guest's needs give every kernel the same value."
    )


def of_mixture(trail: Trail, subject: Subject) -> str:
    """Says how it differs from the old end's options."""
    options = trail.start.differences.options
    switched = trail.start.differences.switched_in(subject.settings)
    if not switched or subject.settings != trail.start.differences.settings_for(switched):
        # It is a culprit with its parent's default.
        return "with " + ", ".join(f"{one.name}={one.text or 'n'}" for one in subject.settings)
    if len(switched) == len(options):
        return "the new options"
    if len(switched) <= min(2, len(options) / 2):
        return "the old options with " + " and ".join(map(at_new_end, switched))
    if len(options) - len(switched) <= 2:
        kept = set(switched)
        return "the new options with " + " and ".join(at_old_end(one) for one in options if one not in kept)
    return f"{len(switched):,} of the {len(options):,} options switched"
