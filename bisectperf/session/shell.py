"""`shell`: builds and boots one revision, and lets the user into the guest."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from bisectperf.errors import UsageError
from bisectperf.guests import remote_cleanup
from bisectperf.guests.base import CLEANUP_FOLDER
from bisectperf.journal import Trail
from bisectperf.journal.state_folder import hold_spare
from bisectperf.measure.testbed import Testbed
from bisectperf.measure.wanted_modules import ModulesMissing
from bisectperf.model import Start, Subject
from bisectperf.session import given_ends
from bisectperf.session.compare import subject_named
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.system import files, known_folders
from bisectperf.system.machine import Machine

_SHELL = "command -v bash > /dev/null && exec bash; exec sh"


def shell(
    request: RunRequest, command: str, start: Start | None, listener: Listener, benchmark: str = ""
) -> int:
    """Run a command, or else a shell, in the guest of the request's one revision, and return its status.

    With the start of a bisection, the kernel gets the same config, options and repairs as it does there.
    """
    with contextlib.ExitStack() as stack:
        # It has a state folder of its own, so that it works beside a running bisection.
        state = hold_spare(stack, known_folders.cache_folder("shell") / "shell")
        remote_cleanup.run_pending(state.folder / CLEANUP_FOLDER)
        files.remove(state.private)
        preparation = stack.enter_context(prepare(state, request, listener))
        subject, settings = _subject(preparation, start), preparation.settings
        ends = [subject.commit] if subject.commit else []
        if start:
            ends = ends and ([one.commit for one in start.given if one.commit] or ends)
            settings = given_ends.settings_for(start, settings)
        if ends:
            preparation.announce_fetching()
        if benchmark and benchmark not in settings.benchmarks:
            raise UsageError(f"there is no suite with a benchmark named {benchmark!r}")
        testbed = preparation.open_testbed(settings, ends, trace=False).of(benchmark)
        testbed.guest.fingerprint()  # a missing program shows now, and not after the build
        with testbed.lock_cpus(subject, measuring=False):
            machine = _boot(stack, testbed, subject, listener)
        if testbed.settings.is_suite:
            listener.note(
                f"Of the suite, the benchmark {testbed.benchmark_name} is set up. --benchmark names another."
            )
        if not command:
            listener.note(f"One run is: {testbed.benchmark.describe()}")
        return machine.interact(command or _SHELL, machine.scratch)


def _subject(preparation: Preparation, start: Start | None) -> Subject:
    """An end comes with its own options. A package may go by the short name that reports give it."""
    name = preparation.request.revisions[0]
    if not start or start.is_comparison:
        return subject_named(preparation.repository, name)
    ends = start.ready_built or start.given
    by_name = {start.new_name: ends[1], start.old_name: ends[0]}
    by_name |= {own: Subject("", image=path) for path, own in start.kernels.items()}
    if name in by_name and by_name[name].image:
        return by_name[name]
    named = subject_named(preparation.repository, name)
    return next((end for end in ends if replace(end, settings=()) == named), named)


def _boot(stack: contextlib.ExitStack, testbed: Testbed, subject: Subject, listener: Listener) -> Machine:
    trail = Trail()
    while True:
        kernel, _ = testbed.build(subject, modules=trail.wanted_modules())
        try:
            guest_setup = testbed.choose(kernel)
            folder = testbed.state.new_folder("boots", subject)
            machine = stack.enter_context(testbed.measurer.booted(kernel, guest_setup, folder))
        except ModulesMissing as missing:
            trail.add(missing.record)
            continue
        for caveat in guest_setup.caveats:
            listener.note(caveat)
        if kernel.module_requests is not None:
            listener.note("It has only the modules that the set-up loads. Name others in build.modules.")
        return machine
