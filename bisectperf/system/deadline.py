"""A time limit that several operations share. Time spent suspended does not count."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from bisectperf.system import awake_clock

T = TypeVar("T")


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._end = awake_clock.now() + timeout_s

    @property
    def remaining_s(self) -> float:
        return max(0.0, self._end - awake_clock.now())

    @property
    def expired(self) -> bool:
        return self.remaining_s == 0

    def wait_for(self, poll: Callable[[], T], every_s: float = 0.05) -> T:
        """Calls `poll` until its result is true or the time is up, and returns its last result."""
        import tenacity

        return tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda result: not result),
            stop=lambda _: self.expired,
            wait=tenacity.wait_fixed(every_s),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(poll)
