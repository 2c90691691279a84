"""Watches a guest's serial console: keeps it, learns the host key from it, and notices a panic."""

from __future__ import annotations

import itertools
import os
import re
import threading
from pathlib import Path
from typing import IO

from bisectperf.system.capture import Capture

CONSOLE_LIMIT_BYTES = 8 << 20
_HOST_KEY = re.compile(rb"bisectperf: host key ([A-Za-z0-9+/]{68}) end")
_PANIC = re.compile(rb"Kernel panic - not syncing|PANIC: early exception| -- System halted")
# The kernel survives every other line with BUG in it, such as a soft lockup's, and a program's own traps.
_CRASH_LINE = re.compile(
    r"Kernel panic|PANIC:|System halted|kernel BUG at |Unable to handle kernel"
    r"|BUG: (unable to handle|kernel NULL pointer|.*stack guard page)"
    r"|: [0-9a-f]{4,16} \[#\d+\]"  # the first line of any oops, such as "divide error: 0000 [#1]"
    r"|VFS: Cannot open root|bisectperf: init failed"
)
_CRASH_ADDRESS = re.compile(r"\bRIP: ")


class Console:
    def __init__(self, stream: IO[bytes], log: Path) -> None:
        self.log = log
        self.host_key = ""
        self.kernel_started = False
        self.panicked = False
        self.write_error: OSError | None = None
        self._capture = Capture(log, CONSOLE_LIMIT_BYTES)
        self._thread = threading.Thread(target=self._read, args=(os.dup(stream.fileno()),), daemon=True)
        self._thread.start()

    @property
    def dead(self) -> bool:
        """Whether nothing more can be expected of the guest."""
        return self.panicked or not self._thread.is_alive()

    def wait_for_end(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def text(self) -> str:
        return self._capture.value().decode(errors="replace")

    def crash_lines(self) -> str:
        lines = (re.sub(r"^\[ *[\d.]+\] ", "", line).strip()[:300] for line in self.text().splitlines())
        # Warnings and stall reports print an address too, but the kernel survives them.
        crash = itertools.dropwhile(lambda line: not _CRASH_LINE.search(line), lines)
        telling = (
            line
            for line in crash
            if (_CRASH_LINE.search(line) or _CRASH_ADDRESS.search(line)) and "---[ end" not in line
        )
        return "\n".join(list(dict.fromkeys(telling))[:5])

    def last_line(self) -> str:
        return self.text().strip().rpartition("\n")[2].strip()[:300]

    def _read(self, descriptor: int) -> None:
        window = b""
        try:
            with os.fdopen(descriptor, "rb", buffering=0) as stream:
                while data := stream.read(1 << 16):
                    self._capture.add(data)
                    window = window[-200:] + data
                    self.kernel_started = self.kernel_started or b"Linux version" in window
                    if not self.host_key and (found := _HOST_KEY.search(window)):
                        self.host_key = found[1].decode()
                    self.panicked = self.panicked or bool(_PANIC.search(window))
            self._capture.finish()
        except OSError as error:
            self.write_error = error
