"""Guesses which hunks do not build without each other, from the names in them and in a compiler's errors.

The patterns are those of C. In other files they find less, and failed builds then show the rest.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bisectperf.planning import Need

_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_COMMENT = re.compile(r'/\*.*?(\*/|$)|//.*|^\s*\*(\s.*|/.*|$)|(?<!#include )"(\\.|[^"\\])*"')
_DECLARATION = re.compile(
    r"#\s*define\s+(\w+)"
    r"|\s*(?:static\s+)?(?:DEFINE|DECLARE)_\w+\((?:[\w *]+,\s*(?=\w+\)))?(\w+)"
    r"|(?:struct|union|enum)\s+(\w+)\s*\{"
    r"|(?![\s#]|[A-Z_]+\()[\w\s*]*?(\w+)\s*\((?!\*)"  # a function's head, at the left margin
    r"|\s*(?!(?:return|goto|else|case|do)\b)\w[\w ]*[\s*]+"  # a variable or a field
    r"(?:\(\*)?(?!__[a-z_]+;)(\w+)[\s\w)]*?(?:[;=\[:]|\)\()"
    r"|\s+([A-Z][A-Z\d_]+)\s*(?:=[^;]*|,\s*)$"  # a member of an enum
)
_QUOTED = re.compile(r"""[‘`'"](?:struct |union |enum )?([\w./-]+)[’'"]""")
_ERROR = re.compile(r"error|undefined|undeclared|multiple definition|No rule to make", re.IGNORECASE)
_MOST_WITH_A_NAME = 50  # a name that more hunks have says nothing about any of them


def code_of(line: str) -> str:
    return _COMMENT.sub("", line).rstrip()


@dataclass(frozen=True)
class Change:
    """The changed lines of a hunk, without comments."""

    path: str
    function: str
    removed: Sequence[str]
    added: Sequence[str]
    is_whole_file: bool = False  # it adds or removes the file

    @cached_property
    def names(self) -> tuple[set[str], set[str]]:
        """In the removed lines and in the added ones."""
        before, after = ({*_NAME.findall(" ".join(lines))} for lines in (self.removed, self.added))
        return before, after

    @cached_property
    def declared(self) -> tuple[dict[str, str], dict[str, str]]:
        """Likewise, each with its line."""
        before, after = (
            {found[found.lastindex or 0]: line for line in lines if (found := _DECLARATION.match(line[:300]))}
            for lines in (self.removed, self.added)
        )
        return before, after

    @property
    def only_declares(self) -> bool:
        """Whether it has nothing but prototypes and includes, which take no time."""
        lines = " ".join(line for line in (*self.removed, *self.added) if not line.startswith("#include"))
        return self.path.endswith(".h") and not self.function and not re.search(r"[{}=#\\]|;\S|[^)];", lines)

    def is_seen_by(self, other: Change, line: str) -> bool:
        """Whether the other hunk can use what this line of ours declares."""
        if line[0].isspace() and self.function:
            return (self.path, self.function) == (other.path, other.function)
        is_private = line[0].isspace() or line.startswith(("static", "#"))
        return self.path == other.path or self.path.endswith(".h") or not is_private


class HunkNames:
    def __init__(self, changes: Sequence[Change]) -> None:
        self._changes = changes
        self._with_name: dict[str, set[int]] = defaultdict(set)
        self._in_file: dict[str, list[int]] = defaultdict(list)
        for place, change in enumerate(changes):
            self._in_file[change.path].append(place)
            for name in {*change.names[0], *change.names[1], *[_stem(change.path)] * change.is_whole_file}:
                self._with_name[name].add(place)

    def needs(self) -> list[Need]:
        pairs = {pair for place in range(len(self._changes)) for pair in self._pairs(place)}
        pairs.update(pair for places in self._in_file.values() for pair in self._across_braces(places))
        return [Need(frozenset({user}), frozenset({needed})) for user, needed in sorted(pairs)]

    def _pairs(self, place: int) -> Iterator[tuple[int, int]]:
        """Each is a hunk, and one that it needs."""
        own = self._changes[place]
        before, after = own.declared
        for name in before.keys() | after.keys():
            line, old = after.get(name) or before[name], before.get(name, "")
            # Another value or another body needs no other hunk, but other arguments do.
            if old and name in after and _signature(old, name) == _signature(line, name):
                continue
            for other in self._with_name[name] - {place}:
                if own.is_seen_by(change := self._changes[other], line):
                    if name in after and name in change.names[1]:
                        yield other, place
                    if name in before and name in change.names[0]:
                        yield place, other
                    if name in after and name in change.declared[0]:  # it has moved
                        yield from ((place, other), (other, place))
        mentioning = re.compile(rf"\b{re.escape(_stem(own.path))}\.[cho]\b")
        for other in self._with_name[_stem(own.path)] - {place} if own.is_whole_file else ():
            change = self._changes[other]
            if mentioning.search(" ".join(change.added if own.added else change.removed)):
                pair = (other, place) if own.added else (place, other)
                yield from (pair,) if own.path.endswith(".h") else (pair, pair[::-1])

    def _across_braces(self, places: Sequence[int]) -> Iterator[tuple[int, int]]:
        """A hunk that opens a block or an #if goes with those up to the one that closes it."""
        depth, earlier = 0, places[0]
        for place in places:
            if depth:
                yield from ((place, earlier), (earlier, place))
            depth += _depth(self._changes[place].added) - _depth(self._changes[place].removed)
            earlier = place

    def in_errors(self, log: str, undone: frozenset[int]) -> list[frozenset[int]]:
        """Groups of hunks that the build has parted, and that its errors speak of.

        These are the hunks with a name that is quoted, or else those of a file that is named, or else those
        of any file.
        """
        errors = "\n".join(filter(_ERROR.search, log.splitlines()))
        quoted = quoted_in(errors) or {*_NAME.findall(errors)}
        named = (self._with_name.get(name, ()) for name in sorted(quoted))
        for groups in (
            [group for group in named if len(group) <= _MOST_WITH_A_NAME],
            [places for path, places in self._in_file.items() if posixpath.basename(path) in errors],
            [*self._in_file.values()],
        ):
            if parted := [frozenset(one) for one in groups if 0 < len(undone.intersection(one)) < len(one)]:
                return parted
        return []


def quoted_in(errors: str) -> set[str]:
    return {_stem(name) for name in _QUOTED.findall(errors)}


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _signature(line: str, name: str) -> list[str]:
    arguments = re.search(rf"\b{name}\s*\(([^)]*)", line)
    return re.sub(r"\w+\s*(?=,|$)", "", arguments[1]).split(" ") if arguments else []


def _depth(lines: Sequence[str]) -> int:
    text = "\n".join(lines)
    return len(re.findall(r"\{|^#\s*if", text, re.MULTILINE)) - len(re.findall(r"\}|#\s*endif", text))
