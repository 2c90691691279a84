"""A lock on each CPU of the host. Many bisections may build at once, but one that measures is alone."""

from __future__ import annotations

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bisectperf.system import known_folders, lock


@contextlib.contextmanager
def take(
    folder: Path, *, alone: bool, waiting: Callable[[str], None], more_cpus: Iterable[int] = ()
) -> Iterator[None]:
    """Locks the CPUs of this process for the bisection in that folder.

    If another process holds one of them, `waiting` is called once with who that is.
    """
    locks, waited = known_folders.cache_folder("turns"), False
    cpu_mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    with contextlib.ExitStack() as stack:
        for cpu in sorted({*os.sched_getaffinity(0), *more_cpus}):  # one order prevents a deadlock
            cpu_file = stack.enter_context((locks / f"{cpu}").open("a"))
            # A process holds this second lock while it waits. Otherwise, builds that overlap could
            # starve a measurement.
            with (locks / f"{cpu}.door").open("a") as queue_file:
                for file, mode in ((queue_file, fcntl.LOCK_EX), (cpu_file, cpu_mode)):
                    try:
                        fcntl.flock(file, mode | fcntl.LOCK_NB)
                    except BlockingIOError:
                        if not waited:
                            waiting(_holders(locks, cpu))
                        waited = True
                        fcntl.flock(file, mode)
            descriptor, name = tempfile.mkstemp(dir=locks, prefix=f"{cpu}.holder-")
            note = stack.enter_context(os.fdopen(descriptor, "wb"))
            # A process on another host, which does not see our lock, may have removed it already.
            stack.callback(Path(name).unlink, missing_ok=True)
            fcntl.flock(note, fcntl.LOCK_EX)
            os.write(note.fileno(), os.fsencode(f"process {os.getpid()} in {folder}"))
        yield


def _holders(locks: Path, cpu: int) -> str:
    """A note that nobody has locked is that of a process which was killed."""
    found = []
    for path in sorted(locks.glob(f"{cpu}.holder-*")):
        with contextlib.suppress(FileNotFoundError):
            text = os.fsdecode(path.read_bytes())
            if lock.holder(path):
                found.append(text)
            elif text:
                path.unlink()
    return " and ".join(filter(None, found))
