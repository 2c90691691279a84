"""Splits a diff that git has written into its hunks, and makes a diff of some of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@(.*)\n", re.MULTILINE)
_RENAME = re.compile(rb'^rename from ("?)(.*)\nrename to (.*)', re.MULTILINE)
_CHANGED = re.compile(rb"^[-+]", re.MULTILINE)
_BLOCK_END = re.compile(rb"^ }.*\n", re.MULTILINE)  # a line of context


@dataclass(frozen=True)
class DiffHunk:
    """A rename, or a change without lines as in a binary file, is one hunk that consists of its header."""

    header: bytes  # of its file
    start: int = 0  # this and the next are of the file before the diff
    length: int = 0
    new_length: int = 0
    heading: bytes = b""  # what follows the line numbers
    body: bytes = b""

    @property
    def path(self) -> bytes:
        """Before the diff."""
        names = _without_rename(self.header).partition(b"\n")[0].removeprefix(b"diff --git ")
        return _unquoted(names[: len(names) // 2])[2:]

    @property
    def renamed_to(self) -> bytes:
        return _unquoted(rename[3]) if (rename := _RENAME.search(self.header)) else b""

    def by_function(self) -> Iterator[DiffHunk]:
        """git joins the changes at the end of one function and at the start of the next."""
        rest, first = self, _CHANGED.search(self.body)
        while first and (end := _BLOCK_END.search(rest.body, first.start())):
            head, tail = rest.body[: end.end()], rest.body[end.end() :]
            if first := _CHANGED.search(tail):
                signs = [line[:1] for line in head.split(b"\n")[:-1]]
                old, new = (len(signs) - signs.count(other) for other in (b"+", b"-"))
                yield replace(rest, length=old, new_length=new, body=head)
                length, new_length = rest.length - old, rest.new_length - new
                rest = DiffHunk(self.header, rest.start + old - (not length), length, new_length, b"", tail)
        yield rest


def _unquoted(name: bytes) -> bytes:
    return name[1:-1].decode("unicode_escape").encode("latin-1") if name[:1] == b'"' else name


def _without_rename(header: bytes) -> bytes:
    if not (rename := _RENAME.search(header)):
        return header
    names = tuple(rename[1] + side + rename[2] for side in (b"a/", b"b/"))
    return b"diff --git %s %s\n--- %s\t\n+++ %s\t\n" % (names * 2)


def split(diff: bytes) -> list[DiffHunk]:
    hunks = []
    for of_file in _FILE.split(diff)[1:]:
        header, *parts = _HUNK.split(of_file)
        rows = zip(*[iter(parts)] * 5, strict=True)
        in_place = _without_rename(header)
        hunks += [DiffHunk(header)] * (in_place != header or not parts)
        hunks += [
            DiffHunk(in_place, int(start), int(length or 1), int(new_length or 1), heading, body)
            for start, length, new_length, heading, body in rows
        ]
    return [part for hunk in hunks for part in hunk.by_function()]


def line_after(diff: bytes, line: int, *, is_gap: bool) -> int:
    """Where a diff without context moves a line, or with `is_gap` the place just before that line."""
    shift = 0
    for one in split(diff):
        first = one.start + (not one.length)
        if first + max(one.length, is_gap) > line:
            return min(line, first) + shift
        shift += one.new_length - one.length
    return line + shift


def select(diff: bytes, places: Iterable[int]) -> bytes:
    """The line numbers are worked out anew, or git could take another place that has the same context."""
    hunks, parts = split(diff), []
    chosen = (hunks[place] for place in sorted(places))
    for _, group in itertools.groupby(chosen, lambda one: _without_rename(one.header)):
        own = [*group]
        parts.append(own[0].header)
        shift = 0
        for one in (one for one in own if one.body):
            # A side without lines has the number of the line before it.
            start = one.start + shift + (not one.length) - (not one.new_length)
            numbers = b"@@ -%d,%d +%d,%d @@" % (one.start, one.length, start, one.new_length)
            parts += [numbers, one.heading, b"\n", one.body]
            shift += one.new_length - one.length
    return b"".join(parts)
