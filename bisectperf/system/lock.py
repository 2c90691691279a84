"""File locks: on a folder, and on the CPUs of the host."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bisectperf.system import known_folders, process
from bisectperf.system.clock import Deadline


@dataclass(frozen=True)
class Holder:
    pid: int = 0
    owner: str = ""
    host_boot: str = ""
    inode: int = 0  # of the lock file; in a copy of a running bisection's folder it differs

    @property
    def rebooted(self) -> bool:
        """If the host has gone down since, the files that it had not flushed may be damaged."""
        return self.host_boot != _boot_id()


class Busy(Exception):
    def __init__(self, holder: Holder) -> None:
        super().__init__(f"held by process {holder.pid}")
        self.holder = holder


@contextlib.contextmanager
def hold(path: Path, patience_s: float = 0.0) -> Iterator[Holder | None]:
    """Takes the lock or raises Busy. If the last holder died, this ends its processes and yields it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if not Deadline(patience_s).wait_for(lambda: _try_lock(descriptor, fcntl.LOCK_EX), every_s=0.02):
            raise Busy(_read(descriptor) or Holder())
        dead, inode = _read(descriptor), os.fstat(descriptor).st_ino
        if dead and dead.owner and dead.owner != process.OWNER and dead.inode in (0, inode):
            process.kill_owned_processes(dead.owner)
        ourselves = Holder(pid=os.getpid(), owner=process.OWNER, host_boot=_boot_id(), inode=inode)
        record = json.dumps(asdict(ourselves)).encode()
        os.pwrite(descriptor, record.ljust(256), 0)
        os.fsync(descriptor)
        try:
            yield dead
        finally:
            os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def shared(path: Path) -> Iterator[None]:
    """Takes a shared lock on a file or a folder, and waits while another process has an exclusive one."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Takes an exclusive lock on a file or a folder, or raises Busy."""
    with _opened(path) as descriptor:
        if not _try_lock(descriptor, fcntl.LOCK_EX):
            raise Busy(Holder())
        yield


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def holder(path: Path) -> Holder | None:
    """Returns who holds the lock right now, if anybody does."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        return None if _try_lock(descriptor, fcntl.LOCK_SH) else _read(descriptor) or Holder()
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(descriptor: int) -> Holder | None:
    data = os.pread(descriptor, 4096, 0)
    try:
        return Holder(**json.loads(data)) if data else None
    except (ValueError, TypeError):
        return Holder()


def _boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "unknown"


@contextlib.contextmanager
def take_cpus(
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
                    if not _try_lock(file.fileno(), mode):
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
            if holder(path):
                found.append(text)
            elif text:
                path.unlink()
    return " and ".join(filter(None, found))
