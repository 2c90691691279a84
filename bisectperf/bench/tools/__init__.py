"""The tools that `--bench` knows besides fio, sysbench and pgbench. Each is one file."""

from __future__ import annotations

from bisectperf.bench.tools import (
    cyclictest,
    fs_mark,
    hackbench,
    iperf3,
    netperf,
    perf_bench,
    stress_ng,
    will_it_scale,
)

TOOLS = tuple(
    module.TOOL
    for module in (stress_ng, fs_mark, hackbench, perf_bench, iperf3, netperf, cyclictest, will_it_scale)
)
