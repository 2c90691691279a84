"""The keys of `build.kind: command`."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import model_validator

from bisectperf.builders.base import BuildSettings
from bisectperf.config_fields.section import Role


class CommandBuildSettings(BuildSettings):
    command: Annotated[str, Role.SHELL_COMMAND] = ""
    """The shell command that builds a commit."""
    # Only the user knows whether it tracks its dependencies. If it does not, it builds another commit's code.
    incremental: Annotated[bool, Role.CHANGES_NO_RESULT] = False

    implied_by = "command"

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if not self.command:
            raise ValueError("`kind: command` needs `command`")
        return self
