"""`run --dry-run`: checks everything, and says what a run would do."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bisectperf.journal import State
from bisectperf.model import Commit, Start
from bisectperf.session.bisect import Bisection
from bisectperf.session.listener import Listener
from bisectperf.session.preparation import prepare
from bisectperf.session.user_options import RunRequest
from bisectperf.testbed.testbed import Testbed


@dataclass(frozen=True)
class DryRun:
    start: Start
    ends: tuple[Commit, Commit]
    also_old: tuple[Commit, ...]
    bases: tuple[str, ...]  # the merge bases, where the old end is no ancestor of the new one
    merges: int
    build: list[str]
    guest: list[str]
    benchmark: list[str]

    @property
    def steps(self) -> int:
        return math.ceil(math.log2(max(1, self.start.commits, len(self.start.differences.options))))


def dry_run(request: RunRequest, listener: Listener) -> DryRun:
    """It builds nothing, and leaves the state folder alone."""
    with (
        tempfile.TemporaryDirectory(prefix="bisectperf-") as folder,
        prepare(State(Path(folder)), request, listener) as preparation,
    ):
        question = Bisection(preparation)
        start, history, testbed = question.start, question.space.history, question.testbeds[""]
        commits = [start.old, start.new, *start.also_old]
        described = {one.id: one for one in preparation.repository.describe(commits)}
        old, new, *also_old = map(described.__getitem__, commits)
        return DryRun(
            start=start,
            ends=(old, new),
            also_old=tuple(also_old),
            bases=tuple(history.bases) if history else (),
            merges=sum(len(parents) > 1 for parents in history.parents) if history else 0,
            build=testbed.describe_build(start.old),
            guest=testbed.guest.describe(),
            benchmark=_benchmark_commands(testbed),
        )


def _benchmark_commands(testbed: Testbed) -> list[str]:
    settings = testbed.settings.benchmark
    scripts_by_time = {
        "once a boot": settings.setup,
        "before each run": settings.before_run,
        "each run": (testbed.benchmark.describe(),),
        "after each run": (settings.metric_command,),
        "at the end of a boot": settings.teardown,
    }
    return [
        line for when, scripts in scripts_by_time.items() if any(scripts) for line in (f"# {when}", *scripts)
    ]
