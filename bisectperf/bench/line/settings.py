"""The keys of `benchmark.kind: line`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.bench.base import ToolLine
from bisectperf.bench.command import Pattern
from bisectperf.bench.line import named_files, pasted_line, recognise
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.fio.job_file import INCLUDE
from bisectperf.bench.tools.network import Server
from bisectperf.bench.tools.reports import Report
from bisectperf.config_fields.section import InputFile, Role
from bisectperf.config_fields.units import FilePath, Seconds
from bisectperf.system import script_programs, shell


class LineSettings(BenchmarkSettings):
    line: Annotated[str, Role.SHELL_COMMAND] = ""
    """The benchmark as its command line, of up to 32 KiB."""
    pattern: Pattern = ""
    cflags: str | None = None
    """The compiler's flags for a `.c` file. By default they come from a comment in it."""
    own_server: Annotated[bool, Role.SITE_LOCAL] = False
    """Whether you run the server of a network tool yourself."""
    on_host: bool = False
    """Whether the line runs on this host, as load for a server in the guest."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """With `on_host`, the TCP port of that server, if the line does not name it."""
    window: Seconds | None = None
    prepare: str | None = None
    job: Annotated[FilePath | None, InputFile(include=INCLUDE), Role.COUNTS_BY_CONTENT] = None

    implied_by = "line"

    @property
    def text(self) -> str:
        """The line as a shell is to get it."""
        return pasted_line.read(self.line)

    @property
    def tool_line(self) -> ToolLine | None:
        """None if the line is timed, or gives its number."""
        if self.pattern or not (known := recognise.tool_line(self.text)):
            return None
        if self.on_host and not recognise.server_of(known.call):
            return None  # what else a tool needs would be made for a guest
        return replace(known, own_server=self.own_server, on_host=self.on_host)

    @property
    def server(self) -> Server | None:
        """What the line's tool talks to."""
        return recognise.server_of(known.call) if (known := self.tool_line) else None

    @property
    def is_users_command(self) -> bool:
        known = self.tool_line  # `setup` may boot what was built, as the server of wrk
        return known is None or (issubclass(known.tool, Report) and bool(self.setup))

    @property
    def keys_on_host(self) -> tuple[str, ...]:
        return ("line",) if self.on_host else ()

    @property
    def runs_as_written(self) -> bool:
        if not (known := self.tool_line):
            return True
        run = None if issubclass(known.tool, Report) else recognise.plan_of(known.call)
        is_whole = not known.before and " ".join([*known.call.wrappers, known.call.program]) in self.text
        return is_whole and (not run or tuple(run.arguments) == known.call.arguments)

    @property
    def tool_name(self) -> str:
        known = self.tool_line
        return (known.call if known else script_programs.call_of(shell.parse(self.text)[-1])).name

    def completed(self, folder: Path, boots: bool) -> Self:
        """Adds the files that the line names. On this host, only sources and jobs need to be copied."""
        known, changes = self.tool_line, dict[str, Any]()
        files = {path.name: path for path in self.files}
        for word, name in named_files.names_in(self.text):
            if not (path := named_files.find(name, folder)):
                continue
            if known and known.call.name == "fio" and word != known.call.program:
                changes.setdefault("job", self.job or (path if word in known.call.arguments else None))
            elif (boots or path.suffix == ".c") and path.name not in files:
                files = {one.name: one for one in named_files.with_headers(path)} | files
        if known and (run := recognise.plan_of(known.call)) and run.leaves_files:
            changes["runs_per_boot"] = self.runs_per_boot or 1
        return self.model_copy(update={**changes, "files": tuple(files.values())})

    def commands_of_first_run(self) -> list[tuple[str, str]]:
        """The benchmark itself looks for the programs of its line."""
        return [(key, text) for key, text in super().commands_of_first_run() if key != "line"]

    @field_validator("line")
    @classmethod
    def _check_line(cls, line: str) -> str:
        pasted_line.read(line)
        return line

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if not self.line:
            raise ValueError("`kind: line` needs `line`")
        if self.port and not self.on_host:
            raise ValueError("`port` goes only with `on_host`")
        name = known.tool.name if (known := self.tool_line) else ""
        for key in ("window", "prepare", "job"):
            tools = [tool.name for tool in TOOLS if tool.settings and key in tool.settings.config_keys()]
            if getattr(self, key) is not None and name not in tools:
                raise ValueError(f"`{key}` goes only with a line of {', '.join(tools)}")
        return self
