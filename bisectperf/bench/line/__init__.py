"""`--bench`: chooses the benchmark for a pasted line, gets its programs into the guest, and times it."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace

from bisectperf.bench import background_jobs, failures, timing, uploads
from bisectperf.bench.base import BenchmarkContext, HostsToolRefuses, Reading, Surroundings, Wrapper
from bisectperf.bench.line import named_files, needs, on_host
from bisectperf.bench.line.own_programs import FOLDER, OwnPrograms
from bisectperf.bench.line.plain import PlainLine
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.tools import network
from bisectperf.bench.tools.kind_line import KindLine
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.system import hashing, host, script_programs, shell
from bisectperf.system.arch import of_this_host
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result
from bisectperf.system.script_programs import Call, call_of


class LineBenchmark(Wrapper):
    name = "line"
    settings = LineSettings
    _settings: LineSettings

    def __init__(self, settings: LineSettings, context: BenchmarkContext) -> None:
        if settings.on_host and not context.boots:
            raise UsageError("benchmark.on_host is for a guest that boots, and `guest.kind: local` has none")
        self._has_fresh_guest = context.is_virtual
        context = BenchmarkContext(context.folder, of_this_host()) if settings.on_host else context
        super().__init__(settings, context)
        self._own = own = OwnPrograms(settings, context)
        known = settings.tool_line
        found = map(call_of, script_programs.commands(known.before if known else settings.text))
        self._calls = [*(call for call in found if call.program), *([known.call] if known else [])]
        if known is None:
            self._inner = PlainLine(settings, context, own)
        else:
            call = self._as_machine_has_it(known.call)
            self._calls[-1] = (
                replace(known.call, program=call.program) if "/" not in call.program else known.call
            )
            if known.call.name == "fio":
                call = replace(call, arguments=known.call.arguments)  # its job file is read on this host
            self._inner = known.tool.of_line(replace(known, call=call), settings, context)
        self._prelude = own.rewritten(known.before) if known else ""
        self._prelude_script = own.with_scripts_inline(self._prelude)
        # Another program may print anything and use files beside the config, so it starts where hooks do.
        self._runs_in_scratch = bool(known or settings.directory)
        self.title = settings.text
        self.has_jobs = bool(background_jobs.jobs_in(self.title, *own.shell_scripts().values()))
        self.is_long, self.reported = self._inner.is_long, [*self._inner.metrics(), *timing.METRICS]
        self.metric, self.expected_s = self._inner.metric, self._inner.expected_s
        self.beyond_default_image = self._inner.beyond_default_image
        # A kind knows better than we do which disks its own line reads and writes.
        is_kind = isinstance(self._inner, KindLine)
        scripts = [self._prelude if is_kind else self.title, *own.shell_scripts().values()]
        self.writes = (*self._inner.writes, *needs.written_devices(scripts))
        self.may_write = needs.possible_devices(scripts, settings.env)
        self._shell = "bash" if needs.needs_bash(self._commands()) else "sh"
        self.requirements = self._inner.requirements
        if settings.on_host:
            self.requirements |= Requirements(mounts=True, port=on_host.guest_port(settings, scripts))
        else:
            self.requirements |= self._requirements(scripts)
            self.requirements |= Requirements(plain_programs=("bash",) * (self._shell == "bash"))

    def _commands(self) -> str:
        return timing.with_marks("\n".join(filter(None, [self._prelude, self._inner.describe()])))

    def _as_machine_has_it(self, call: Call) -> Call:
        """A path to a known tool that leads nowhere here is the reporter's, and means the installed one."""
        arguments = tuple(map(self._own.argument, call.arguments))
        program = self._own.program(call.program)
        is_reporters = call.program not in self._own.paths and "$" not in call.program
        if is_reporters and not (self._context.has_own_programs or self._is_built(call)):
            program = call.name
        return replace(call, program=program, arguments=arguments)

    def _is_built(self, call: Call) -> bool:
        """On this host, the build may make it."""
        return not self._context.boots and not host.find_program(call.name) and call.path.startswith("/")

    def _requirements(self, scripts: list[str]) -> Requirements:
        own, settings = self._own, self._settings
        sources = [named_files.beginning_of(path).decode("latin-1") for path in own.paths.values()]
        calls = [call for call in self._calls if call.program not in own.paths]
        first = self._calls[-1 if settings.tool_line else 0]
        certain = [*first.wrapper_names, *own.interpreters()]
        certain += [needs.name_on_path(first)] if first in calls else []
        named = [name for script in scripts for name in needs.programs_in(script)]
        named = [name for name in named if name not in own.paths]
        found = needs.of_programs([*certain, *named, *timing.PROGRAMS])
        changes_path = "PATH" in settings.env or any(word.startswith("PATH=") for word in first.words)
        if not (settings.setup or settings.before_run or changes_path):  # these might provide a program
            wanted = [name for name in certain if needs.is_program(name) and name in found.optional_programs]
            skipped = ("sh", "pgbench", *self._inner.requirements.programs)
            found |= Requirements(plain_programs=tuple(name for name in wanted if name not in skipped))
        # A program of the user's own shows what it needs by its strings, but its disks are not ours to guess.
        mentioned = needs.of_texts([*scripts, *sources, *first.wrappers]).kconfig
        found |= replace(needs.of_texts(scripts), kconfig=mentioned)
        return replace(found, mounts=True, cpus=needs.fewest_cpus(self._calls))

    def check(self) -> None:
        if self._context.image or not self._context.has_own_programs:
            self._check_paths()
        if isinstance(self._inner, KindLine) and any(call.name == "cd" for call in self._calls):
            raise UsageError(
                "the line has a cd, which the tool would not follow", "Set `benchmark.directory`."
            )
        has_server = self._inner.surroundings().before or self._settings.setup or self._settings.before_run
        if self._settings.on_host and self._has_fresh_guest and not has_server:
            raise UsageError(
                f"nothing starts a server on port {self.requirements.port} of the guest",
                "Start it in `benchmark.setup`.",
            )
        if (error := failures.syntax_error(self._commands(), self._shell)) is not None:
            raise HostsToolRefuses(f"the line is no valid shell command: {error}")
        self._own.check()
        self._inner.check()

    def doubts(self) -> list[tuple[str, str]]:
        remedy = "`set -e` at its top would make such a run fail"
        names = self._own.unchecked_scripts()
        return [(f"bisectperf cannot see a command that fails inside {name}", remedy) for name in names]

    def _check_paths(self) -> None:
        call, settings = self._calls[0], self._settings
        scripts = call.arguments[:1] if script_programs.INTERPRETER.fullmatch(call.name) else ()
        for word in (call.program, *(word for word in scripts if not word.startswith("-"))):
            is_file = word != call.program or word.endswith(".c") or not needs.name_on_path(call)
            if not (word and is_file) or word in self._own.paths or "$" in word or word == "/dev/stdin":
                continue
            may_be_made = settings.setup or settings.before_run or not self._context.boots
            if (image := self._context.image) and not word.endswith(".c"):
                if not (may_be_made or settings.directory or image.has_file(shell.unquoted(word))):
                    raise UsageError(f"the line runs {word}, which neither the image nor this host has")
            elif word.endswith(".c") or not (may_be_made or os.access(word, os.F_OK)):
                raise UsageError(f"the line runs {word}, and there is no such file", "Check the path.")

    def fingerprint(self) -> dict[str, str]:
        found = (
            uploads.fingerprint(self._settings.files) | self._own.fingerprint() | self._inner.fingerprint()
        )
        found |= self._fingerprint_of_load(background_jobs.leaves_load(self.title, self._own.shell_scripts()))
        if self._settings.on_host and "PATH" not in self._settings.env:
            names = [name for name in needs.programs_in(self.title) if name not in self._own.paths]
            paths = host.require_programs(names)
            found |= {f"program {name} of the host": hashing.digest_file(paths[name]) for name in names}
        return found

    def describe(self) -> str:
        around = self._inner.surroundings()
        where = "# on the host:" * self._settings.on_host
        steps = [around.variables, self._prelude, around.before, where, self._inner.describe()]
        return "\n".join(filter(None, steps))

    def surroundings(self) -> Surroundings:
        around = self._inner.surroundings()
        return replace(around, before=f"{around.before}\n{network.AWAIT.format(listens=network.ON_TCP)}")

    def prepare(self, machine: Machine) -> dict[str, str]:
        self._own.install(machine)
        return self._inner.prepare(machine)

    def command(self, machine: Machine) -> str:
        around = Surroundings() if self._settings.on_host else self._inner.surroundings()
        steps = [
            f"cd {shlex.quote(machine.scratch)} || exit" if self._runs_in_scratch else "",
            f'export PATH="$PATH":{FOLDER}/bin' if self._context.is_virtual else "",
            around.variables,
            self._prelude and failures.checked(f"{self._prelude_script}\n:", machine.files, is_run=False),
            around.before,
            f"{timing.timed(self._inner.command(machine))} || exit",
            around.after,
        ]
        script = "\n".join(filter(None, steps))
        return f"bash -c {shlex.quote(script)}" if self._shell == "bash" else script

    def read(self, machine: Machine, result: Result) -> Reading:
        result, times = timing.read(result)
        reading = self._inner.read(machine, result)
        printed_unit = 1.0 if self.metric.name in times else reading.printed_unit
        return replace(reading, metrics=reading.metrics | times, printed_unit=printed_unit)

    def cleanup(self, machine: Machine) -> str:
        return self._inner.cleanup(machine)
