"""Runs a line on this host, while the guest serves it and the collectors watch the guest."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bisectperf.bench import Benchmark
from bisectperf.bench.tools import network
from bisectperf.errors import TransientError
from bisectperf.measure.collectors import Collected
from bisectperf.system import process
from bisectperf.system.clock import Deadline
from bisectperf.system.machine import STEP_TIMEOUT_S, LocalRunner, Machine
from bisectperf.system.process import Result

_OWNER_VARIABLE = "BISECTPERF_LOAD"  # in the environment of all that the line starts
_PIPE = '"${BISECTPERF_FILES%/*}/load"'  # it exists while the guest waits for the end of the line
_COUNTERS = "grep -hE '^(cpu[0-9]|Tcp: [0-9])' /proc/stat /proc/net/snmp"
_SERVE = f"""\
mkfifo {_PIPE}.new && exec 9<> {_PIPE}.new && {_COUNTERS} && mv {_PIPE}.new {_PIPE} || exit
read -r _ <&9
{_COUNTERS}; rm {_PIPE}"""


@contextlib.contextmanager
def this_host(guest: Machine, home: Path) -> Iterator[Machine]:
    """Its variables lead to the guest's server."""
    assert guest.port
    env = network.variables(*map(str, guest.port.from_host))
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
        yield Machine(LocalRunner(), scratch=folder, files=folder, home=str(home), env=env)


def run(
    benchmark: Benchmark, host: Machine, guest: Machine, wrap: Callable[[str], str], timeout_s: float
) -> tuple[Result, Collected]:
    """One run. `wrap` adds the collectors to the guest's script. The result is the guest's if that failed."""
    assert guest.port
    address, port = guest.port.in_guest
    guest = replace(guest, env={**guest.env, **network.variables(address, str(port))})
    around, owner = benchmark.surroundings(), uuid.uuid4().hex
    script = wrap("\n".join([around.before, _SERVE, around.after]))
    # After an exception, the thread ends with the guest.
    pool = ThreadPoolExecutor(1)
    serving = pool.submit(guest.run, script, timeout_s=timeout_s + 3 * STEP_TIMEOUT_S)
    pool.shutdown(wait=False)
    # A client may wait for ever for a guest that has crashed.
    serving.add_done_callback(lambda _: process.kill_owned_processes(owner, _OWNER_VARIABLE))

    def is_ready() -> bool:
        return serving.done() or guest.run(f"test -p {_PIPE}", timeout_s=STEP_TIMEOUT_S).ok

    if not Deadline(STEP_TIMEOUT_S).wait_for(is_ready, every_s=0.3):
        return Result(1, stderr=b"the guest's server did not start in time"), Collected()
    if serving.done():
        return serving.result(), Collected()
    line = f"exec env {_OWNER_VARIABLE}={owner} sh -c {shlex.quote(benchmark.command(host))}"
    try:
        result = host.run(line, timeout_s=timeout_s)
    except TransientError:
        if not serving.done():
            raise
        return serving.result(), Collected()
    guest.run(f"echo 1<> {_PIPE}", timeout_s=STEP_TIMEOUT_S)
    if not (served := serving.result()).ok:
        return served, Collected()
    connections, busy = _growth(served.text)
    if not connections:
        cause = (
            f"\nerror: no connection reached the guest, whose server must listen on {address}, port {port}"
        )
        return Result(1, result.stdout + result.stderr, cause.encode()), Collected()
    return result, Collected(fields={"guest_busy": busy})


def _growth(text: str) -> tuple[int, float]:
    """How many connections the guest has accepted, and the share of the time that its busiest CPU worked."""
    first: dict[str, list[int]] = {}
    grown: dict[str, list[int]] = {}
    for name, *words in (row.split() for row in text.splitlines() if row.startswith(("cpu", "Tcp:"))):
        now = [*map(int, words)]
        grown[name] = [new - old for new, old in zip(now, first.setdefault(name, now), strict=True)]
    accepted = grown.pop("Tcp:")[5]  # PassiveOpens
    # A CPU has nothing to do while it is idle, and the time that the host steals from it is no work either.
    shares = (1 - (ticks[3] + ticks[7]) / sum(ticks[:8]) for ticks in grown.values() if any(ticks))
    return accepted, round(max(shares, default=0.0), 2)
