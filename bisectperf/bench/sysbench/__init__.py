"""The sysbench benchmark."""

from __future__ import annotations

import re

from bisectperf.bench.base import Benchmark, BenchmarkContext, BenchmarkKind, SavedOutputReader
from bisectperf.bench.sysbench.settings import SysbenchSettings

_SIGN = re.compile(r"^ *sysbench \d|Threads fairness|Threads started|total number of events", re.MULTILINE)


def _create(settings: SysbenchSettings, context: BenchmarkContext) -> Benchmark:
    from bisectperf.bench.sysbench.benchmark import SysbenchBenchmark

    return SysbenchBenchmark(settings)


def _parse_saved(text: str, file_name: str) -> dict[str, float]:
    from bisectperf.bench.sysbench import text_output

    return text_output.parse(text)


KIND = BenchmarkKind(SysbenchSettings, _create, SavedOutputReader(_SIGN, _parse_saved))
