"""Steps that every guest which boots a kernel takes: find the image, prove that it runs, and set sysctls."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Mapping

from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.options.sysctl_files import OPTIONAL
from bisectperf.system.machine import Machine


def require_image(kernel: Kernel) -> None:
    if not kernel.image.is_file():
        raise CommitError(
            "boot", "the build left no bzImage in $BISECTPERF_ARTIFACTS; `guest.kind: local` needs none"
        )


def require_cpus(needs: Requirements, cpus: int) -> None:
    if cpus < needs.cpus:
        raise UsageError(
            f"the benchmark is pinned to CPU {needs.cpus - 1}, and the guest's last one is CPU {cpus - 1}",
            f"Pin it to another, or give --set guest.cpus={needs.cpus}.",
        )


def set_sysctls(machine: Machine, sysctls: Mapping[str, str]) -> None:
    for name, value in sysctls.items():
        with contextlib.suppress(CommitError) if name.startswith(OPTIONAL) else contextlib.nullcontext():
            _set_sysctl(machine, name.removeprefix(OPTIONAL), value)


def _set_sysctl(machine: Machine, name: str, value: str) -> None:
    path = "/proc/sys/" + (name if "/" in name else name.replace(".", "/"))
    script = f"""
        [ -f {path} ] || {{ echo "this kernel has no such sysctl" >&2; exit 1; }}
        echo {shlex.quote(value)} > {path} || exit
        cat {path} 2> /dev/null || :
    """
    held = machine.check(script, f"setting {name} to {value}").text.strip()
    # The kernel takes any vm.nr_hugepages without an error, and reserves as many as it can.
    if value.isdigit() and held.isdigit() and int(held) != int(value):
        raise CommitError("boot", f"{name} was set to {value}, but the kernel made it {held}")


def prove_identity(machine: Machine, kernel: Kernel) -> None:
    """The release string will not do: it is the same for thousands of commits."""
    if kernel.banner:
        said = machine.check("uname -r; uname -v", "asking the kernel's version").text.splitlines()
        if [line.strip() for line in said] != [kernel.release, kernel.banner[:64].strip()]:
            raise HostError(f"the kernel that answers is {' '.join(said)}, not {kernel.subject.image}")
        return
    if not kernel.build_id:
        raise HostError(
            "the kernel has no build id, so nothing can prove that it is the one running",
            "A build command must leave vmlinux beside bzImage in $BISECTPERF_ARTIFACTS.",
        )
    notes = machine.check("cat /sys/kernel/notes", "reading the kernel's build id").stdout
    if bytes.fromhex(kernel.build_id) not in notes:
        raise HostError(f"the kernel that answers is not the one just built (build id {kernel.build_id})")
