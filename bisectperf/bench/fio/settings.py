"""The keys of `benchmark.kind: fio`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config_fields.section import InputFile, Role
from bisectperf.config_fields.units import FilePath, Seconds
from bisectperf.system import known_folders

INCLUDE = re.compile(r"^[ \t>]*include[ \t]+([^#;\n]*[^#;\s])", re.MULTILINE)
_JOB_FILE = InputFile(include=INCLUDE, default="default.fio")


class FioSettings(BenchmarkSettings):
    job: Annotated[FilePath | None, _JOB_FILE, Role.COUNTS_BY_CONTENT] = None
    """The fio job file. The default, `configs/default.fio`, does 4 KiB random reads."""
    window: Seconds | None = None
    """Only this much of the end of each run counts."""

    implied_by = "job"
    suggested = {
        "job": ("job.fio", "the default is 4 KiB random reads"),
        "metric": ("read.iops", "the metric that decides"),
    }

    @property
    def job_path(self) -> Path:
        return self.job or known_folders.shipped("configs") / _JOB_FILE.default
