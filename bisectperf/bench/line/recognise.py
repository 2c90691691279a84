"""Tells which known tool a line runs."""

from __future__ import annotations

import re
from dataclasses import replace

from bisectperf.bench.base import Benchmark, ToolLine
from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.base import ToolBenchmark, ToolRun
from bisectperf.bench.tools.network import Server, namespace_of
from bisectperf.bench.tools.reports import Report
from bisectperf.system import script_programs, shell
from bisectperf.system.script_programs import Call, call_of
from bisectperf.system.shell import PIPES, Command

_PREPARE_THEMSELVES = ("fio", "pgbench")  # an earlier command of theirs lays out the files or the tables
_SHOWS_OUTPUT = re.compile(r"tee|e?grep|head|tail|cat|less|more|wait")
_REPEATS = re.compile(r" (?:-r ?|--repeat[= ])\S+| --table\b")  # of `perf stat`


def tool_line(text: str) -> ToolLine | None:
    """None unless the line ends with one run of a known tool, and at most shows or saves its output."""
    commands = without_display(text)
    runs = [one for one in commands if call_of(one).name == "sysbench" and "run" in one.argv]
    if len(runs) == 1:  # its `prepare` and `cleanup` are added anyway, once in each boot
        commands = [one for one in commands if one is runs[0] or call_of(one).name != "sysbench"]
    if not commands or commands[-1].is_negated or not (known := _run_by(commands[-1], text)):
        return None
    before, name = commands[:-1], known.call.name
    if before and issubclass(known.tool, Report):  # they may start its server, or talk to it
        return None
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


def tool_of(call: Call) -> type[Benchmark] | None:
    """The benchmark of which this command is one run."""
    return next((tool for tool in TOOLS if tool.takes(call)), None)


def plan_of(call: Call) -> ToolRun | None:
    tool = tool_of(call)
    return tool.plan(call.arguments) if tool and issubclass(tool, ToolBenchmark) else None


def server_of(call: Call) -> Server | None:
    return run.server if (run := plan_of(call)) else None


def is_tool(call: Call) -> bool:
    return bool(tool_of(call)) or is_report(call)


def is_report(call: Call) -> bool:
    """Whether it runs a tool that is known by what it prints."""
    line = " ".join([call.name, *call.arguments, ""])
    reports = (tool for tool in TOOLS if issubclass(tool, Report))
    return any(re.match(report.line_start, line) for report in reports)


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
        return ToolLine("", call, tool) if (tool := tool_of(call)) else None
    if not (inner := tool_line(script.value)) or (inner.before and (call.wrapping or call.variables)):
        return None
    env = (("env", *inner.call.variables),) if inner.call.variables else ()
    wrapping = [*call.wrapping, *env, *inner.call.wrapping]
    return replace(inner, call=replace(inner.call, variables=call.variables, wrapping=tuple(wrapping)))


def _text_of(command: Command, text: str) -> str:
    """With the operator after it. Only the tool is timed."""
    own = "! " * command.is_negated + text[command.start : command.end].removeprefix("time ")
    return own + {";": "; ", "\n": "\n"}.get(command.ending, f" {command.ending} ")


def _only_shows_output(earlier: Command, last: Command) -> bool:
    name = call_of(last).name
    return bool(_SHOWS_OUTPUT.fullmatch(name)) and earlier.ending in (("&",) if name == "wait" else PIPES)


def _is_server(command: Command) -> bool:
    call = call_of(command)
    line = " ".join([call.name, *call.arguments])
    return any(re.fullmatch(tool.server_line, line, re.DOTALL) for tool in TOOLS if tool.server_line)
