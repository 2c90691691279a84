"""Reads and edits a tool's options while they are still shell words."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from bisectperf.system.shell import unquoted


@dataclass(frozen=True)
class Option:
    name: str  # such as -t or --timeout; empty for a word that is no option
    value: str | None  # without its quotes
    words: tuple[str, ...]  # as the shell is to get it


class Options:
    """Follows getopt: `-qm`, `-t30`, `-t 30`, `--timeout=30` and `--timeout 30` are all understood."""

    def __init__(
        self, words: Sequence[str], with_value: Collection[str], with_attached_value: Collection[str] = ()
    ) -> None:
        """The options in `with_attached_value` may have a value, but only within the same word."""
        self.all = list(_read(list(words), with_value, with_attached_value))

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.all)

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.all if option.name in names and option.value is not None]

    def value(self, *names: str) -> str:
        """The last one given, or an empty string."""
        return ["", *self.values(*names)][-1]

    def without(self, *names: str) -> list[str]:
        """The shell words of all other options."""
        return [word for option in self.all if option.name not in names for word in option.words]


def _read(words: list[str], with_value: Collection[str], attached: Collection[str]) -> Iterator[Option]:
    while words:
        word = words.pop(0)
        if word == "--" or not word.startswith("-") or word == "-":
            yield Option("", unquoted(word), (word,))
            continue
        if word.startswith("--"):
            name, equals, rest = word.partition("=")
            if equals:
                yield Option(name, unquoted(rest), (word,))
                continue
        else:
            name, rest = word[:2], word[2:]
            if rest and (name in with_value or name in attached or not rest[0].isalnum()):
                yield Option(name, unquoted(rest), (word,))
                continue
            words[:0] = [f"-{rest}"] if rest else []
        if name in with_value and words:
            value = words.pop(0)
            yield Option(name, unquoted(value), (name, value))
        else:
            yield Option(name, None, (name,))
