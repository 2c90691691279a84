"""What `--bench` must know of a tool: how to run its pasted line, and how to read its output."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bisectperf.bench.base import Metric

# Shell words that a tool may put into its arguments and into its server's command.
REPORT_FILE = '"$BISECTPERF_REPORT"'  # what a run writes to this file is added to its output
SERVER_ADDRESS = '"$BISECTPERF_SERVER"'
SERVER_PORT = '"$BISECTPERF_PORT"'

DEFAULT_S = 10  # the length of a run whose line would never end


@dataclass(frozen=True)
class Server:
    """What a network tool talks to. It is started before each run, and ended after it."""

    command: Sequence[str]  # shell words; it stays in the foreground, and listens on TCP
    host: str  # as the line names it
    port: str  # if the line names one
    default_port: str


@dataclass(frozen=True)
class ToolRun:
    """How one line is to be run."""

    arguments: Sequence[str]  # shell words, so `$(nproc)` and quotes are still in them
    metrics: Sequence[Metric]  # the one that decides by default comes first
    other_metrics: str = ""  # a regular expression for further names, of the same unit as the first metric
    newer_arguments: Sequence[str] = ()  # they go first, but only if the tool's usage names the first word
    kconfig: str = ""  # options to build in, separated by white space
    directories: tuple[str, ...] = ()  # absolute paths that it writes below
    expected_s: float | None = None
    length_flag: str = ""  # sets that length in seconds; of several, the last one holds
    server: Server | None = None
    leaves_files: bool = False  # so a second run in the same boot would meet a fuller disk


@dataclass(frozen=True)
class Tool:
    name: str
    program: re.Pattern[str]  # matches the whole file name of its programs
    # From the shell words after the program. It raises UsageError for a line that cannot give a figure, and
    # returns None for one that uses the program for something else, such as `perf stat`.
    plan: Callable[[Sequence[str]], ToolRun | None]
    sign: re.Pattern[str]  # is found in the output of this tool, and of no other
    parse: Callable[[str], dict[str, float]]  # from its output, of a run or a mail. It raises BadOutput.
    version_flag: str = ""  # with this it prints its version and does nothing else
    usage_flag: str = ""  # the same, for its usage
    # It gets the run's arguments and the usage of this host's copy, and raises HostsToolRefuses.
    check: Callable[[Sequence[str], str], None] | None = None
