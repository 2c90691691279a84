"""A lock on each CPU of the host. Many bisections may build at once, but one that measures is alone."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable, Iterator

from bisectperf.system import known_folders


@contextlib.contextmanager
def take(*, alone: bool, waiting: Callable[[], None], more_cpus: Iterable[int] = ()) -> Iterator[None]:
    """Locks the CPUs of this process. `waiting` is called once if another process holds one of them."""
    folder, waited = known_folders.cache_folder("turns"), False
    cpu_mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    with contextlib.ExitStack() as stack:
        for cpu in sorted({*os.sched_getaffinity(0), *more_cpus}):  # one order prevents a deadlock
            cpu_file = stack.enter_context((folder / f"{cpu}").open("a"))
            # A process holds this second lock while it waits. Otherwise, builds that overlap could
            # starve a measurement.
            with (folder / f"{cpu}.door").open("a") as queue_file:
                for file, mode in ((queue_file, fcntl.LOCK_EX), (cpu_file, cpu_mode)):
                    try:
                        fcntl.flock(file, mode | fcntl.LOCK_NB)
                    except BlockingIOError:
                        if not waited:
                            waiting()
                        waited = True
                        fcntl.flock(file, mode)
        yield
