"""How long a worker may stay in one phase. Heartbeats do not show that, since a stuck agent sends them."""

from __future__ import annotations

import math

from bisectperf.config import Settings
from bisectperf.executors.cluster.messages import Activity
from bisectperf.system.machine import STEP_TIMEOUT_S


def phase_limit_s(activity: Activity | None, settings: Settings, run_timeout_s: float) -> float:
    """The sum of the time-outs that the agent itself applies before it next reports progress."""
    benchmark = settings.benchmark
    match activity.phase if activity else "":
        case "wait":
            return math.inf  # it waits for another bisection, which has its own time-outs
        case "checkout" | "config" | "build":
            return settings.build.timeout
        case "boot":
            hooks = 2 + max(
                len(benchmark.setup), len(benchmark.teardown)
            )  # the 2 are the upload and the tool's set-up
            return 3 * settings.guest.boot_timeout + hooks * benchmark.setup_timeout
        case "run":
            hooks = len(benchmark.before_run) + bool(benchmark.metric_command) + bool(benchmark.warmup)
            return run_timeout_s + hooks * benchmark.setup_timeout + 2 * STEP_TIMEOUT_S
    return benchmark.setup_timeout
