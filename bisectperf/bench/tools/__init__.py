"""The tools that `--bench` and `parse` know. Each is a `Benchmark` in a file or a folder of its own."""

from __future__ import annotations

import pkgutil

from bisectperf.bench.base import Benchmark

# Reports import these for their settings, so slow imports belong inside their functions.
_CLASSES = (
    "fio:FioBenchmark",
    "sysbench:SysbenchBenchmark",
    "pgbench:PgbenchBenchmark",
    "stress_ng:StressNg",
    "fs_mark:FsMark",
    "hackbench:Hackbench",
    "perf_bench:PerfBench",
    "iperf3:Iperf3",
    "netperf:Netperf",
    "cyclictest:Cyclictest",
    "will_it_scale:WillItScale",
    "reports:Hyperfine",
    "reports:Schbench",
    "wrk:Wrk",
    "redis_benchmark:RedisBenchmark",
    "sockperf:Sockperf",
    "reports:OpensslSpeed",
    "reports:GoBenchmark",
    "reports:GoogleBenchmark",
)

TOOLS: list[type[Benchmark]] = [pkgutil.resolve_name(f"{__name__}.{name}") for name in _CLASSES]
