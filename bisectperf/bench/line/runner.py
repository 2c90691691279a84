"""What differs between the three sorts of line: a kind of benchmark, a known tool, and anything else."""

from __future__ import annotations

from collections.abc import Sequence

from bisectperf.bench.base import Metric, Reading
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result


class Runner:
    """The members mean what those of `Benchmark` do. The defaults are for a line that needs nothing."""

    metric: Metric
    requirements = Requirements()
    beyond_default_image = ""
    writes: tuple[str, ...] = ()
    expected_s: float | None = None

    def metrics(self) -> Sequence[Metric]:
        return [self.metric]

    def check(self) -> None:
        pass

    def fingerprint(self) -> dict[str, str]:
        return {}

    def describe(self) -> str:
        raise NotImplementedError

    def shortened(self, length_s: int) -> Runner | None:
        return None

    def prepare(self, machine: Machine) -> dict[str, str]:
        return {}

    def variables(self) -> str:
        """The beginning of a run's script."""
        return ""

    def before(self) -> str:
        """The part of that script between the line's own first commands and the timed one."""
        return ""

    def command(self, machine: Machine) -> str:
        """The part that is timed."""
        return self.describe()

    def after(self) -> str:
        return ""

    def read(self, machine: Machine, result: Result) -> Reading:
        raise NotImplementedError

    def cleanup(self, machine: Machine) -> str:
        return ""
