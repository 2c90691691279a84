"""The keys that all kinds of benchmark share. Each kind adds its own in a subclass."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bisectperf.config_fields.section import BackEndSection, InputFile, Role
from bisectperf.config_fields.units import FilePath, Many, Seconds
from bisectperf.model import Better


class BenchmarkSettings(BackEndSection):
    kind: str = "fio"
    """What to run. It is `line` or `command` if the key of that name is set."""
    metric: Annotated[str, Role.COUNTS_BY_CONTENT] = ""
    """The metric that decides. The default is the tool's first."""
    better: Annotated[Better | None, BeforeValidator(lambda word: word or None), Role.CHANGES_NO_RESULT] = (
        None
    )
    """Which values are better, if bisectperf cannot know that. An empty value leaves it open."""
    metric_command: Annotated[str, Role.SHELL_COMMAND] = ""
    """A shell command that runs after each run and prints a metric of your own."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for all commands, `args`, `directory` and the job file."""
    files: Annotated[Many[FilePath], InputFile(), Role.COUNTS_BY_CONTENT] = ()
    """Files or folders, of up to 256 MiB, that are copied into `$BISECTPERF_FILES`."""
    directory: str = ""
    """The folder in which the tool runs, in place of the scratch folder. It must exist after `setup`."""
    setup: Annotated[Many[str], Role.SHELL_COMMAND] = ()
    """Shell commands that run once after each boot."""
    before_run: Annotated[Many[str], Role.SHELL_COMMAND] = ()
    """Shell commands that run before each run, including warm-ups."""
    teardown: Annotated[Many[str], Role.SHELL_COMMAND] = ()
    """Shell commands that run at the end of each boot."""
    setup_timeout: Annotated[Seconds, Role.CHANGES_NO_RESULT] = 3600
    """The time limit for each of those commands, for `metric_command` and for the tool's preparation."""
    warmup: int = Field(default=0, ge=0)
    """How many runs to discard at the start of each boot."""
    timeout: Annotated[Seconds | None, Role.CHANGES_NO_RESULT] = None
    """The time limit for one run. By default it follows from the job and the runs so far."""
    runs_per_boot: int | None = Field(default=None, ge=1)
    """The most runs in one boot. With 1, every run gets a fresh boot."""
    fresh_boot: bool = False
    """Whether it shares no boot with other benchmarks of a suite."""
    may_destroy: Annotated[Many[str], Role.CHANGES_NO_RESULT, Role.SITE_LOCAL] = ()
    """The devices of a real machine that the benchmark may write to."""

    @property
    def is_users_command(self) -> bool:
        """Nothing is known of a user's own command, so it may be one that runs what was built."""
        return False

    @property
    def keys_on_host(self) -> tuple[str, ...]:
        """Those whose commands run on this host even if the guest boots."""
        return ()

    @property
    def runs_as_written(self) -> bool:
        """Whether the time of a run is that of the user's own text, with nothing left out or translated."""
        return True

    @property
    def tool_name(self) -> str:
        """What a report calls the program that gives the metric."""
        return self.kind

    def completed(self, folder: Path, boots: bool) -> Self:
        """A copy with the keys that follow from the others. `folder` is that of the config."""
        return self

    def commands_of_first_run(self) -> list[tuple[str, str]]:
        """The user's commands from the boot to the first result, in order and each after its key."""
        commands = self.shell_commands()
        own_keys = [key for key in self.config_keys() if key not in BenchmarkSettings.config_keys()]
        order = ("setup", "before_run", *own_keys, "metric_command")
        return [(key, text) for wanted in order for key, text in commands if key == wanted]

    @model_validator(mode="after")
    def _check_file_names(self) -> Self:
        names = [path.name for path in self.files]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two of the `files` are called {twice[0]}, and they would land in one folder")
        return self

    @field_validator("env")
    @classmethod
    def _check_variable_names(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot be a variable: use letters, digits and _")
        return env
