"""An exclusive lock that tells its next holder whether the last one died holding it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bisectperf.system import process
from bisectperf.system.deadline import Deadline


@dataclass(frozen=True)
class Holder:
    pid: int = 0
    owner: str = ""
    host_boot: str = ""
    inode: int = 0  # of the lock; a copy of a running bisection's folder has another

    @property
    def rebooted(self) -> bool:
        """Whether the host went down since, so that files it had not flushed may be damaged."""
        return self.host_boot != _host_boot()


class Busy(Exception):
    def __init__(self, holder: Holder) -> None:
        super().__init__(f"held by process {holder.pid}")
        self.holder = holder


@contextlib.contextmanager
def hold(path: Path, patience_s: float = 0.0) -> Iterator[Holder | None]:
    """Take the lock or raise Busy. Yields the holder that died, if any, after ending its processes."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if not Deadline(patience_s).wait_for(lambda: _try_lock(descriptor, fcntl.LOCK_EX), every_s=0.02):
            raise Busy(_read(descriptor) or Holder())
        dead, inode = _read(descriptor), os.fstat(descriptor).st_ino
        if dead and dead.owner and dead.owner != process.OWNER and dead.inode in (0, inode):
            process.end_leftovers(dead.owner)
        record = json.dumps(asdict(Holder(os.getpid(), process.OWNER, _host_boot(), inode))).encode()
        os.pwrite(descriptor, record.ljust(256), 0)
        os.fsync(descriptor)
        try:
            yield dead
        finally:
            os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def share(path: Path) -> Iterator[None]:
    """Keep a file or a folder from being seized. Waits for one who has it."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def seize(path: Path) -> Iterator[None]:
    """Have a file or a folder alone, or raise Busy."""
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
    """Who holds the lock right now."""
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


def _host_boot() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "unknown"
