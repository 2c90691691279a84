"""Time that stands still while this process is suspended, so that no time-out runs out meanwhile."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_TICK_S = 0.25
_GAP_S = 1.5  # a longer time between two readings means that the process was not running


class _Clock:
    """SIGSTOP cannot be caught, so a thread reads the clock all the time, and a suspension shows as a gap."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._last: float | None = None
        self._suspended_s = 0.0

    def read(self) -> tuple[float, float]:
        with self._lock:
            moment = time.clock_gettime(time.CLOCK_BOOTTIME)  # this keeps running while the host sleeps
            last, self._last = self._last, moment
            if last is None:
                threading.Thread(target=self._tick, daemon=True).start()
            elif moment - last > _GAP_S:
                self._suspended_s += moment - last
            return moment - self._suspended_s, self._suspended_s

    def forget_thread(self) -> None:
        self._lock, self._last = threading.RLock(), None

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_S)
            self.read()


_CLOCK = _Clock()
os.register_at_fork(after_in_child=_CLOCK.forget_thread)


def now() -> float:
    """Returns the seconds since an arbitrary start."""
    return _CLOCK.read()[0]


def suspended_s() -> float:
    """Returns the total time for which this process has been stopped or its host has been asleep."""
    return _CLOCK.read()[1]


T = TypeVar("T")


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._end = now() + timeout_s

    @property
    def remaining_s(self) -> float:
        return max(0.0, self._end - now())

    @property
    def expired(self) -> bool:
        return self.remaining_s == 0

    def wait_for(self, poll: Callable[[], T], every_s: float = 0.05) -> T:
        """Calls `poll` until its result is true or the time is up, and returns its last result."""
        while not (result := poll()) and not self.expired:
            time.sleep(every_s)
        return result
