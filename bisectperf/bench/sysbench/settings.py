"""The keys of `benchmark.kind: sysbench`."""

from __future__ import annotations

from typing import Self

from pydantic import model_validator

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config_fields.units import Seconds


class SysbenchSettings(BenchmarkSettings):
    args: str = ""
    """The arguments of sysbench or pgbench."""
    window: Seconds | None = None

    @model_validator(mode="after")
    def _check_args(self) -> Self:
        if not self.args.strip():
            raise ValueError("`kind: sysbench` needs `args`, such as `fileio --file-test-mode=rndrw`")
        return self
