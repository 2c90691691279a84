"""Looks before the first night: what a run would do, and a shell in the guest that it would measure."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.guest import remote_cleanup
from bisectperf.guest.base import LEFTOVERS
from bisectperf.journal import State
from bisectperf.journal.state_folder import hold_spare
from bisectperf.model import Commit, Start
from bisectperf.session.bisect import examine
from bisectperf.session.compare import kernel_named
from bisectperf.session.loop import Listener
from bisectperf.session.open import Opening, RunRequest
from bisectperf.system import files

_SHELL = "command -v bash > /dev/null && exec bash; exec sh"


@dataclass(frozen=True)
class Preview:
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
        return math.ceil(math.log2(max(1, self.start.commits)))


def preview(order: RunRequest, listener: Listener) -> Preview:
    """Checks all that a run would check. It builds nothing, and leaves the state folder alone."""
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder, contextlib.ExitStack() as stack:
        opening = Opening(stack, State(Path(folder)), order, listener)
        start, testbed, history, _ = examine(opening, listener)
        old, new, *also_old = opening.repository.describe([start.old, start.new, *start.also_old])
        shape = testbed.settings.benchmark
        steps = [("once a boot", shape.setup), ("before each run", shape.before_run)]
        steps += [("each run", (testbed.benchmark.describe(),)), ("after each run", (shape.metric_command,))]
        steps += [("at the end of a boot", shape.teardown)]
        return Preview(
            start,
            (old, new),
            tuple(also_old),
            tuple(history.bases),
            sum(len(parents) > 1 for parents in history.parents),
            testbed.builder.describe(start.old),
            testbed.guest.describe(),
            [line for when, scripts in steps if any(scripts) for line in (f"# {when}", *scripts)],
        )


def shell(order: RunRequest, command: str, ends: Sequence[str], listener: Listener) -> int:
    """Run a command, or else a shell, in the guest of the order's one revision. Returns its status.

    With the ends of a bisection, the kernel gets the same repairs as there.
    """
    with contextlib.ExitStack() as stack:
        # A state of its own, so that it works beside a running bisection.
        state = hold_spare(stack, files.cache_folder("shell") / "shell")
        remote_cleanup.clear(state.folder / LEFTOVERS)
        files.remove(state.private)
        opening = Opening(stack, state, order, listener)
        subject, testbed = kernel_named(opening, order.revisions[0]), opening.testbed(opening.settings())
        if subject.commit:
            testbed.builder.cover(ends or [subject.commit], trace=False)
        testbed.guest.inputs()
        with testbed.turn(subject, measuring=False):
            kernel, _ = testbed.build(subject)
            choice = testbed.choose(kernel)
            for caveat in choice.caveats:
                listener.note(caveat)
            folder = state.new_folder("boots", subject)
            machine = stack.enter_context(testbed.measurer.booted(kernel, choice, folder))
        if not command:
            listener.note(f"One run is: {testbed.benchmark.describe()}")
        return machine.interact(command or _SHELL, machine.scratch)
