"""Takes a kernel's command line apart into boot options, and puts mixtures of two of them together."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from bisectperf.errors import UsageError
from bisectperf.model import Option, Setting
from bisectperf.options import pasted_cmdline

LIMIT_BYTES = 1600  # the kernel cuts its command line off at 2,048, and the guest needs the rest

# These say how the user's own machine finds its root and its console, and a guest would not start with them.
_OF_THE_MACHINE = re.compile(
    r"BOOT_IMAGE|BOOTIF|initrd|(rd)?init|root(flags|fstype|delay|wait)?|r[ow]|resume(_offset)?|console|ip"
    r"|nfsroot|crypt\w+|ostree|panic|loglevel|quiet|splash|rhgb|vt\.handoff|(rd|systemd|luks|plymouth)\..*"
)
# What an option does may depend on those around it that have the same stem, such as `iommu.passthrough`.
_FAMILY = re.compile(r"(?:.*(?=hugepage|iommu)|no_?)?(hugepage|[a-z]+)")

_Word = tuple[str, str]  # the name of the option that it belongs to, and the word itself


def parse(line: str) -> dict[str, str]:
    """The words of each boot option by its name, without those that belong to the user's machine."""
    return _by_name(_words(line))


def left_out(*lines: str) -> list[str]:
    names = (_key_of(word) for line in lines for word in pasted_cmdline.words(line))
    return [*dict.fromkeys(filter(_OF_THE_MACHINE.fullmatch, names))]


def words_of(line: str) -> list[str]:
    """Without those that belong to the user's machine."""
    return [word for word in pasted_cmdline.words(line) if not _OF_THE_MACHINE.fullmatch(_key_of(word))]


def names_in(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name_of(word) for line in lines for word in words_of(line)))


def name_of(word: str) -> str:
    return word.strip('"').partition("=")[0]


def module_parameters(line: str, module: str) -> list[str]:
    """What modprobe would pass to the module: the words `module.name=value`, without their first part."""
    parts = (word.partition(".") for word in pasted_cmdline.split(line))
    return [rest for first, _, rest in parts if rest and first.replace("-", "_") == module.replace("-", "_")]


def _key_of(word: str) -> str:
    name = name_of(word).replace("-", "_")  # the kernel takes the two for the same
    # Each `hugepages` counts pages of the size before it.
    return "hugepages" if name == "hugepagesz" else name


def _family_of(key: str) -> str:
    return match[1] if (match := _FAMILY.match(key)) else key


def _words(line: str) -> list[_Word]:
    return [(_key_of(word), word) for word in words_of(line)]


def _by_name(words: Iterable[_Word]) -> dict[str, str]:
    options: dict[str, list[str]] = {}
    for name, word in words:
        options.setdefault(name, []).append(word)
    return {name: " ".join(own) for name, own in options.items()}


def _words_of_ends(old_line: str, new_line: str) -> tuple[list[_Word], list[_Word]]:
    """A family is one option if the ends have the same words of it in another order."""
    old, new = _words(old_line), _words(new_line)
    joined = {}
    for key, _ in old:
        before, after = (
            [one for one in own if one in other and _family_of(one[0]) == _family_of(key)]
            for own, other in ((old, new), (new, old))
        )
        if [*dict.fromkeys(before)] != [*dict.fromkeys(after)]:
            joined[_family_of(key)] = before[0][0]
    old, new = ([(joined.get(_family_of(key), key), word) for key, word in own] for own in (old, new))
    return old, new


def differences(old_line: str, new_line: str) -> list[Option]:
    old, new = map(_by_name, _words_of_ends(old_line, new_line))
    longest = sum(max(len(side.get(name, "").encode()) for side in (old, new)) + 1 for name in {**old, **new})
    if longest > LIMIT_BYTES:
        raise UsageError(
            f"the boot options of both ends come to {longest:,} bytes, and the limit is {LIMIT_BYTES:,}"
        )
    options = []
    for key in {**old, **new}:
        before, after = old.get(key, ""), new.get(key, "")
        name = "hugepages" if key == "hugepages" else name_of(pasted_cmdline.split(after or before)[0])
        if (values := [_value_of(words, name) for words in (before, after)])[0] != values[1]:
            settings, undo = Setting("cmdline", key, after), Setting("cmdline", key, before)
            options.append(Option("cmdline", name, values[0], values[1], (settings,), (undo,)))
    return options


def _value_of(words: str, name: str) -> str | None:
    """What follows the `=`. An option of several words has them all as its value."""
    if not words:
        return None
    is_one_word = len(pasted_cmdline.split(words)) == 1
    is_own = name_of(words).replace("-", "_") == name.replace("-", "_")
    return words.partition("=")[2] if is_one_word and is_own else words


def mixed(old_line: str, new_line: str, settings: Iterable[Setting]) -> str:
    """Each word stands where it does in the line that it comes from, since the order can matter."""
    old, new = _words_of_ends(old_line, new_line)
    before, after = _by_name(old), _by_name(new)
    switched = {
        one.name for one in settings if one.kind == "cmdline" and one.text != before.get(one.name, "")
    }
    if switched and all(one.settings[0].name in switched for one in differences(old_line, new_line)):
        return " ".join(word for _, word in new)
    families = set(map(_family_of, switched))
    switched |= {key for key in before if before[key] == after.get(key) and _family_of(key) in families}
    words = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        words += [word for key, word in old[start:end] if kind == "equal" or key not in switched]
        words += [word for key, word in new[new_start:new_end] if kind != "equal" and key in switched]
    return " ".join(words)
