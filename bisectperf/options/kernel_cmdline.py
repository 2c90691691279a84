"""Takes a kernel's command line apart into boot options, and puts mixtures of two of them together."""

from __future__ import annotations

import re
from collections.abc import Iterable

from bisectperf.errors import UsageError
from bisectperf.model import Option, Setting

LIMIT_BYTES = 1600  # the kernel cuts its command line off at 2,048, and the guest needs the rest

_WORD = re.compile(r'(?:[^\s"]|"[^"]*")+')
_BEFORE_THE_LINE = re.compile(r"\A.*?(?:[Cc]ommand line:|cat /proc/cmdline)", re.DOTALL)
# These say how the user's own machine finds its root and its console, and a guest would not start with them.
_OF_THE_MACHINE = re.compile(
    r"BOOT_IMAGE|BOOTIF|initrd|(rd)?init|root(flags|fstype|delay|wait)?|r[ow]|resume(_offset)?|console|ip"
    r"|nfsroot|crypt\w+|ostree|panic|loglevel|quiet|splash|rhgb|vt\.handoff|(rd|systemd|luks|plymouth)\..*"
)


def parse(line: str) -> dict[str, str]:
    """The words of each boot option by its name, without those that belong to the user's machine."""
    return {name: words for name, words in _all_options(line).items() if not _OF_THE_MACHINE.fullmatch(name)}


def left_out(*lines: str) -> list[str]:
    return [*dict.fromkeys(name for line in lines for name in _all_options(line) if name not in parse(line))]


def _all_options(line: str) -> dict[str, str]:
    plain = re.sub(r"\\$|^[> ]+", " ", line.replace("\r", ""), flags=re.MULTILINE)
    plain = _BEFORE_THE_LINE.sub("", plain).translate(str.maketrans("“”", '""'))
    if plain.count('"') % 2:
        raise UsageError(f"the boot options {line[:60]!r} have a quote that is not closed")
    words = _WORD.findall(plain)
    options: dict[str, list[str]] = {}
    for word in words[: words.index("--")] if "--" in words else words:  # the rest goes to init
        name = _name_of(word).replace("-", "_")  # the kernel takes the two for the same
        # Each `hugepages` counts pages of the size before it, so they stay together and in order.
        options.setdefault("hugepages" if name == "hugepagesz" else name, []).append(word)
    return {name: " ".join(own) for name, own in options.items()}


def _name_of(word: str) -> str:
    return word.lstrip('"').partition("=")[0]


def differences(old_line: str, new_line: str) -> list[Option]:
    old, new = parse(old_line), parse(new_line)
    longest = sum(max(len(side.get(name, "").encode()) for side in (old, new)) + 1 for name in {**old, **new})
    if longest > LIMIT_BYTES:
        raise UsageError(
            f"the boot options of both ends come to {longest:,} bytes, and the limit is {LIMIT_BYTES:,}"
        )
    options = []
    for key in {**old, **new}:
        before, after = old.get(key, ""), new.get(key, "")
        name = "hugepages" if key == "hugepages" else _name_of(after or before)
        if (values := [_value_of(words, name) for words in (before, after)])[0] != values[1]:
            settings, undo = Setting("cmdline", key, after), Setting("cmdline", key, before)
            options.append(Option("cmdline", name, values[0], values[1], (settings,), (undo,)))
    return options


def _value_of(words: str, name: str) -> str | None:
    """What follows the `=`. An option of several words has them all as its value."""
    if not words:
        return None
    is_one_word = _WORD.fullmatch(words) and _name_of(words).replace("-", "_") == name.replace("-", "_")
    return words.partition("=")[2] if is_one_word else words


def mixed(old_line: str, settings: Iterable[Setting]) -> str:
    options = parse(old_line) | {one.name: one.text for one in settings if one.kind == "cmdline"}
    return " ".join(filter(None, options.values()))
