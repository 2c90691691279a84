"""Runs a line as it is. The result that it prints decides, or else its time."""

from __future__ import annotations

import re
from dataclasses import replace

from bisectperf.bench import background_jobs, failures, quantities, timing
from bisectperf.bench.base import (
    UNNAMED,
    BadOutput,
    Benchmark,
    BenchmarkContext,
    Metric,
    Reading,
    Surroundings,
    ToolLine,
    select_metric,
)
from bisectperf.bench.find_value import read_value
from bisectperf.bench.line import printed_results, recognise
from bisectperf.bench.line.own_programs import OwnPrograms
from bisectperf.bench.line.printed_results import Printed
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.tools.network import NetworkServer
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import PrintedResult
from bisectperf.system import script_programs, shell
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result
from bisectperf.system.script_programs import call_of
from bisectperf.system.shell import PIPES

# Whether `timeout` was there to end the program, or has cut it short, shows only in what it has printed.
_AFTER_TIMEOUT = f" || {{ status=$?; [ $status = 124 ] || exit $status; echo {failures.TIMED_OUT} >&2; }}"


class PlainLine(Benchmark):
    is_long = False
    _settings: LineSettings

    def __init__(self, settings: LineSettings, context: BenchmarkContext, own: OwnPrograms) -> None:
        super().__init__(settings, context)
        self.title = settings.text
        self._calls = [*map(call_of, script_programs.commands(settings.text))]
        text = settings.text if settings.pattern else _with_report_shown(settings.text)
        waiting = failures.waiting_for_jobs(text, own.shell_scripts())
        self._text, self._waits = own.rewritten(text), waiting != text
        self._script = own.with_scripts_inline(timing.with_marks(own.rewritten(waiting)))
        self.has_jobs = bool(background_jobs.jobs_in(settings.text, *own.shell_scripts().values()))
        self._server = self._server_for_clients()
        self.requirements = self._server.requirements if self._server else Requirements()
        self._name = settings.metric or UNNAMED
        if settings.metric_command or self._name in (one.name for one in timing.METRICS):
            self.metric, self._name = select_metric(settings, "the line", timing.METRICS), ""
        else:
            may_be_timed = not (settings.metric or settings.pattern)
            self.metric = Metric(self._name, settings.better or "higher", may_be_timed=may_be_timed)

    def _server_for_clients(self) -> NetworkServer | None:
        """The server of the first wrk or the like, unless the user starts it. All must name a safe host."""
        settings, servers = self._settings, []
        for call in self._calls:
            tool = recognise.tool_of(call) if recognise.is_report(call) else None
            if tool and (server := recognise.server_of(call)):
                line = ToolLine(
                    settings.text, call, tool, own_server=settings.own_server, on_host=settings.on_host
                )
                servers.append(NetworkServer(server, line, settings, self._context))
                if servers[-1].is_peer:
                    raise UsageError(
                        f"a guest cannot reach {server.host}, which the line names",
                        f"Name localhost. If {call.name} is all of the line, and there is no --pattern, its "
                        "server runs on a peer across the guest's NIC.",
                    )
        return next((server for server in servers if not server.is_users), None)

    def surroundings(self) -> Surroundings:
        return self._server.surroundings() if self._server else Surroundings()

    def check(self) -> None:
        """The time of a tool that runs for a set time is the same on every kernel."""
        outermost = shell.parse(self._settings.text)
        calls = map(call_of, shell.walk(outermost))
        known = [call for call in calls if recognise.tool_of(call) and not recognise.is_report(call)]
        makes_number = outermost[1:] and outermost[-2].ending in PIPES
        makes_number = makes_number or any(one.kind == "substitution" for one in outermost[-1].inner)
        if known and self.metric.may_be_timed and not (makes_number or self._settings.on_host):
            raise _not_read(known[0].name, "among other commands, so its output would not be read")

    def fingerprint(self) -> dict[str, str]:
        return {"the end of a run": "the end of its background jobs"} if self._waits else {}

    def describe(self) -> str:
        return self._text

    def command(self, machine: Machine) -> str:
        script = failures.checked(self._script, machine.files)
        has_timeout = any("timeout" in call.wrapper_names for call in self._calls)
        return f"(\n{script}\n){_AFTER_TIMEOUT}" if has_timeout else script

    def read(self, machine: Machine, result: Result) -> Reading:
        has_timed_out = failures.TIMED_OUT.encode() in result.stderr
        result = replace(result, stderr=result.stderr.replace(f"{failures.TIMED_OUT}\n".encode(), b""))
        whole, timed_part = timing.without_marks(result)
        printed = printed_results.read(timed_part, self.has_jobs)  # a tool's errors count with a pattern too
        reading = self._last_number(whole)
        if self._settings.pattern:
            return reading
        reading = self._with_printed(reading, printed, timed_part)
        is_timed = self.metric in timing.METRICS or (self.metric.may_be_timed and not reading.results)
        if has_timed_out and is_timed and self.metric.name not in ("time.user", "time.sys"):
            raise BadOutput("timeout has ended it, so its time says nothing, and it has printed no result")
        tool = printed.unread_tool or next((call.name for call in self._calls if recognise.is_tool(call)), "")
        if tool and is_timed and self.metric.may_be_timed:
            raise _not_read(tool, "and its result is not in the output")
        return reading

    def _last_number(self, result: Result) -> Reading:
        try:
            number, unit = read_value(result, self._settings.pattern)
        except BadOutput:
            if self._name and self._settings.pattern:
                raise
            return Reading({})
        except UsageError:
            if self._name:
                raise
            return Reading({})  # the number would decide nothing
        if not self._name:
            return Reading({"command" if self.metric.from_command else UNNAMED: number})
        return Reading({self._name: number}, printed_unit=unit)

    def _with_printed(self, last: Reading, printed: Printed, result: Result) -> Reading:
        name = self._name
        if name in printed.metrics and not self.metric.may_be_timed:
            own = tuple(one for one in printed.results if one.name == name)
            others = (one for one in printed.results if own and one.name != name)
            return Reading(printed.metrics, results=(*own, *others))
        metrics = printed.metrics | last.metrics
        if not self.metric.may_be_timed:
            if name and name not in metrics:
                found = f"; it has {', '.join(metrics)}" if metrics else ""
                raise BadOutput(f"its output has no {name}, and its last line is not a number{found}")
            return Reading(metrics)
        results = [*printed.results]
        if name in last.metrics and result.stdout.strip():
            # Beside a labelled result, 0 or 1000000 is more likely a status or a count of loops.
            is_round = re.fullmatch(r"0|[1-9]0{3,}", f"{last.metrics[name]:.15g}")
            results.insert(len(results) if is_round else 0, _of_last_line(result))
        return Reading(metrics, results=tuple(results))


def _of_last_line(result: Result) -> PrintedResult:
    line = result.text.strip().splitlines()[-1]
    if any(one.parts[0].unit.kind == "time" for one in quantities.find(line)):
        return PrintedResult(UNNAMED, "lower")
    return PrintedResult(UNNAMED, "higher" if re.search(r"/s(ec)?\b", line) else None)


def _with_report_shown(text: str) -> str:
    """Leaves out the file or the pipe that would take the result of a tool at the end of the line."""
    last = recognise.without_display(text)[-1]
    if not (last.words and recognise.is_tool(call := call_of(last))) or last.ending == "&":
        return text
    inputs = [str(one) for one in last.redirections if ">" not in one.operator]
    return text[: last.start] + " ".join([*["time"] * call.is_timed, *call.words, *inputs])


def _not_read(tool: str, why: str) -> UsageError:
    return UsageError(
        f"the line runs {tool} {why}",
        f"End the line with one run of {tool}, and put what follows into `benchmark.teardown`. "
        "To measure the whole line, give --pattern or --metric time.elapsed.",
    )
