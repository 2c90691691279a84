"""Benchmarks. Each makes the command for a run, and reads the run's output."""

from __future__ import annotations

from bisectperf.bench.base import BadOutput, Benchmark, BenchmarkContext, Metric, Reading
from bisectperf.bench.command import CommandBenchmark
from bisectperf.bench.line import LineBenchmark
from bisectperf.bench.tools import TOOLS

# The choices of `benchmark.kind`. The line is first, since it also has the key that implies fio.
_ALL: list[type[Benchmark]] = [LineBenchmark, *TOOLS, CommandBenchmark]
BENCHMARKS = {one.name: one for one in _ALL if one.settings}

__all__ = ["BENCHMARKS", "BadOutput", "Benchmark", "BenchmarkContext", "Metric", "Reading"]
