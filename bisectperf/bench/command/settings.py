"""The keys of `benchmark.kind: command`."""

from __future__ import annotations

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config_fields.section import Role
from bisectperf.config_fields.units import Seconds


def _check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if pattern and not groups:
        raise ValueError("the pattern needs a group in brackets around the number")
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class CommandBenchmarkSettings(BenchmarkSettings):
    command: Annotated[str, Role.SHELL_COMMAND] = ""
    """The shell command to measure."""
    pattern: Pattern = ""
    """A regular expression whose first group picks the number from the output."""
    length: Seconds | None = None
    """How many seconds the command runs. It must take that from `$BISECTPERF_LENGTH`."""

    implied_by = "command"
    suggested = {"better": ("lower", "or higher; until then no report judges a change")}

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if not self.command:
            raise ValueError("`kind: command` needs `command`")
        return self

    @property
    def is_users_command(self) -> bool:
        return True
