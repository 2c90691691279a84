"""Runs bisectperf's real entry point in a child process.

The child is forked from a server that has done the imports, which saves a second on each call.
"""

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "git",
        "bisectperf.cli",
        "bisectperf.cli.progress",
        "bisectperf.session.bisect",
        "bisectperf.search",
    ]
)


class Printed(str):
    """A phrase is in it wherever its lines are wrapped, since that depends on the lengths of paths."""

    def __contains__(self, phrase):
        return super().__contains__(phrase) or phrase in " ".join(self.split())


@dataclass
class Ended:
    status: int
    out: str
    err: str


def _main(args, cwd, env, folder, hook):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    for number in (signal.SIGHUP, signal.SIGINT):  # nohup and `&` leave them ignored
        signal.signal(number, signal.SIG_DFL)
    if hook:
        hook()
    sys.argv = ["bisectperf", *args]
    importlib.import_module("bisectperf.cli").main()


class Running:
    def __init__(self, args, cwd, hook=None):
        """`hook` is called in the child, before the program."""
        self._folder = tempfile.TemporaryDirectory()
        arguments = ([str(arg) for arg in args], cwd, dict(os.environ), self._folder.name, hook)
        self.process = _CONTEXT.Process(target=_main, args=arguments)
        self.process.start()
        self.pid = self.process.pid

    def kill_when(self, condition, timeout_s=3600):
        wait_until(lambda: condition() or not self.process.is_alive(), timeout_s)
        self.process.kill()
        ended = self.wait()
        assert ended.status == -9, ended.err

    def wait(self, timeout_s=120):
        self.process.join(timeout_s)
        if self.process.is_alive():
            self.process.terminate()
            self.process.join()
        with self._folder as folder:
            out, err = (
                path.read_text() if path.exists() else ""
                for path in (Path(folder, "out"), Path(folder, "err"))
            )
        assert "Traceback" not in err and "internal error" not in err, err
        return Ended(self.process.exitcode, Printed(out), Printed(err))


def bisectperf(*args, cwd, hook=None, timeout_s=120):
    return Running(args, cwd, hook).wait(timeout_s)


def wait_until(condition, timeout_s=60):
    end = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def qemus(marker):
    """The QEMU processes whose command line or environment holds the marker."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            line = (entry / "cmdline").read_bytes()
            if line.startswith(b"qemu-system") and marker.encode() in line + (entry / "environ").read_bytes():
                found.append(int(entry.name))
    return found
