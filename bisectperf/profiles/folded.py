"""Reads and writes folded stacks, the format of Brendan Gregg's FlameGraph tools.

A line holds the task's name and the functions from the outermost inwards, with semicolons between them, and
then a space and the time in microseconds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

Stack = tuple[str, ...]
Stacks = Counter[Stack]


def parse(texts: Iterable[str]) -> Stacks:
    """The sum of all the texts."""
    stacks = Stacks()
    for line in (line for text in texts for line in text.split("\n")):
        frames, _, weight = line.rpartition(" ")
        if frames and weight.isdecimal():
            stacks[tuple(frames.split(";"))] += int(weight)
    return stacks


def text(stacks: Stacks) -> str:
    return "".join(f"{_line(stack)} {weight}\n" for stack, weight in sorted(stacks.items()) if weight)


def differential_text(old: Stacks, new: Stacks) -> str:
    """Two times to a line, from which flamegraph.pl draws a differential graph."""
    return "".join(f"{_line(stack)} {old[stack]} {new[stack]}\n" for stack in sorted(old + new))


def _line(stack: Stack) -> str:
    return ";".join(frame.replace(";", ":") for frame in stack)
