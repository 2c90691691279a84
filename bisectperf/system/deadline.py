"""One point in time that a chain of operations shares. Time spent suspended does not count."""

from __future__ import annotations

from bisectperf.system import clock


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._end = clock.now() + timeout_s

    @property
    def remaining_s(self) -> float:
        return max(0.0, self._end - clock.now())

    @property
    def expired(self) -> bool:
        return self.remaining_s == 0
