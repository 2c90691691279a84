"""Bisections on one host take turns: many may build at once, but one that measures has its CPUs alone."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable, Iterator

from bisectperf.system import files


@contextlib.contextmanager
def take(*, alone: bool, waiting: Callable[[], None], more_cpus: Iterable[int] = ()) -> Iterator[None]:
    """`waiting` is called once if somebody else has the turn."""
    folder, waited = files.cache_folder("turns"), False
    with contextlib.ExitStack() as stack:
        for cpu in sorted({*os.sched_getaffinity(0), *more_cpus}):  # in order, so that none waits for ever
            turn = stack.enter_context((folder / f"{cpu}").open("a"))
            # Whoever waits holds the door, or builds that overlap would keep a measurement out for good.
            with (folder / f"{cpu}.door").open("a") as door:
                for file, mode in ((door, fcntl.LOCK_EX), (turn, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)):
                    try:
                        fcntl.flock(file, mode | fcntl.LOCK_NB)
                    except BlockingIOError:
                        if not waited:
                            waiting()
                        waited = True
                        fcntl.flock(file, mode)
        yield
