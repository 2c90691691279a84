"""The `benchmark` section of the config."""

from __future__ import annotations

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.config.section import Section, check_kind, infer_kind
from bisectperf.config.units import FilePath, Seconds
from bisectperf.model import Better


class BenchmarkSettings(Section):
    kind: Literal["fio", "command"] = "fio"
    job: FilePath | None = None
    command: str = ""
    pattern: str = ""
    metric: str = ""
    better: Better | None = None
    timeout: Seconds | None = None
    runs_per_boot: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _kind(cls, data: Any) -> Any:
        return infer_kind(data, {"job": "fio", "command": "command"})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_kind(self, self.kind, {"fio": ("job",), "command": ("command", "pattern")})
        return self

    @field_validator("pattern")
    @classmethod
    def _one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if pattern and not groups:
            raise ValueError("the pattern needs a group in brackets around the number")
        return pattern
