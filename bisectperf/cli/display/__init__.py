"""Shows progress on standard error: a live screen on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live

from bisectperf.cli.context import CommandContext
from bisectperf.cli.display.live_screen import LiveScreen
from bisectperf.cli.display.log_lines import LogLines
from bisectperf.session.listener import Listener


@contextlib.contextmanager
def display(context: CommandContext) -> Iterator[Listener]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        with LogLines(context).reminding() as lines:
            yield lines
        return
    screen = LiveScreen(context, console)
    live = Live(console=console, get_renderable=screen.draw, refresh_per_second=1, redirect_stdout=False)
    live.start()
    try:
        yield screen
    finally:
        screen.finish()
        with contextlib.suppress(OSError):  # the terminal may be gone
            live.stop()
