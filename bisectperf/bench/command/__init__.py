"""Any command that prints a number, as a benchmark."""

from __future__ import annotations

from pathlib import Path

from bisectperf.bench.base import Benchmark, BenchmarkKind
from bisectperf.bench.command.settings import CommandBenchmarkSettings


def _create(settings: CommandBenchmarkSettings, folder: Path) -> Benchmark:
    from bisectperf.bench.command.benchmark import CommandBenchmark

    return CommandBenchmark(settings)


KIND = BenchmarkKind(CommandBenchmarkSettings, _create)
