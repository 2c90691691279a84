"""Any command that prints a number, as a benchmark."""

from __future__ import annotations

from bisectperf.bench.base import Benchmark, BenchmarkContext, BenchmarkKind
from bisectperf.bench.command.settings import CommandBenchmarkSettings


def _create(settings: CommandBenchmarkSettings, context: BenchmarkContext) -> Benchmark:
    from bisectperf.bench.command.benchmark import CommandBenchmark

    return CommandBenchmark(settings)


KIND = BenchmarkKind(CommandBenchmarkSettings, _create)
