"""Watches a virtual machine's console, logs in, and explains why that fails."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from bisectperf.errors import CommitError
from bisectperf.model import Stage
from bisectperf.system.clock import Deadline
from bisectperf.system.process import Capture
from bisectperf.system.ssh import fabric_client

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


_OUT_OF_MEMORY = "The guest ran out of memory and killed a process. It may need more guest.memory."
PRINTED_NOTHING = "it printed nothing"


def kernel_cmdline(console: str, root: str, address: str, key: str) -> str:
    """The command line that init.sh expects. `key` is the public key that may log in."""
    return (
        f"console={console} root={root} rootfstype=ext4 rw init=/init panic=-1 oops=panic "
        f"bisectperf.ip={address} bisectperf.key={key}"
    )


def log_in(
    console: Console,
    login: Callable[[str], fabric_client.Login],
    deadline: Deadline,
    start_timeout_s: float | None = None,
) -> fabric_client.SshRunner:
    """Waits for the host key on the console, passes it to `login`, and connects."""
    start_deadline = Deadline(start_timeout_s or deadline.timeout_s)
    deadline.wait_for(
        lambda: console.host_key or console.dead or (start_deadline.expired and not console.kernel_started)
    )
    if not console.host_key:
        last = console.last_line()
        raise fabric_client.ConnectionLost(
            f"it did not come up within {deadline.timeout_s:.0f} s; its last line: {last}"
            if last
            else PRINTED_NOTHING
        )
    runner = fabric_client.SshRunner(login(console.host_key), lambda: console.dead)
    runner.connect(deadline)
    return runner


@contextlib.contextmanager
def explaining_failures(
    stage: Stage, console: Console, check_host: Callable[[], None], known_cause: str = ""
) -> Iterator[None]:
    """Replaces a failure by its deeper cause. `check_host` raises if the hypervisor's side is at fault.

    `known_cause` is a reason, known beforehand, why the kernel may die without printing anything.
    """
    try:
        yield
    except (fabric_client.ConnectionLost, CommitError) as error:
        console.wait_for_end(2.0 if console.dead else 0.3)
        if console.write_error:
            raise console.write_error from error
        check_host()
        if console.dead:
            cause = console.crash_lines() or _explain_reset(console, known_cause)
            raise CommitError(stage, cause, console.log) from error
        advice = f"\n{_OUT_OF_MEMORY}" if "Out of memory: Kill" in console.text() else ""
        if isinstance(error, CommitError):
            raise CommitError(error.stage, f"{error}{advice}", error.log or console.log) from error
        raise CommitError(stage, f"the guest does not answer: {error}{advice}", console.log) from error


def _explain_reset(console: Console, known_cause: str) -> str:
    last = console.last_line()
    if last and not known_cause:
        return f"the guest reset itself after: {last}"
    cause = known_cause or (
        "it crashed before it had a console. The usual causes are too little guest.memory, a config for "
        "another kind of machine, and a toolchain that is too new. With CONFIG_EARLY_PRINTK, "
        "earlyprintk=serial in guest.cmdline shows more"
    )
    return f"the guest reset itself before its kernel had started: {cause}"
