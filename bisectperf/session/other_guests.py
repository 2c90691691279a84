"""Chooses the other guests that may show a change, from the benchmark's text and from its first runs."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from bisectperf.config import Settings
from bisectperf.guests.qemu.settings import QemuSettings
from bisectperf.guests.vm.settings import VmSettings
from bisectperf.model import ELAPSED, Sample, TriedGuest
from bisectperf.system import host
from bisectperf.system.arch import ARCHES

Keys = dict[str, Any]  # values by dotted config key

_FEW_CPUS, _MOST_CPUS = 4, 32
_PAGES_IN_LITTLE_MEMORY = 65536  # 256 MiB
_SLOW_IOPS = (100, 300, 1000, 3000, 10_000, 30_000)  # the first is a hard disk's
_BEARABLE_S = 30  # for a run on the slow disk, or else three times what it has taken
_FRAGMENT = "distribution"
_WORDS = {
    "cpus": r"nproc|thread|numjobs|parallel|futex|hackbench|sched|mutex|\bfork",
    "nodes": r"numa|mbind|mempolicy|migrate",
    "memory": r"swap|reclaim|madvise|malloc|mmap|\bvm\b|\bmemory\b",
    "files": r"\bfio\b|fileio|fs_mark|dbench|filebench|f(data)?sync|metamix|--hdd",
}


@dataclass(frozen=True)
class OtherGuest:
    keys: Keys
    smaller: Sequence[Keys] = ()  # if it shows the change, these are tried too, the smallest first
    larger: Keys | None = None  # takes its place if the benchmark does not run in it
    needs_builds: bool = False


def choose(
    settings: Settings, texts: Sequence[str], runs: Sequence[Sample], is_built: bool
) -> list[OtherGuest]:
    """The likeliest come first, and those that need other builds last. `is_built` is false for packages."""
    if not (isinstance(settings.guest, VmSettings) and runs):
        return []
    said = {topic: bool(re.search(words, "\n".join(texts))) for topic, words in _WORDS.items()}
    weighted = [*_machines(settings, said, runs, is_built), *_disks(settings, said["files"], runs)]
    weighted.sort(key=lambda pair: (pair[1].needs_builds and is_built, -pair[0]))
    return [guest for _, guest in weighted if not any(_is_set(settings, key) for key in guest.keys)]


def _machines(
    settings: Settings, said: Mapping[str, bool], runs: Sequence[Sample], is_built: bool
) -> Iterator[tuple[float, OtherGuest]]:
    guest = settings.guest
    assert isinstance(guest, VmSettings)
    cached = _counted(runs, r"vmstat\.nr_dirtied") + _counted(runs, r"disk\.x?vd[b-z]\.sectors_read") / 8
    is_large = max(cached, _counted(runs, r"vmstat\.pgfault")) > _PAGES_IN_LITTLE_MEMORY
    little, more = ("256M", "512M") if is_large else ("128M", "256M")
    small = OtherGuest({"guest.memory": little}, larger={"guest.memory": more})
    allocates_much = _counted(runs, r"vmstat\.pgalloc_\w+") > _PAGES_IN_LITTLE_MEMORY
    yield 2 * is_large + allocates_much + said["memory"], small

    config = _distributions_config(settings) if is_built else {}
    if config:
        yield 2.5, OtherGuest(config, needs_builds=True)

    qemu = guest if isinstance(guest, QemuSettings) else None
    if guest.pin or (qemu and (qemu.clock != "host" or qemu.topology.is_set)):
        return
    is_parallel = _median(runs, _busy_cpus) > 1.3
    many = max(_FEW_CPUS, min(host.cpu_count(), _MOST_CPUS) // 2 * 2) if not guest.host else 2 * _FEW_CPUS
    fewer = [{"guest.cpus": count} for count in (_FEW_CPUS, 3 * _FEW_CPUS) if count < many]
    yield 0.5 + 2 * is_parallel + said["cpus"], OtherGuest({"guest.cpus": many}, fewer)
    if qemu and guest.vcpus % 2 == 0 and (is_parallel or is_large or said["nodes"]):
        # A distribution's config has NUMA, so its objects serve for this guest too.
        nodes = {"guest.topology.nodes": 2}
        keys = config | nodes | ({} if guest.cpus else {"guest.cpus": many})
        yield 3 * said["nodes"], OtherGuest(keys, [nodes] if keys != nodes else [], needs_builds=True)


def _disks(settings: Settings, said: bool, runs: Sequence[Sample]) -> Iterator[tuple[float, OtherGuest]]:
    """A disk that a job names is made like the scratch disk, while those of `guest.disks` are the user's."""
    if not isinstance(guest := settings.guest, QemuSettings):
        return
    on_scratch, on_others = (_counted(runs, rf"disk\.vd{name}\.(reads|writes)") for name in ("b", "[c-z]"))
    has_own_disk = on_others > 20 and guest.has_default_image  # or else that is the image
    is_likely = said or _counted(runs, r"vmstat\.nr_dirtied") > 100
    uses_files = on_scratch > 20 or (is_likely and not has_own_disk)
    requests = on_scratch + (0 if guest.disks else on_others)
    if uses_files or requests > 20:
        bearable_s = max(_BEARABLE_S, 3 * _median(runs, lambda run: run.seconds))
        iops = next((one for one in _SLOW_IOPS if requests / one < bearable_s), _SLOW_IOPS[-1])
        yield 1 + 3 * (requests > 20), OtherGuest({"guest.scratch.iops": iops})
    for kind in ("xfs", "btrfs") if uses_files else ():
        yield 2 + said, OtherGuest({"guest.scratch.file_system": kind}, needs_builds=True)


