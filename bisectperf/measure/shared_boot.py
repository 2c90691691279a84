"""Keeps the benchmarks of a suite that share a boot from disturbing each other."""

from __future__ import annotations

import re
import shlex
import uuid
from dataclasses import replace

from bisectperf.bench import Benchmark
from bisectperf.bench.line import named_files
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.kernel_requirements import Requirements
from bisectperf.system.machine import STEP_TIMEOUT_S, Machine

_CHANGES_THE_SYSTEM = re.compile(
    r"(?<![\w.=-])(?:sysctl|u?mount|mkfs[\w.]*|mkswap|swapo(?:n|ff)|modprobe|insmod|rmmod|losetup|dmsetup|mdadm"
    r"|ip|tc|ethtool|ip6?tables|nft|ipset|cpupower|chcpu|cgcreate|cgset|systemctl)(?=\s|$)"
    r"""|(?:>|\bof=|\btee\b[^\n;&|]*?)\s*["']?/(?:proc|sys)/"""
)


def needs_own_boot(settings: BenchmarkSettings, benchmark: Benchmark, needs: Requirements) -> bool:
    """Whether it plainly changes more than its scratch folder, or must meet an unused system."""
    if settings.fresh_boot or settings.runs_per_boot or settings.setup or settings.before_run:
        return True
    if settings.teardown or settings.directory or needs.directories or needs.file_systems:
        return True
    if any(re.match(r"/dev/(?!nullb|null$|zero$)|\$\{?BISECTPERF_DISK", path) for path in benchmark.writes):
        return True
    files = (named_files.beginning_of(path) for path in settings.files if path.suffix not in (".c", ".h"))
    texts = [benchmark.title, *settings.env.values(), *(text for _, text in settings.shell_commands())]
    texts += [data.decode("latin-1") for data in files if b"\0" not in data]
    return any(_CHANGES_THE_SYSTEM.search(text) or "BISECTPERF_DISK" in text for text in texts)


_OWNER_VARIABLE = "BISECTPERF_BOOT"  # in the environment of all that the benchmarks start
# A subshell has the variable only in its script. The brackets keep this script from finding itself.
_END_PROCESSES = """
for try in 1 2 3 4 5; do
    files=$(grep -ls '{variable}[=]{owner}' /proc/[0-9]*/environ /proc/[0-9]*/cmdline)
    [ -n "$files" ] || break
    for file in $files; do file=${{file%/*}}; kill -9 "${{file#/proc/}}"; done
    sleep 0.2
done
echo "$files"
"""
# Reading vm/stat_refresh is work, and vm/drop_caches of an old kernel tells what was last written to it.
# Under emulation each program takes a tenth of a second to start, so the shell itself lists the folders.
_SETTINGS = """
while read -r module _; do echo "$module"; done < /proc/modules; echo /sys/class/net/*
cd /proc/sys && grep -as ^ /proc/mounts /proc/swaps kernel/tainted kernel/sched_* kernel/numa_* \\
    kernel/randomize_va_space net/core/*mem* net/core/busy* net/ipv4/tcp_[!f]* vm/[!sd]* vm/dirty* vm/sw* \\
    /sys/kernel/mm/transparent_hugepage/[ed]* /sys/kernel/mm/ksm/run /sys/block/*/queue/scheduler \\
    /sys/block/*/queue/read_ahead_kb /sys/devices/system/cpu/online
list() { for folder; do echo "$folder"/* "$folder"/.*; done; }
"""
# On a real machine, others change these too.
_OF_A_VIRTUAL_MACHINE = """
list /tmp /var/tmp /root /dev/shm /dev/mqueue /dev/hugepages /sys/fs/cgroup; cat /proc/sysvipc/*
for process in /proc/[0-9]*; do
    case ${process#/proc/} in $$ | $PPID) ;; *) [ ! -e "$process/exe" ] || echo "$process" ;; esac
done
"""
_EACH_FILE = """for file in "$folder"/* "$folder"/.[!.]* "$folder"/..?*; do
    [ -e "$file" ] || [ -L "$file" ] || continue
    {}
done"""


class FreshState:
    """A guest as it was after its boot."""

    def __init__(self, machine: Machine, is_virtual: bool) -> None:
        self._machine, self._owner = machine, uuid.uuid4().hex
        self._describe = _SETTINGS + _OF_A_VIRTUAL_MACHINE * is_virtual
        if machine.home != machine.scratch:
            self._describe += f"list {shlex.quote(machine.home)}"
        self._state = self._output(self._describe)
        self._files = self._output(self._for_each_file('echo "$file"'))

    def marking(self) -> Machine:
        """The machine on which the benchmarks are to run."""
        return replace(self._machine, env={**self._machine.env, _OWNER_VARIABLE: self._owner})

    def restore(self) -> bool:
        """Removes the last benchmark's processes, files and pages. False if it takes a boot to undo it."""
        if self._state is None or self._files is None:
            return False
        ending = _END_PROCESSES.format(variable=_OWNER_VARIABLE, owner=self._owner)
        # This comes first, so that no file is removed from a file system that the benchmark has mounted.
        if self._output(ending + self._describe) != f"\n{self._state}":
            return False
        kept = "".join(f"{shlex.quote(path)}) ;; " for path in self._files.splitlines())
        removal = self._for_each_file(f'case $file in {kept}*) rm -rf "$file" || exit ;; esac')
        return self._output(f"{removal}; sync || exit; echo 3 > /proc/sys/vm/drop_caches") is not None

    def _for_each_file(self, command: str) -> str:
        folders = shlex.join([self._machine.scratch, self._machine.files])
        return f"for folder in {folders}; do {_EACH_FILE.format(command)}; done"

    def _output(self, script: str) -> str | None:
        try:
            result = self._machine.run(f"exec 2> /dev/null\n{script}\n:", timeout_s=STEP_TIMEOUT_S)
        except Exception:  # as in a teardown, the loss of the machine costs no sample
            return None
        return result.text if result.ok else None
