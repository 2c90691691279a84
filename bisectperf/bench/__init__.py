"""Benchmarks: each makes a command line and reads the output."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from bisectperf.bench.base import BadOutput, Benchmark, Metric, Reading
from bisectperf.bench.command.benchmark import CommandBenchmark
from bisectperf.bench.fio.benchmark import FioBenchmark
from bisectperf.bench.pgbench import PgbenchBenchmark
from bisectperf.bench.sysbench.benchmark import SysbenchBenchmark
from bisectperf.config.benchmark import BenchmarkSettings

BENCHMARKS: dict[str, Callable[[BenchmarkSettings, Path], Benchmark]] = {
    "fio": FioBenchmark,
    "sysbench": SysbenchBenchmark,
    "pgbench": PgbenchBenchmark,
    "command": CommandBenchmark,
}

__all__ = ["BENCHMARKS", "BadOutput", "Benchmark", "Metric", "Reading"]
