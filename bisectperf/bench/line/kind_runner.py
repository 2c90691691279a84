"""Runs a line of fio, sysbench or pgbench through the kind of benchmark that has that name."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bisectperf.bench import variables
from bisectperf.bench.base import Benchmark, BenchmarkContext, Metric, Reading
from bisectperf.bench.line import databases, timing
from bisectperf.bench.line.runner import Runner
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.metrics import select_metric
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result
from bisectperf.system.script_programs import Call
from bisectperf.system.shell import unquoted

_CPUS = "BISECTPERF_CPUS"


class KindRunner(Runner):
    def __init__(self, settings: LineSettings, context: BenchmarkContext, name: str, call: Call) -> None:
        """`call` names the program and its files as the machine has them."""
        self._settings, self._call, self._name = settings, call, name
        assigned = [*call.variables, *(word for word in call.wrappers if re.match(r"\w+=", word))]
        self._env = {key: value for key, _, value in (unquoted(word).partition("=") for word in assigned)}
        self._database = None
        if name != "fio" and context.is_virtual and not (context.has_own_programs or settings.setup):
            self._database = databases.for_line(name, call.arguments, settings.env | self._env)
        self._env |= self._database.env if self._database else {}
        self._cpus = self._path = ""  # of the machine, once that is known
        self._inner = inner = self._create(context)
        is_timed = settings.metric in (one.name for one in timing.METRICS)
        self.metric = select_metric(settings, name, timing.METRICS) if is_timed else inner.metric
        self.writes, self.expected_s = inner.writes, inner.expected_s
        self.requirements = (
            replace(inner.requirements, programs=()) if "/" in call.program else inner.requirements
        )
        if self._database:
            self.requirements |= Requirements(packages=(self._database.package,))
        else:
            self.beyond_default_image = inner.beyond_default_image

    def _create(self, context: BenchmarkContext) -> Benchmark:
        from bisectperf.bench import BENCHMARKS  # it imports this package

        settings, database = self._settings, self._database
        keys: dict[str, Any] = {key: getattr(settings, key) for key in BenchmarkSettings.config_keys()}
        keys |= {"kind": self._name, "window": settings.window, "env": settings.env | self._env}
        if settings.metric in (one.name for one in timing.METRICS):
            keys |= {"metric": "", "metric_command": ""}
        arguments = " ".join(database.arguments if database else self._call.arguments)
        if self._name == "fio":
            from bisectperf.bench.fio.benchmark import FioBenchmark
            from bisectperf.bench.fio.settings import FioSettings

            return FioBenchmark(FioSettings(**keys, job=settings.job), arguments)
        if self._name == "pgbench":
            keys["prepare"] = database.prepare if database and settings.prepare is None else settings.prepare
        kind = BENCHMARKS[self._name]
        return kind(
            kind.settings(**keys, args=re.sub(r"\$\(nproc\)|`nproc`", f"${{{_CPUS}}}", arguments)), context
        )

    def metrics(self) -> Sequence[Metric]:
        return self._inner.metrics()

    def check(self) -> None:
        self._inner.check()

    def fingerprint(self) -> dict[str, str]:
        return self._inner.fingerprint()

    def describe(self) -> str:
        return " ".join([*self._call.variables, *self._call.wrappers, self._inner.describe()])

    def shortened(self, length_s: int) -> KindRunner | None:
        if not (inner := self._inner.shortened(length_s)):
            return None
        short = copy.copy(self)
        short._inner = inner
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        folder = f"$(dirname {self._call.program}):" if "/" in self._call.program else ""
        self._cpus, self._path = machine.check(
            f'nproc; echo "{folder}$PATH"', "reading $PATH"
        ).text.splitlines()
        if self._database:
            script, timeout_s = f"set -e\n{self._database.start}", self._settings.setup_timeout
            machine.check(script, f"starting {self._database.package}", timeout_s=timeout_s)
        return self._inner.prepare(self._with_variables(machine))

    def variables(self) -> str:
        env = self._database.env if self._database else {}
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())

    def command(self, machine: Machine) -> str:
        machine = self._with_variables(machine)
        env = [f"{name}={shlex.quote(machine.env[name])}" for name in dict.fromkeys(["PATH", *self._env])]
        return " ".join([*env, *self._call.wrappers, "sh -c", shlex.quote(self._inner.command(machine))])

    def read(self, machine: Machine, result: Result) -> Reading:
        return self._inner.read(self._with_variables(machine), result)

    def cleanup(self, machine: Machine) -> str:
        script = self._inner.cleanup(self._with_variables(machine))
        return script and f"export PATH={shlex.quote(self._path)}; {script}"

    def _with_variables(self, machine: Machine) -> Machine:
        own = {**machine.env, _CPUS: self._cpus, "PATH": self._path}
        return replace(machine, env=variables.layered(self._env, own))
