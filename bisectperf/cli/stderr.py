"""Prints messages for the user on standard error."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import textwrap

from bisectperf.report.formats.text import WIDTH
from bisectperf.report.sanitize import printable

_COMMAND = re.compile(
    r"`[^`]*`|(?:^|(?<=: ))(?:sudo|echo|git (?:config|bisect start)|bisectperf (?:resume|mark))\b.*"
)


def say(text: str) -> None:
    """Print a message on standard error. A closed terminal or pipe is no reason to stop working."""
    lines = printable(text).split("\n")
    with contextlib.suppress(OSError):
        if sys.stderr.isatty():  # what is indented is quoted from a log
            lines = [line if line.startswith(" ") else wrap(line) for line in lines]
        print("\n".join(lines), file=sys.stderr, flush=True)


def wrap(text: str, indent: str = "") -> str:
    """Wrap for 80 columns. Paths, flags and commands stay whole, so that they can be copied."""
    return textwrap.fill(
        _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR")
