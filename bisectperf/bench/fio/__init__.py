"""The fio benchmark."""

from __future__ import annotations

import re

from bisectperf.bench.base import Benchmark, BenchmarkContext, BenchmarkKind, SavedOutputReader
from bisectperf.bench.fio.settings import FioSettings

_LOG_ROW = r"\A\s*\d+, *\d+, *[012], *\d+(, *\w+){0,3}[ \t]*(\n|\Z)"  # the first row of one of fio's logs
_REPORT = r'"fio version"|\(groupid=|\(g=\d+\):|Run status group|^fio: |\d%=\d+;|^\d;fio-'


def _create(settings: FioSettings, context: BenchmarkContext) -> Benchmark:
    from bisectperf.bench.fio.benchmark import FioBenchmark

    return FioBenchmark(settings)


def _parse_saved(text: str, file_name: str) -> dict[str, float]:
    from bisectperf.bench.fio import saved_output

    if re.match(_LOG_ROW, text):
        return saved_output.parse_log(text, file_name)
    return saved_output.parse_report(text)


KIND = BenchmarkKind(
    FioSettings, _create, SavedOutputReader(re.compile(f"{_LOG_ROW}|{_REPORT}", re.MULTILINE), _parse_saved)
)
