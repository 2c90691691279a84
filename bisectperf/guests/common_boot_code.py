"""Steps that every guest which boots a kernel takes: find the image, prove that it runs, and set sysctls."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.options import sysctl_files
from bisectperf.system.machine import Machine

# It prints why, if a file does not take its value. The kernel takes any vm.nr_hugepages without an error and
# reserves as many as it can, so numbers are read back.
_SET_SYSCTL = """
set_sysctl() {
    name=$1 is_optional=$2 value=$3 file=$4
    if [ "$(xargs < "$file")" = "$value" ]; then
        :  # some refuse even the value that they have
    elif [ -z "$(find "$file" -type f -perm -200)" ]; then
        [ -e "$file" ] && why="it can only be read" || why="this kernel has no such sysctl"
        [ -n "$is_optional" ] || echo "$name cannot be set: $why"
    elif [ "$name" = vm.min_free_kbytes ] &&
        [ "$value" -gt "$(awk '/^MemTotal/ { print int($2 / 2) }' /proc/meminfo)" ]; then
        echo "$name cannot be set to $value: that is over half of the guest's memory"
    elif ! said=$(env echo "$value" 2>&1 > "$file"); then
        case $is_optional$said in -*"not supported") return ;; esac
        echo "$name cannot be set to $value: ${said##*: }"
    else
        held=$(cat "$file")
        case $value$held in *[!0-9]*) return ;; esac
        [ "${held:-$value}" = "$value" ] || [ "$held" -eq "$value" ] ||
            echo "$name was set to $value, but the kernel made it $held"
    fi 2> /dev/null
}
cd /proc/sys
"""
SYSCTL_ADVICE = "Build the kernel with what it needs, through build.options, or take that sysctl out."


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
    """Raises CommitError with all that could not be set, since the runs would measure something else."""
    if not sysctls:
        return
    script = _SET_SYSCTL
    for marked, text in sysctls.items():
        name = marked.removeprefix(sysctl_files.OPTIONAL)
        value, exceptions = sysctl_files.value_and_exceptions(text)
        skipped = "|".join(map(sysctl_files.path_of, exceptions)) or "''"
        arguments = shlex.join([name, marked.removesuffix(name), value])
        script += f"for file in {sysctl_files.path_of(name)}; do case $file in {skipped}) ;; "
        script += f'*) set_sysctl {arguments} "$file" ;; esac; done\n'
    if failures := machine.check("sh -s", "setting the sysctls", stdin=script.encode()).text.splitlines():
        raise CommitError("boot", "\n".join([*dict.fromkeys(failures), SYSCTL_ADVICE]))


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
