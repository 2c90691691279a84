"""Runs a line of one of the tools in `bench/tools`."""

from __future__ import annotations

import copy
import re
from dataclasses import replace

from bisectperf.bench.base import BenchmarkContext, Metric, Reading
from bisectperf.bench.line import timing
from bisectperf.bench.line.network_server import NetworkServer
from bisectperf.bench.line.runner import Runner
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.metrics import select_metric
from bisectperf.bench.tools.base import REPORT_FILE, Tool
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system import host, process
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine
from bisectperf.system.process import Result
from bisectperf.system.script_programs import Call


class ToolRunner(Runner):
    def __init__(self, settings: LineSettings, context: BenchmarkContext, tool: Tool, call: Call) -> None:
        """`call` names the program and its files as the machine has them."""
        self._tool, self._call, self._context = tool, call, context
        run = tool.plan(call.arguments)
        assert run is not None
        self._run, self._is_new_enough = run, True
        self._metrics = list(run.metrics)
        if run.other_metrics and re.fullmatch(run.other_metrics, settings.metric):
            self._metrics.append(replace(run.metrics[0], name=settings.metric))
        self.metric = select_metric(settings, tool.name, [*self._metrics, *timing.METRICS])
        self.expected_s = run.expected_s
        self.requirements = Requirements(enabled(run.kconfig), directories=run.directories)
        self._server = run.server and NetworkServer(run.server, call, settings, context)
        if self._server:
            self.requirements |= self._server.requirements

    def metrics(self) -> list[Metric]:
        return self._metrics

    def check(self) -> None:
        tool, context = self._tool, self._context
        is_hosts_copy = context.has_hosts_programs and "/" not in self._call.program
        if tool.check and tool.usage_flag and is_hosts_copy and (path := host.find_program(self._call.name)):
            usage = process.run([path, tool.usage_flag], timeout_s=STEP_TIMEOUT_S).all_text
            tool.check(self._run.arguments, usage)

    def describe(self) -> str:
        newer = self._run.newer_arguments if self._is_new_enough else ()
        call = replace(self._call, arguments=(*newer, *self._run.arguments))
        return " ".join(["LC_ALL=C", *call.words])

    def shortened(self, length_s: int) -> ToolRunner | None:
        if not (self._run.length_flag and self.expected_s):
            return None
        short, words = copy.copy(self), [*self._run.arguments]
        end = words.index("--") if "--" in words else len(words)
        words[end:end] = [self._run.length_flag, str(length_s)]
        short._run = replace(self._run, arguments=words)
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        tool, newer = self._tool, self._run.newer_arguments

        def ask(flag: str) -> str:
            script = " ".join([*self._call.variables, self._call.program, flag, "< /dev/null"])
            return machine.run(script, timeout_s=STEP_TIMEOUT_S).all_text.strip() if flag else ""

        self._is_new_enough = bool(newer) and newer[0].partition("=")[0] in ask(tool.usage_flag)
        version = ask(tool.version_flag).partition("\n")[0]
        return {tool.name: version} if version else {}

    def before(self) -> str:
        report = f'export BISECTPERF_REPORT="${{BISECTPERF_FILES%/*}}/report"; rm -f {REPORT_FILE}'
        return f"{report}\n{self._server.script()}" if self._server else report

    def after(self) -> str:
        return f"[ ! -f {REPORT_FILE} ] || cat {REPORT_FILE}"

    def read(self, machine: Machine, result: Result) -> Reading:
        return Reading(self._tool.parse(result.all_text))
