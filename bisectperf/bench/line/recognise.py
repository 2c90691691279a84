"""Tells which known tool a line runs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from bisectperf.bench.line import shell_syntax
from bisectperf.bench.line.pasted_line import Call, call_of
from bisectperf.bench.line.shell_syntax import Command
from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.base import Tool

KINDS = ("fio", "sysbench", "pgbench")  # these are kinds of benchmark too, with keys of their own
_PREPARE_THEMSELVES = ("fio", "pgbench")  # an earlier command of theirs lays out the files or the tables
_SHOWS_OUTPUT = re.compile(r"tee|e?grep|head|tail|cat|less|more|wait")
_SERVER = re.compile(r"netserver( .*)?|iperf3( .*)? (-[A-Za-z1]*s[A-Za-z1]*|--server)( .*)?", re.DOTALL)


@dataclass(frozen=True)
class ToolLine:
    before: list[Command]  # they run before each run, and are not timed
    call: Call
    tool: Tool | None  # None for one of KINDS


def tool_line(commands: list[Command]) -> ToolLine | None:
    """None unless the line ends with one run of a known tool, and at most shows or saves its output."""
    commands = list(commands)
    while commands[1:] and _only_shows_output(*commands[-2:]):
        commands.pop()
    runs = [one for one in commands if call_of(one).name == "sysbench" and "run" in one.words]
    if len(runs) == 1:  # its `prepare` and `cleanup` are added anyway, once in each boot
        commands = [one for one in commands if one is runs[0] or call_of(one).name != "sysbench"]
    *before, last = commands
    before = [command for command in before if not _is_server(command)]
    if last.keywords or not is_known(call := call_of(last)):
        return None
    if before and (before[-1].ending not in (";", "&&", "\n", "&") or _is_open(before)):
        return None
    if any(call_of(command).name == call.name and call.name not in _PREPARE_THEMSELVES for command in before):
        return None
    before[-1:] = [replace(one, ending="&" if one.ending == "&" else "|| exit") for one in before[-1:]]
    return ToolLine(before, call, _tool_of(call))


def is_known(call: Call) -> bool:
    tool = _tool_of(call)
    return tool.plan(call.arguments) is not None if tool else call.name in KINDS


def _tool_of(call: Call) -> Tool | None:
    return next((tool for tool in TOOLS if tool.program.fullmatch(call.name)), None)


def _only_shows_output(earlier: Command, last: Command) -> bool:
    name = call_of(last).name
    return bool(_SHOWS_OUTPUT.fullmatch(name)) and earlier.ending in (
        ("&",) if name == "wait" else ("|", "|&")
    )


def _is_server(command: Command) -> bool:
    call = call_of(command)
    return bool(_SERVER.fullmatch(" ".join([call.name, *call.arguments])))


def _is_open(commands: list[Command]) -> bool:
    """Whether the next command is within brackets."""
    text = shell_syntax.text_of([replace(one, words=[], redirections=[]) for one in commands])
    return text.count("(") > text.count(")")
