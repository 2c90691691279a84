"""Removes what a terminal would obey from text that comes from a commit or a guest."""

from __future__ import annotations

import re

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drops escape sequences, and replaces all control characters except for the newline."""
    return _CONTROL.sub(lambda match: " " if match[0] == "\t" else "?", _ESCAPE.sub("", text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
