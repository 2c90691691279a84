"""`--bench`: a benchmark that is given as its command line."""

from __future__ import annotations

from bisectperf.bench.base import Benchmark, BenchmarkContext, BenchmarkKind
from bisectperf.bench.line.settings import LineSettings


def _create(settings: LineSettings, context: BenchmarkContext) -> Benchmark:
    from bisectperf.bench.line.benchmark import LineBenchmark

    return LineBenchmark(settings, context)


KIND = BenchmarkKind(LineSettings, _create)
