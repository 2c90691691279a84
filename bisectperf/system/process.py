"""Runs programs on this host with a time limit and bounded output, and ends all that they leave behind."""

from __future__ import annotations

import contextlib
import os
import selectors
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.errors import HostError, Interrupted
from bisectperf.system.clock import Deadline

OUTPUT_LIMIT_BYTES = 16 << 20
TAIL_BYTES = 256 << 10


class Capture:
    """Keeps the start and the end of a stream, and copies them to a log file as they come."""

    def __init__(self, log: Path | None = None, limit_bytes: int = OUTPUT_LIMIT_BYTES) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._limit = limit_bytes
        self._log = log

    def add(self, data: bytes) -> None:
        room = self._limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - TAIL_BYTES)
        del self._tail[:excess]
        self._dropped += excess
        self._write(data[:room])

    def finish(self) -> bytes:
        self._write(self._end())
        self._log = None
        return self.value()

    def value(self) -> bytes:
        return bytes(self._head) + self._end()

    def _end(self) -> bytes:
        gap = b"\n[%d bytes left out]\n" % self._dropped if self._dropped else b""
        return gap + self._tail

    def _write(self, data: bytes) -> None:
        if self._log and data:
            with self._log.open("ab") as file:
                file.write(data)


@dataclass(frozen=True)
class Result:
    """Says how a command ended. A negative status is the number of the signal that killed it."""

    status: int
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def all_text(self) -> str:
        return b"\n".join(part for part in (self.stdout, self.stderr) if part).decode(errors="replace")


Argv = Sequence[str | Path]

# Every child and its descendants have this variable in their environment. A process that finds our lock
# abandoned can then end exactly what we started. A stored pid would not do, because pids are reused.
OWNER_VARIABLE = "BISECTPERF_OWNER"
OWNER = uuid.uuid4().hex

# git sets these for hooks and `git bisect run`. They would point our commands at the user's repository.
GIT_LOCATION_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
)
_GRACE_S = 3.0
_OPEN_BLOCKS: list[object] = []


def _become_new_owner() -> None:
    global OWNER
    OWNER = uuid.uuid4().hex
    _OPEN_BLOCKS.clear()


os.register_at_fork(after_in_child=_become_new_owner)


def search_path() -> str:
    """Returns $PATH with the sbin folders, where Debian keeps mkfs.ext4, depmod and dropbear."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def clean_environment() -> dict[str, str]:
    """Our own tools get this environment, so that a stray KCFLAGS or MAKEFLAGS cannot change a build."""
    kept = {name: os.environ[name] for name in ("HOME", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "PATH": search_path(), "LC_ALL": "C"}


def user_environment() -> dict[str, str]:
    """The user's own commands get this environment."""
    return {name: value for name, value in os.environ.items() if name not in GIT_LOCATION_VARIABLES}


@contextlib.contextmanager
def spawn(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | Path = b"",
    stdio_socket: int | None = None,
    merge_stderr: bool = False,
    pass_fds: Sequence[int] = (),
    grace_s: float = _GRACE_S,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program in a process group of its own. The group does not outlive the block.

    `stdio_socket` is the descriptor of a socket that serves as both its input and its output.
    """
    with contextlib.ExitStack() as stack:
        source = subprocess.DEVNULL if stdio_socket is None else stdio_socket
        if isinstance(stdin, Path):
            source = stack.enter_context(stdin.open("rb")).fileno()
        elif stdin:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(stdin)
            file.seek(0)
            source = file.fileno()
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**(clean_environment() if env is None else env), OWNER_VARIABLE: OWNER},
                stdin=source,
                stdout=subprocess.PIPE if stdio_socket is None else stdio_socket,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                start_new_session=True,
                pass_fds=pass_fds,
            )
        except OSError as error:
            raise HostError(f"cannot start {argv[0]}: {error.strerror}: {error.filename}") from error
        with child:
            try:
                yield child
            finally:
                stop(child, grace_s)


def run(
    argv: Argv,
    *,
    timeout_s: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | Path = b"",
    log: Path | None = None,
    watch: Callable[[bytes], None] | None = None,
    pass_fds: Sequence[int] = (),
) -> Result:
    """Runs a program to its end. With a log, the command and both of its streams are appended there."""
    if log:
        with log.open("a", errors="replace") as file:
            file.write(f"$ {shlex.join(map(str, argv))}\n")
    deadline, out, err = Deadline(timeout_s), Capture(log), Capture()
    with (
        spawn(argv, cwd=cwd, env=env, stdin=stdin, merge_stderr=bool(log), pass_fds=pass_fds) as child,
        selectors.DefaultSelector() as selector,
    ):
        for stream, capture in ((child.stdout, out), (child.stderr, err)):
            if stream:
                selector.register(stream, selectors.EVENT_READ, capture)
        # A background process may hold the pipes open for ever, so the end of the output is not awaited.
        drain: Deadline | None = None
        while selector.get_map() and not (drain or deadline).expired:
            if drain is None and child.poll() is not None:
                drain = Deadline(1.0)
            ready = selector.select(0.0 if drain else 0.1)
            if drain and not ready:
                break
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 20):
                    key.data.add(data)
                    if watch:
                        watch(data)
                else:
                    selector.unregister(key.fileobj)
        while child.poll() is None and not deadline.expired:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(deadline.remaining_s)
        timed_out = child.returncode is None
    return Result(child.returncode, out.finish(), err.finish(), timed_out=timed_out)


def output(
    argv: Argv, *, timeout_s: float = 60, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> str:
    """Returns what a tool of the host prints, and raises HostError if it fails."""
    result = run(argv, timeout_s=timeout_s, env=env, pass_fds=pass_fds)
    if not result.ok:
        cause = "timed out" if result.timed_out else result.all_text.strip()[-500:]
        raise HostError(f"{shlex.join(map(str, argv))} failed: {cause}")
    return result.text


def interact(argv: Argv) -> int:
    """Runs a program on the user's terminal, where Ctrl-C goes to that program alone."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(argv, env={**user_environment(), OWNER_VARIABLE: OWNER}, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, before)


def stop(child: subprocess.Popen[bytes], grace_s: float = _GRACE_S) -> None:
    """Ends a child's process group. SIGTERM comes first, so that make and git remove half-written files."""
    if child.returncode is not None and Path(f"/proc/{child.pid}").exists():
        return  # it ended long ago, and its pid now belongs to another process
    try:
        if child.poll() is None:
            _signal_group(child.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(grace_s)
    finally:
        _signal_group(child.pid, signal.SIGKILL)
        child.wait()


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_owned_processes(owner: str, variable: str = OWNER_VARIABLE) -> int:
    """Kills every process that has this value of the variable, and returns how many there were."""
    import psutil

    killed: set[int] = set()

    def none_is_left() -> bool:
        found = set()
        for pid in set(psutil.pids()) - {os.getpid()}:
            with contextlib.suppress(psutil.Error, OSError):
                if (other := psutil.Process(pid)).environ().get(variable) == owner:
                    found.add(pid)
                    other.kill()
        killed.update(found)
        return not found

    Deadline(10).wait_for(none_is_left)
    return len(killed)


@contextlib.contextmanager
def killing_owned_processes() -> Iterator[None]:
    """Kills all that this process has started when the last such block ends. Each thread may have one."""
    _OPEN_BLOCKS.append(block := object())
    try:
        yield
    finally:
        _OPEN_BLOCKS.remove(block)
        if not _OPEN_BLOCKS:
            kill_owned_processes(OWNER)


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
