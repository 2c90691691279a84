"""Benchmarks. Each makes the command for a run, and reads the run's output."""

from __future__ import annotations

from typing import Any

from bisectperf.bench import command, fio, line, pgbench, sysbench
from bisectperf.bench.base import BadOutput, Benchmark, BenchmarkContext, BenchmarkKind, Metric, Reading

BENCHMARKS: dict[str, BenchmarkKind[Any]] = {
    "line": line.KIND,  # first, since it also has the key that implies fio
    "fio": fio.KIND,
    "sysbench": sysbench.KIND,
    "pgbench": pgbench.KIND,
    "command": command.KIND,
}

__all__ = ["BENCHMARKS", "BadOutput", "Benchmark", "BenchmarkContext", "Metric", "Reading"]
