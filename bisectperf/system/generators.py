"""Lets a generator that holds guests or locks clean up at once when its consumer fails."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from typing import TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def consuming(generator: Generator[T, None, None]) -> Iterator[Iterator[T]]:
    """Raise any exception of the block inside the suspended generator, and close that afterwards.

    Closing alone would hide the cause, and clean-up depends on it: a real machine is rebooted after an
    error, but not while the user waits after Ctrl-C.
    """
    with contextlib.closing(generator):
        try:
            yield generator
        except BaseException as error:
            with contextlib.suppress(StopIteration):
                generator.throw(error)
            raise
