"""The `benchmark` section of the config."""

from __future__ import annotations

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from bisectperf.config.section import Section, check_kind, infer_kind
from bisectperf.config.units import FilePath, Many, Seconds
from bisectperf.model import Better

_KEYS_BY_KIND = {
    "fio": ("job", "window"),
    "sysbench": ("args", "window"),
    "pgbench": ("args", "prepare", "window"),
    "command": ("command", "pattern"),
}


class BenchmarkSettings(Section):
    kind: Literal["fio", "sysbench", "pgbench", "command"] = "fio"
    job: FilePath | None = None
    args: str = ""
    prepare: str | None = None  # empty is `pgbench -i` with its defaults
    command: str = ""
    pattern: str = ""
    metric: str = ""
    better: Better | None = None
    metric_command: str = ""
    env: dict[str, str] = Field(default_factory=dict)
    files: Many[FilePath] = ()
    directory: str = ""
    setup: Many[str] = ()
    before_run: Many[str] = ()
    teardown: Many[str] = ()
    setup_timeout: Seconds = 3600
    warmup: int = Field(default=0, ge=0)
    window: Seconds | None = None
    timeout: Seconds | None = None
    runs_per_boot: int | None = Field(default=None, ge=1)
    may_destroy: Many[str] = ()

    @model_validator(mode="before")
    @classmethod
    def _kind(cls, data: Any) -> Any:
        return infer_kind(data, {"job": "fio", "command": "command"})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_kind(self, self.kind, _KEYS_BY_KIND)
        if self.kind == "sysbench" and not self.args.strip():
            raise ValueError("`kind: sysbench` needs `args`, such as `fileio --file-test-mode=rndrw`")
        names = [path.name for path in self.files]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two of the `files` are called {twice[0]}, and they would land in one folder")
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

    @field_validator("env")
    @classmethod
    def _shell_names(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot be a variable: use letters, digits and _")
        return env
