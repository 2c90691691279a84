"""Logs in to a virtual machine that boots the default root image, and explains why it does not answer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from bisectperf.errors import CommitError
from bisectperf.guest.vm.console import Console
from bisectperf.model import Stage
from bisectperf.system.deadline import Deadline
from bisectperf.system.ssh import fabric_client

_OUT_OF_MEMORY = "The guest ran out of memory and killed a process. It may need more guest.memory."
PRINTED_NOTHING = "it printed nothing"


def kernel_cmdline(console: str, root: str, address: str, key: str) -> str:
    """The command line that init.sh expects. `key` is the public key that may log in."""
    return (
        f"console={console} root={root} rootfstype=ext4 rw init=/init panic=-1 oops=panic "
        f"bisectperf.ip={address} bisectperf.key={key}"
    )


def log_in(
    console: Console,
    login: Callable[[str], fabric_client.Login],
    deadline: Deadline,
    start_timeout_s: float | None = None,
) -> fabric_client.SshRunner:
    """Waits for the host key on the console, passes it to `login`, and connects."""
    start_deadline = Deadline(start_timeout_s or deadline.timeout_s)
    deadline.wait_for(
        lambda: console.host_key or console.dead or (start_deadline.expired and not console.kernel_started)
    )
    if not console.host_key:
        last = console.last_line()
        raise fabric_client.ConnectionLost(
            f"it did not come up within {deadline.timeout_s:.0f} s; its last line: {last}"
            if last
            else PRINTED_NOTHING
        )
    runner = fabric_client.SshRunner(login(console.host_key), lambda: console.dead)
    runner.connect(deadline)
    return runner


@contextlib.contextmanager
def explaining_failures(
    stage: Stage, console: Console, check_host: Callable[[], None], known_cause: str = ""
) -> Iterator[None]:
    """Replaces a failure by its deeper cause. `check_host` raises if the hypervisor's side is at fault.

    `known_cause` is a reason, known beforehand, why the kernel may die without printing anything.
    """
    try:
        yield
    except (fabric_client.ConnectionLost, CommitError) as error:
        console.wait_for_end(2.0 if console.dead else 0.3)
        if console.write_error:
            raise console.write_error from error
        check_host()
        if console.dead:
            cause = console.crash_lines() or _explain_reset(console, known_cause)
            raise CommitError(stage, cause, console.log) from error
        advice = f"\n{_OUT_OF_MEMORY}" if "Out of memory: Kill" in console.text() else ""
        if isinstance(error, CommitError):
            raise CommitError(error.stage, f"{error}{advice}", error.log or console.log) from error
        raise CommitError(stage, f"the guest does not answer: {error}{advice}", console.log) from error


def _explain_reset(console: Console, known_cause: str) -> str:
    last = console.last_line()
    if last and not known_cause:
        return f"the guest reset itself after: {last}"
    cause = known_cause or (
        "it crashed before it had a console. The usual causes are too little guest.memory, a config for "
        "another kind of machine, and a toolchain that is too new. With CONFIG_EARLY_PRINTK, "
        "earlyprintk=serial in guest.cmdline shows more"
    )
    return f"the guest reset itself before its kernel had started: {cause}"