def _distributions_config(settings: Settings) -> Keys:
    """That of this host if it has one, and else the options that distributions have in common."""
    build = settings.build.model_dump()
    is_chosen = build.get("config") or settings.good.config or settings.bad.config
    if "fragments" not in build or is_chosen or {"tiny", _FRAGMENT} & set(build["fragments"]):
        return {}
    if ARCHES[settings.arch].native and os.access(path := f"/boot/config-{platform.release()}", os.R_OK):
        return {"build.config": path}
    return {"build.fragments": [_FRAGMENT]}


def _median(runs: Sequence[Sample], figure: Callable[[Sample], float]) -> float:
    return statistics.median(map(figure, runs))


def _counted(runs: Sequence[Sample], pattern: str) -> float:
    """How much these counters grow in a run. It is a mean, since only a boot's first run may use the disk."""
    names = {name for name in {name for run in runs for name in run.counters} if re.fullmatch(pattern, name)}
    return statistics.fmean(sum(run.counters.get(name, 0) for name in names) for run in runs)


def _busy_cpus(run: Sample) -> float:
    cpu_s = run.metrics.get("time.user", 0) + run.metrics.get("time.sys", 0)
    return run.qemu_load.vcpus if run.qemu_load else cpu_s / (run.metrics.get(ELAPSED) or 1)


def _is_set(settings: Settings, key: str) -> bool:
    *sections, name = key.split(".")
    return key != "build.fragments" and name in reduce(getattr, sections, settings).model_fields_set


def overrides(keys: Keys, settings: Settings) -> Keys:
    """They leave alone what the user has set, and the user's fragments come after ours."""
    found = {key: value for key, value in keys.items() if not _is_set(settings, key)}
    if "build.fragments" in found:
        found["build.fragments"] = [*dict.fromkeys([_FRAGMENT, *settings.build.model_dump()["fragments"]])]
    return found


def next_step(guests: Sequence[OtherGuest], tried: Mapping[str, TriedGuest]) -> TriedGuest | None:
    """The smallest guest that shows a change, or else one that is still to be tried, if any."""

    def result(keys: Keys) -> TriedGuest:
        return tried.get(TriedGuest(keys).name, TriedGuest(keys))

    for guest in guests:
        own = result(guest.keys)
        if own.cause and not own.shows and guest.larger:
            own = result(guest.larger)
        for one in (*map(result, guest.smaller if own.shows else ()), own):
            if one.shows or one.name not in tried:
                return one
    return None
