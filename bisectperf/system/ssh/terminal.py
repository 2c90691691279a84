"""Controls the user's terminal while a shell in a guest uses it."""

from __future__ import annotations

import contextlib
import os
import shutil
import termios
import tty
from collections.abc import Iterator


def size() -> tuple[int, int]:
    columns, lines = shutil.get_terminal_size()
    return columns, lines


@contextlib.contextmanager
def raw() -> Iterator[None]:
    """Passes every key on as it is, including Ctrl-C."""
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
