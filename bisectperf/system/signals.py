"""Turns the signals that ask for a process's end into one exception, so that all clean-up runs."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Sequence

from bisectperf.errors import Interrupted


def interrupt_on(numbers: Sequence[int]) -> None:
    def interrupt(number: int, _frame: object) -> None:
        for other in numbers:
            signal.signal(other, lambda *_: None)  # a second Ctrl-C must not break the clean-up
        raise Interrupted(number)

    def unraisable(event: sys.UnraisableHookArgs) -> None:
        """Python drops an exception that is raised in a finalizer, so the signal is sent again."""
        if not isinstance(event.exc_value, Interrupted):
            sys.__unraisablehook__(event)
            return
        number = event.exc_value.signal_number
        signal.signal(number, interrupt)
        threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

    for number in numbers:
        signal.signal(number, interrupt)
    sys.unraisablehook = unraisable
