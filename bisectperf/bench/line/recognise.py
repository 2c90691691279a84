"""Tells which known tool a line runs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.base import Tool
from bisectperf.system import script_programs, shell
from bisectperf.system.script_programs import Call, call_of
from bisectperf.system.shell import PIPES, Command

KINDS = ("fio", "sysbench", "pgbench")  # these are kinds of benchmark too, with keys of their own
_PREPARE_THEMSELVES = ("fio", "pgbench")  # an earlier command of theirs lays out the files or the tables
_SHOWS_OUTPUT = re.compile(r"tee|e?grep|head|tail|cat|less|more|wait")
_SERVER = re.compile(r"netserver( .*)?|iperf3( .*)? (-[A-Za-z1]*s[A-Za-z1]*|--server)( .*)?", re.DOTALL)
_REPEATS = re.compile(r" (?:-r ?|--repeat[= ])\S+| --table\b")  # of `perf stat`


@dataclass(frozen=True)
class ToolLine:
    before: str  # commands that run before each run, and are not timed
    call: Call
    tool: Tool | None  # None for one of KINDS
    has_server: bool = False  # `before` starts it, in another network namespace


def tool_line(text: str) -> ToolLine | None:
    """None unless the line ends with one run of a known tool, and at most shows or saves its output."""
    commands = without_display(text)
    runs = [one for one in commands if call_of(one).name == "sysbench" and "run" in one.argv]
    if len(runs) == 1:  # its `prepare` and `cleanup` are added anyway, once in each boot
        commands = [one for one in commands if one is runs[0] or call_of(one).name != "sysbench"]
    if not commands or commands[-1].is_negated or not (known := _run_by(commands[-1], text)):
        return None
    before, name = commands[:-1], known.call.name
    if before and before[-1].ending not in (";", "&&", "\n", "&"):
        return None
    servers = [command for command in before if _is_server(command)]
    has_server = any(namespace_of(call_of(one)) != namespace_of(known.call) for one in servers)
    others = [command for command in before if command not in servers]
    if name not in _PREPARE_THEMSELVES and any(call_of(one).name == name for one in shell.walk(others)):
        return None
    steps = "".join(_text_of(command, text) for command in (before if has_server else others))
    steps = re.sub(r" && \Z", " || exit\n", steps)
    return replace(
        known, before=(steps + known.before).rstrip("; \n"), has_server=has_server or known.has_server
    )


def without_display(text: str) -> list[Command]:
    """The outermost commands, but for those at the end that only show or save another's output."""
    commands = shell.parse(text)
    while commands[1:] and _only_shows_output(*commands[-2:]):
        commands.pop()
    return commands


def is_known(call: Call) -> bool:
    tool = _tool_of(call)
    return tool.plan(call.arguments) is not None if tool else call.name in KINDS


def namespace_of(call: Call) -> list[str]:
    """The words that enter the call's network namespace."""
    return [word for one in call.wrapping if "netns" in one[1:2] or one[0] == "nsenter" for word in one]


def _run_by(command: Command, text: str) -> ToolLine | None:
    call = call_of(command)
    if command.kind in ("subshell", "group") and command.inner:
        return tool_line(text[command.inner[0].start : command.inner[-1].end])
    # Each run is a sample of its own, so perf need not repeat it.
    wrapping = [
        tuple(_REPEATS.sub("", " ".join(one)).split(" ")) if "stat" in one[1:2] else one
        for one in call.wrapping
    ]
    call = replace(call, wrapping=tuple(wrapping))
    script = script_programs.inline_script(command)
    if not (script and script is command.words[-1] and script_programs.SHELL.fullmatch(call.name)):
        return ToolLine("", call, _tool_of(call)) if is_known(call) else None
    if not (inner := tool_line(script.value)) or (inner.before and (call.wrapping or call.variables)):
        return None
    env = (("env", *inner.call.variables),) if inner.call.variables else ()
    wrapping = [*call.wrapping, *env, *inner.call.wrapping]
    return replace(inner, call=replace(inner.call, variables=call.variables, wrapping=tuple(wrapping)))


def _text_of(command: Command, text: str) -> str:
    """With the operator after it. Only the tool is timed."""
    own = "! " * command.is_negated + text[command.start : command.end].removeprefix("time ")
    return own + {";": "; ", "\n": "\n"}.get(command.ending, f" {command.ending} ")


def _tool_of(call: Call) -> Tool | None:
    return next((tool for tool in TOOLS if tool.program.fullmatch(call.name)), None)


def _only_shows_output(earlier: Command, last: Command) -> bool:
    name = call_of(last).name
    return bool(_SHOWS_OUTPUT.fullmatch(name)) and earlier.ending in (("&",) if name == "wait" else PIPES)


def _is_server(command: Command) -> bool:
    call = call_of(command)
    return bool(_SERVER.fullmatch(" ".join([call.name, *call.arguments])))
