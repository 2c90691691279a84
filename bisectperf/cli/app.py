"""The entry point. It runs a command, and turns signals and errors into messages and exit codes."""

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
from bisectperf.cli.commands.bisecting import mark, resume, run, step
from bisectperf.cli.commands.measuring import compare, explain, narrow, shell, test_patch
from bisectperf.cli.commands.reading import log, parse, report, status
from bisectperf.cli.commands.setting_up import clean, demo, doctor, init
from bisectperf.cli.commands.watching import watch
from bisectperf.cli.context import STEP_ABORT, CommandContext, debug_option, say, state_option
from bisectperf.errors import BisectperfError, Interrupted
from bisectperf.journal.store import StateDeleted
from bisectperf.system import error_lines, files, known_folders, process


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


for _command in (
    run,
    resume,
    compare,
    watch,
    explain,
    narrow,
    test_patch,
    step,
    demo,
    init,
    doctor,
    shell,
    clean,
    status,
    mark,
    log,
    report,
    parse,
):
    cli.add_command(debug_option(_command))


def main(mask: Iterable[int]) -> None:
    """`mask` is the signal mask to go back to, once the handlers are in place."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    process.interrupt_on([signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])])
    context = CommandContext()
    exit_code = _run(context, mask)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again on its way out, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(exit_code)


def _run(context: CommandContext, mask: Iterable[int]) -> int:
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return int(cli.main(prog_name="bisectperf", standalone_mode=False, obj=context) or 0)
    except Interrupted as interruption:
        say(f"\nInterrupted. {_resume_advice(context)}".rstrip())
        return interruption.exit_code
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        context.is_step = next((word for word in sys.argv[1:] if word in cli.commands), "") == "step"
        exit_code = error.exit_code
    except Exception as error:
        if context.debug:
            say(traceback.format_exc())
        exit_code = _explain(error, context)
    # `git bisect run` would take any lower code for a verdict.
    return STEP_ABORT if context.is_step else exit_code


def _explain(error: Exception, context: CommandContext) -> int:
    exit_code, hint = 1, ""
    if isinstance(error, BisectperfError):
        message, hint, exit_code = str(error), error.hint, error.exit_code
    elif isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    else:
        message, hint = (
            f"internal error: {error!r}",
            "Please report it, with the traceback that --debug shows.",
        )
    if error_lines.DISK_FULL.search(message):
        message, hint = f"{message}{_full_disks(context)}", hint or "Free some space."
    advice = _resume_advice(context) if exit_code == 1 and not isinstance(error, StateDeleted) else ""
    say("\n".join(filter(None, (f"bisectperf: {message}", hint, advice))))
    return exit_code


def _full_disks(context: CommandContext) -> str:
    """Name the disks that are nearly full, since the error of a failed write does not."""
    folders = [context.state.folder, Path(os.environ.get("TMPDIR", "/tmp")), Path().absolute()]
    with contextlib.suppress(OSError):
        folders.append(known_folders.cache_folder(""))
    return "".join(
        f"; the disk of {folder} has {left}" for folder, left in files.nearly_full(folders).items()
    )


def _resume_advice(context: CommandContext) -> str:
    if not context.trail or context.is_step:
        return ""
    with contextlib.suppress(BisectperfError, OSError):
        kept = context.state.read()
        if kept.start.id == context.trail.start.id and len(kept.samples) >= len(context.trail.samples):
            return f"Nothing is lost. To go on: {context.go_on or f'bisectperf resume{context.state.flag}'}"
    return f"The journal in {context.state.folder} is gone or damaged, so this cannot be resumed."
