"""Runs a pasted line of a benchmark that has keys of its own: fio, sysbench or pgbench."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bisectperf.bench import timing, variables
from bisectperf.bench.base import (
    Benchmark,
    BenchmarkContext,
    Reading,
    Surroundings,
    ToolLine,
    Wrapper,
    select_metric,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools.databases import Database
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result
from bisectperf.system.shell import unquoted

_CPUS = "BISECTPERF_CPUS"


class KindLine(Wrapper):
    """Turns the line into those keys, and gives the benchmark the line's variables, wrappers and program."""

    def __init__(
        self,
        settings: BenchmarkSettings,
        context: BenchmarkContext,
        line: ToolLine,
        *,
        database_for: Callable[[Sequence[str], Mapping[str, str]], Database | None] | None = None,
        create: Callable[[dict[str, Any], str], Benchmark] | None = None,
    ) -> None:
        """`create` gets the keys and the line's arguments. Without it, those become the key `args`."""
        super().__init__(settings, context)
        self._call = call = line.call
        assigned = [*call.variables, *(word for word in call.wrappers if re.match(r"\w+=", word))]
        self._env = {key: value for key, _, value in (unquoted(word).partition("=") for word in assigned)}
        self._database = None
        if database_for and context.is_virtual and not (context.has_own_programs or settings.setup):
            self._database = database_for(call.arguments, settings.env | self._env)
        self._env |= self._database.env if self._database else {}
        self._cpus = self._path = ""  # of the machine, once that is known
        is_timed = settings.metric in (one.name for one in timing.METRICS)
        self._inner = inner = self._create(line.tool, is_timed, create)
        self.metric = select_metric(settings, inner.name, timing.METRICS) if is_timed else inner.metric
        self.title, self.reported = inner.title, inner.metrics()
        self.writes, self.expected_s = inner.writes, inner.expected_s
        self.requirements = (
            replace(inner.requirements, programs=()) if "/" in call.program else inner.requirements
        )
        if self._database:
            self.requirements |= Requirements(packages=(self._database.package,))
        else:
            self.beyond_default_image = inner.beyond_default_image

    def _create(
        self, kind: type[Benchmark], is_timed: bool, create: Callable[[dict[str, Any], str], Benchmark] | None
    ) -> Benchmark:
        assert kind.settings
        settings, database = self._settings, self._database
        shared = (key for key in kind.settings.config_keys() if key in settings.config_keys())
        keys = {key: getattr(settings, key) for key in shared}
        keys |= {"kind": kind.name, "env": settings.env | self._env}
        if is_timed:
            keys |= {"metric": "", "metric_command": ""}
        if database and database.prepare and keys["prepare"] is None:
            keys["prepare"] = database.prepare
        arguments = " ".join(database.arguments if database else self._call.arguments)
        if create:
            return create(keys, arguments)
        keys["args"] = re.sub(r"\$\(nproc\)|`nproc`", f"${{{_CPUS}}}", arguments)
        return kind(kind.settings(**keys), self._context)

    def describe(self) -> str:
        return " ".join([*self._call.variables, *self._call.wrappers, self._inner.describe()])

    def prepare(self, machine: Machine) -> dict[str, str]:
        folder = f"$(dirname {self._call.program}):" if "/" in self._call.program else ""
        self._cpus, self._path = machine.check(
            f'nproc; echo "{folder}$PATH"', "reading $PATH"
        ).text.splitlines()
        if self._database:
            script, timeout_s = f"set -e\n{self._database.start}", self._settings.setup_timeout
            machine.check(script, f"starting {self._database.package}", timeout_s=timeout_s)
        return self._inner.prepare(self._with_variables(machine))

    def surroundings(self) -> Surroundings:
        env = self._database.env if self._database else {}
        return Surroundings("".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items()))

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
