"""The entry point: signals in, exit codes out."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

import click

from bisectperf import __version__
from bisectperf.cli import parsing, preparing, reading, running
from bisectperf.cli.common import STEP_ABORT, Session, debug_option, say, state_option
from bisectperf.errors import BisectperfError, Interrupted
from bisectperf.journal.store import StateDeleted
from bisectperf.system import error_lines, files, signals


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bisectperf")
@state_option
@debug_option
def cli() -> None:
    """Find the commit that changed a Linux kernel's performance.

    \b
    Example:
      bisectperf run --good v6.1 --bad v6.2 --fio job.fio
    """


for _command in (*running.COMMANDS, *preparing.COMMANDS, *reading.COMMANDS, *parsing.COMMANDS):
    cli.add_command(_command)


def main(mask: Iterable[int]) -> None:
    """`mask` is the signal mask to go back to, once the handlers are in place."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    signals.interrupt_on([signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])])
    session = Session()
    status = _run(session, mask)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again on its way out, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def _run(session: Session, mask: Iterable[int]) -> int:
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return int(cli.main(prog_name="bisectperf", standalone_mode=False, obj=session) or 0)
    except Interrupted as interruption:
        say(f"\nInterrupted. {_way_on(session)}".rstrip())
        return interruption.exit_code
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        session.stepping = next((word for word in sys.argv[1:] if word in cli.commands), "") == "step"
        status = error.exit_code
    except Exception as error:
        if session.debug:
            say(traceback.format_exc())
        status = _explain(error, session)
    # To `git bisect run`, every lower code is a verdict.
    return STEP_ABORT if session.stepping else status


def _explain(error: Exception, session: Session) -> int:
    status, hint = 1, ""
    if isinstance(error, BisectperfError):
        message, hint, status = str(error), error.hint, error.exit_code
    elif isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    else:
        message, hint = (
            f"internal error: {error!r}",
            "Please report it, with the traceback that --debug shows.",
        )
    if error_lines.DISK_FULL.search(message):
        message, hint = f"{message}{_full_disks(session)}", hint or "Free some space."
    way_on = _way_on(session) if status == 1 and not isinstance(error, StateDeleted) else ""
    say("\n".join(filter(None, (f"bisectperf: {message}", hint, way_on))))
    return status


def _full_disks(session: Session) -> str:
    """A failed write does not say where it went."""
    folders = [session.state.folder, Path(os.environ.get("TMPDIR", "/tmp")), Path().absolute()]
    with contextlib.suppress(OSError):
        folders.append(files.cache_folder(""))
    return "".join(
        f"; the disk of {folder} has {left}" for folder, left in files.nearly_full(folders).items()
    )


def _way_on(session: Session) -> str:
    if not session.trail or session.stepping:
        return ""
    with contextlib.suppress(BisectperfError, OSError):
        kept = session.state.read()
        if kept.start.id == session.trail.start.id and len(kept.samples) >= len(session.trail.samples):
            return f"Nothing is lost. To go on: bisectperf resume{session.state.flag}"
    return f"The journal in {session.state.folder} is gone or damaged, so this cannot be resumed."
