"""Splits a diff that git has written into its hunks, and makes a diff of some of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@(.*)\n", re.MULTILINE)
_CHANGED = re.compile(rb"^[-+]", re.MULTILINE)
_BLOCK_END = re.compile(rb"^ }.*\n", re.MULTILINE)  # a line of context


@dataclass(frozen=True)
class DiffHunk:
    """A change without lines, as that of a binary file, is one hunk that consists of its header."""

    header: bytes  # of its file
    start: int = 0  # this and the next are of the file before the diff
    length: int = 0
    new_length: int = 0
    heading: bytes = b""  # what follows the line numbers
    body: bytes = b""

    @property
    def path(self) -> bytes:
        """The diff must have no renames, so that the first line has the same name twice."""
        names = self.header.partition(b"\n")[0].removeprefix(b"diff --git ")
        name = names[: len(names) // 2]
        return (name[1:-1].decode("unicode_escape").encode("latin-1") if name[:1] == b'"' else name)[2:]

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


def split(diff: bytes) -> list[DiffHunk]:
    hunks = []
    for of_file in _FILE.split(diff)[1:]:
        header, *parts = _HUNK.split(of_file)
        rows = zip(*[iter(parts)] * 5, strict=True)
        hunks += [
            DiffHunk(header, int(start), int(length or 1), int(new_length or 1), heading, body)
            for start, length, new_length, heading, body in rows
        ] or [DiffHunk(header)]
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
    for header, own in itertools.groupby((hunks[place] for place in sorted(places)), lambda one: one.header):
        parts.append(header)
        shift = 0
        for one in (one for one in own if one.body):
            # A side without lines has the number of the line before it.
            start = one.start + shift + (not one.length) - (not one.new_length)
            numbers = b"@@ -%d,%d +%d,%d @@" % (one.start, one.length, start, one.new_length)
            parts += [numbers, one.heading, b"\n", one.body]
            shift += one.new_length - one.length
    return b"".join(parts)
