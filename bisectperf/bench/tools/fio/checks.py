"""Finds mistakes in a fio job, or in the metric that is asked of it, without running it."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.bench.base import HostsToolRefuses
from bisectperf.bench.tools.fio.job_file import JobFile, JobSection
from bisectperf.errors import UsageError
from bisectperf.system import host, process

# Their values name files, commands or CPUs, which are the guest's. The host's fio is not shown them.
_GUEST_SPECIFIC = re.compile(
    r"filename(_format)?|directory|opendir|exec_(pre|post)run|(read|write)_iolog|replay_redirect|profile"
    r"|merge_blktrace_file|write_hist_log|(buffer|verify)_pattern|(io)?mem|cgroup|clocksource|hostname"
    r"|cpumask|cpus_allowed|gtod_cpu|(verify_async|log_compression)_cpus|numa_(cpu_nodes|mem_policy)"
)
_SYNCHRONOUS = ("sync", "psync", "pvsync", "pvsync2", "mmap")
_ON_FILES = (*_SYNCHRONOUS, "vsync", "libaio", "io_uring", "posixaio")
_SIZES = ("size", "filesize", "io_size", "io_limit", "fill_device", "fill_fs", "read_iolog", "profile")


def ask_fio(job: JobFile, path: Path) -> None:
    """With --parse-only, fio opens none of a job's files and runs none of its commands."""
    if not host.find_program("fio"):
        return
    # An engine that is named by its path would be loaded, and only it knows its options.
    sections = [one for one in job.sections if re.fullmatch(r"[\w-]*", one.get("ioengine"))]
    shown = JobFile(tuple(map(_without_guest_specifics, sections)))
    # A job file's engine is loaded, and so looked for, only if there is an option that fio does not know.
    engines = [[f"--ioengine={name}", "--name=job"] for name in dict.fromkeys(shown.values("ioengine"))]
    with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
        Path(folder, "job.fio").write_text(shown.text())
        for arguments in [["job.fio"], *engines] if sections else ():
            result = process.run(["fio", "--parse-only", *arguments], cwd=Path(folder), timeout_s=60)
            said = result.stderr.decode(errors="replace").splitlines()
            causes = [line for line in said if not re.search("dropped$|failed to load|^Did you mean", line)]
            if result.status == 1 and causes:
                hints = [line for line in said if line.startswith("Did you mean")]
                if values := re.findall(r"^ +(?:valid values)?: (\S+)", result.text, re.MULTILINE):
                    hints.append(f"It takes: {', '.join(values)}.")
                cause = "; ".join(line.removeprefix("fio: ").strip() for line in causes[:5])
                raise HostsToolRefuses(
                    f"{host.version_of('fio')} refuses the job in {path}: {cause}",
                    " ".join(hints) or "`man fio` lists its options and their values.",
                )


def _without_guest_specifics(section: JobSection) -> JobSection:
    options = [
        (name, "1" if "${" in (value or "") else value)
        for name, value in section.options
        if not _GUEST_SPECIFIC.fullmatch(name) and not re.search(r"\$\w", value or "")
    ]
    return replace(section, options=tuple(options))


def check_sections(job: JobFile, path: Path, starts_empty: bool) -> None:
    """fio finds these only when it starts the jobs. `starts_empty` is whether its folder has no files."""
    for number, section in enumerate(job.sections):
        earlier = [one.name for one in job.sections[:number]]
        awaited = section.get("wait_for")
        if awaited and awaited not in (*earlier, *job.values("name")):
            raise UsageError(
                f"{path}: [{section.name}] waits for {awaited}, and no job before it has that name"
            )
        has_file = section.targets or section.get("directory") or section.name in earlier
        on_files = (section.get("ioengine") or "psync") in _ON_FILES
        if starts_empty and on_files and not has_file and not any(map(section.get, _SIZES)):
            raise UsageError(
                f"{path}: [{section.name}] has neither a size nor a file to take it from",
                "Add a line such as size=1g.",
            )


def check_metric(job: JobFile, name: str, windowed: bool) -> None:
    """A name that the job's directions do not allow has been refused already."""
    match = re.fullmatch(r"(?:group(\d+)\.)?(?:(read|write|trim|mixed|sync)\.)?(?:([sc]?lat)\.)?(.*)", name)
    assert match
    group, direction, latency, statistic = match.groups()
    sections = [one for one in job.sections if group is None or one.group == int(group)]
    if direction == "sync" and windowed:
        why = "fio keeps no log of syncs, so `benchmark.window` cannot apply to them"
    else:
        why = _why_not(sections, direction, latency, statistic.startswith("p"))
    if why:
        raise UsageError(
            f"this fio job cannot give {name}: {why}", "Change the job, or choose another metric."
        )


def _why_not(
    sections: Sequence[JobSection], direction: str | None, latency: str | None, percentile: bool
) -> str:
    if not (sections := [one for one in sections if one.get("stats") != "0"]):
        return "stats=0 turns its report off"
    if direction == "sync":
        sections = [one for one in sections if one.syncs]
    elif direction and direction != "mixed":
        sections = [one for one in sections if direction in one.directions]
        if sections and all(_mix_without(one, direction) for one in sections):
            return f"with {_mix_without(sections[0], direction)} it never does that"
        sections = [one for one in sections if not _mix_without(one, direction)]
    if not sections:
        return "stats=0 turns off the report of the jobs that would"
    if not latency:
        return ""
    reasons = [(one, _unmeasured(one, direction or "", latency, percentile)) for one in sections]
    # Unless fio merges the jobs itself, a latency is given only if all of them have it.
    merged = any(one.has("group_reporting") for one in sections)
    for section, why in reasons:
        if why and (all(why for _, why in reasons) or (not merged and len(section.directions) == 1)):
            return f"[{section.name}] has {why}"
    return ""


def _mix_without(section: JobSection, direction: str) -> str:
    """The option that leaves a direction out of a mix of reads and writes."""
    if section.directions != ("read", "write") or section.has("verify"):
        return ""
    shares = [option for option in section.options if option[0] in ("rwmixread", "rwmixwrite")]
    for name, value in shares[-1:]:
        if value == ("0" if name == f"rwmix{direction}" else "100"):
            return f"{name}={value}"
    return ""


def _unmeasured(section: JobSection, direction: str, latency: str, percentile: bool) -> str:
    latency, why = "clat" if direction == "sync" else latency, ""
    for name, value in section.options:
        if name == f"disable_{latency}" or (name == "gtod_reduce" and value != "0"):
            why = "" if value == "0" else f"{name}={value}, which turns that latency off"
    if section.has("gtod_reduce"):  # fio then reads no clock, and reports nonsense if a latency is turned on
        why = f"gtod_reduce={section.get('gtod_reduce') or 1}, which turns that latency off"
    if why:
        return why
    engine = section.get("ioengine") or "psync"
    if latency == "slat" and engine in _SYNCHRONOUS and section.get("io_submit_mode") != "offload":
        return f"ioengine={engine}, which is synchronous and so has no submission latency"
    if percentile and section.get(f"{latency}_percentiles") == "0":
        return "" if direction == "sync" and section.has("lat_percentiles") else f"{latency}_percentiles=0"
    return ""
