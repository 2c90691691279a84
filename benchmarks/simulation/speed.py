"""How long the search takes to decide on a long history, and how much memory it needs."""

from __future__ import annotations

import resource
import time
from statistics import median

from benchmarks.simulation.executor import SimulatedExecutor
from benchmarks.simulation.graphs import kernel_like
from benchmarks.simulation.scenarios import SCENARIOS
from benchmarks.simulation.worlds import draw_world
from bisectperf.planning import Evidence, Goal, History, Plan
from bisectperf.search import Search


class _Timed:
    """Times each decision twice: in a search that is under way, and in a new one, as after a resume."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._search = Search(history, Goal())
        self.running_s: list[float] = []
        self.resumed_s: list[float] = []

    def plan(self, evidence: Evidence) -> Plan:
        start = time.process_time()
        plan = self._search.plan(evidence)
        middle = time.process_time()
        if Search(self._history, Goal()).plan(evidence) != plan:
            raise AssertionError("a resumed search decided otherwise")
        self.running_s.append(middle - start)
        self.resumed_s.append(time.process_time() - middle)
        return plan


def report_speed(commits: int, scenarios: list[str], seed: int) -> None:
    dag = kernel_like(commits, seed)
    timed = _Timed(dag.history)
    for scenario in scenarios:
        SimulatedExecutor(draw_world(scenario, dag, seed), SCENARIOS[scenario].costs).finish(timed)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print("| Commits | Decisions | Median, s | Slowest, s | Slowest after a resume, s | Peak memory, MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    print(
        f"| {dag.size:,} | {len(timed.running_s)} | {median(timed.running_s):.3f} "
        f"| {max(timed.running_s):.2f} | {max(timed.resumed_s):.2f} | {peak_mb:.0f} |"
    )
