"""Reads and writes a kernel's .config, and compares two of them as they are written."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.model import Option, OptionDifferences, Setting
from bisectperf.system import text_files

Options = Mapping[str, str]  # by name without CONFIG_; "n" for an option that is not set

# Kconfig works these out from the toolchain and the architecture, so nobody has chosen their values.
DERIVED = re.compile(
    r"(ARCH|AS|CC|CLANG|GCC|LD|LLD|PAHOLE|RUSTC|BINDGEN|TOOLS)_(HAS|CAN|IS|NO|SUPPORTS?|WANTS?|USES?|VERSION).*"
    r"|(HAVE|NEED|GENERIC)_.*"
)
_GROUP_WORDS = {"CPU", "MITIGATION", "SPECULATION", "X86"}  # they say where an option belongs
_LINE = re.compile(r"CONFIG_(\w+)\s*=\s*(.*)|#\s*CONFIG_(\w+)\s+is\s+not\s+set")


def read(path: Path) -> dict[str, str]:
    text = text_files.read_text(path, "kernel config", 4 << 20, gzipped=path.suffix == ".gz")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not (line.startswith("#") or _LINE.fullmatch(line)):
            raise UsageError(
                f"{path}:{number}: not a kernel option: {line[:60]!r}", "Write it as CONFIG_NAME=value."
            )
    if not (options := parse(text)):
        raise UsageError(f"{path} sets no kernel option", "Is it the right file?")
    return options


def read_built(path: Path) -> dict[str, str]:
    """The config that a build has left, if any. A build command may give that name to anything."""
    return parse(path.read_text(errors="replace")) if path.is_file() else {}


def parse(text: str) -> dict[str, str]:
    matches = filter(None, (_LINE.fullmatch(line.strip()) for line in text.splitlines()))
    return {match[1] or match[3]: "n" if match[3] else match[2] for match in matches}


def identities(configs: Collection[Options]) -> dict[str, str]:
    """Maps every name to one that is the same for an option before and after it was renamed.

    Names are one option's if no config has two of them, and they differ only in the order of their words and
    in the group that they name, as RETPOLINE and MITIGATION_RETPOLINE do.
    """
    alike: dict[frozenset[str], list[str]] = {}
    for name in {name: None for config in configs for name in config}:
        alike.setdefault(frozenset(name.split("_")) - _GROUP_WORDS, []).append(name)
    found: dict[str, str] = {}
    for names in alike.values():
        is_one = all(sum(name in config for name in names) <= 1 for config in configs)
        found |= {name: names[0] if is_one else name for name in names}
    return found


def line(name: str, value: str) -> str:
    return f"# CONFIG_{name} is not set" if value == "n" else f"CONFIG_{name}={value}"


def text(options: Options) -> str:
    return "".join(line(name, value) + "\n" for name, value in options.items())


def layer_of(settings: Iterable[Setting]) -> dict[str, str]:
    """An empty value stands for a line that is taken out."""
    return {one.name.removeprefix("CONFIG_"): one.text for one in settings if one.kind == "kconfig"}


def setting(name: str, value: str) -> Setting:
    return Setting("kconfig", f"CONFIG_{name}", value)


def differing(old: Options, new: Options) -> list[str]:
    """In the order of the menus. An option that is absent is not set."""
    return [name for name in {**new, **old} if old.get(name, "n") != new.get(name, "n")]


def value_in(own: Options, other: Options, name: str) -> str:
    """It is empty for a number or a string that only the other config has."""
    return own.get(name, "n" if other.get(name) in ("y", "m", "n") else "")


def option(names: Sequence[str], old: Options, new: Options) -> Option:
    """Several names are the members of a choice, and the one that the new end has chosen names the option."""
    name = next((name for name in names if new.get(name) == "y"), names[0])
    return Option(
        kind="kconfig",
        name=f"CONFIG_{name}",
        old=value_in(old, new, name) or None,
        new=value_in(new, old, name) or None,
        settings=tuple(setting(one, value_in(new, old, one)) for one in names),
        undo=tuple(setting(one, value_in(old, new, one)) for one in names),
    )


def differences_as_written(old: Options, new: Options) -> OptionDifferences:
    """For a build whose Kconfig we cannot ask, every line that differs is an option."""
    unset = tuple(setting(name, "n") for name in new if name not in old and new[name] == "n")
    return OptionDifferences(tuple(option([name], old, new) for name in differing(old, new)), unset)
