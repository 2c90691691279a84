"""Benchmarks. Each makes the command for a run, and reads the run's output."""

from __future__ import annotations

from typing import Any

from bisectperf.bench import command, fio, pgbench, sysbench
from bisectperf.bench.base import BadOutput, Benchmark, BenchmarkKind, Metric, Reading

BENCHMARKS: dict[str, BenchmarkKind[Any]] = {
    "fio": fio.KIND,
    "sysbench": sysbench.KIND,
    "pgbench": pgbench.KIND,
    "command": command.KIND,
}

__all__ = ["BENCHMARKS", "BadOutput", "Benchmark", "Metric", "Reading"]
