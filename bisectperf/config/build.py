"""The `build` section of the config."""

from __future__ import annotations

import re
import shlex
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.config.section import Section, check_kind, infer_kind
from bisectperf.config.units import Bytes, Many, Seconds

_KBUILD_KEYS = ("config", "fragments", "options", "patches", "cc", "llvm", "make", "prefix")


class BuildSettings(Section):
    kind: Literal["kbuild", "command"] = "kbuild"
    config: str = ""
    fragments: Many[str] = ()
    options: dict[str, str] = Field(default_factory=dict)
    patches: Many[str] = ()
    cc: str = ""
    llvm: bool = False
    make: dict[str, str] = Field(default_factory=dict)
    prefix: str = ""
    ccache: bool = True
    cache_size: Bytes = 20 << 30
    command: str = ""
    incremental: bool = True
    jobs: int | None = Field(default=None, ge=1, le=4096)
    timeout: Seconds = 4 * 3600
    min_free: Bytes | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind(cls, data: Any) -> Any:
        return infer_kind(data, {"command": "command"})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_kind(self, self.kind, {"kbuild": _KBUILD_KEYS, "command": ("command",)})
        return self

    @field_validator("options")
    @classmethod
    def _option_names(cls, options: dict[str, str]) -> dict[str, str]:
        for name, value in options.items():
            if not re.fullmatch(r"\w+", name) or "\n" in value:
                raise ValueError(f"{name!r} is not a kernel option with a value on one line")
        return options

    @field_validator("make")
    @classmethod
    def _make_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot be a variable of make")
            if name in ("O", "KBUILD_OUTPUT", "ARCH"):
                raise ValueError(f"bisectperf sets {name} itself; the key `arch` chooses the architecture")
            if name in ("CC", "LD", "HOSTCC") and not shlex.split(value):
                raise ValueError(f"{name} is empty")
        return variables

    @field_validator("cc", "prefix")
    @classmethod
    def _command(cls, command: str) -> str:
        shlex.split(command)
        return command.strip()
