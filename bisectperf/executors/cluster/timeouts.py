"""How long a worker may stay in one phase. An agent that is stuck still sends signs of life."""

from __future__ import annotations

import math

from bisectperf.config import Settings
from bisectperf.executors.cluster.agent import Activity
from bisectperf.system.machine import CHORE_TIMEOUT_S


def phase_s(activity: Activity | None, settings: Settings, run_timeout_s: float) -> float:
    """The sum of the time-outs that the agent itself applies before it next tells of progress."""
    shape = settings.benchmark
    match activity.phase if activity else "":
        case "wait":
            return math.inf  # for another bisection, whose own time-outs hold
        case "checkout" | "config" | "build":
            return settings.build.timeout
        case "boot":
            hooks = 2 + max(len(shape.setup), len(shape.teardown))  # with the upload and the tool's own
            return 3 * settings.guest.boot_timeout + hooks * shape.setup_timeout
        case "run":
            hooks = len(shape.before_run) + bool(shape.metric_command) + bool(shape.warmup)
            return run_timeout_s + hooks * shape.setup_timeout + 2 * CHORE_TIMEOUT_S
    return shape.setup_timeout
