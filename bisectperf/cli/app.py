"""The entry point: signals in, exit codes out."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import signal
import sys
import traceback

import click

from bisectperf import __version__
from bisectperf.cli import parsing, preparing, reading, running
from bisectperf.cli.common import STEP_ABORT, Session, debug_option, say, state_option
from bisectperf.errors import BisectperfError, Interrupted
from bisectperf.system import signals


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


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    signals.interrupt_on([signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])])
    session = Session()
    status = _run(session)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again on its way out, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def _run(session: Session) -> int:
    try:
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
        hint = "Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    else:
        message, hint = (
            f"internal error: {error!r}",
            "Please report it, with the traceback that --debug shows.",
        )
    say("\n".join(filter(None, (f"bisectperf: {message}", hint, _way_on(session) if status == 1 else ""))))
    return status


def _way_on(session: Session) -> str:
    if not session.trail or session.stepping:
        return ""
    return f"Nothing is lost. To go on: bisectperf resume{session.state.flag}"
