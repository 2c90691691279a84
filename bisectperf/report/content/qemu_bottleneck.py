"""Says if the runs were limited by QEMU's own threads, and so measured QEMU more than the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from bisectperf.journal import Trail
from bisectperf.model import QemuLoad
from bisectperf.report import labels

ADVICE = "To measure the kernel alone, use /dev/nullb0, or leave more of the host's CPUs to QEMU."
_SATURATED = 0.8  # of one CPU
_NOTABLE = 0.5


def caveat(trail: Trail) -> str:
    """It names the subjects of which most runs were limited in that way."""
    loads: dict[str, list[QemuLoad]] = {}
    for sample in trail.samples:
        if sample.qemu_load:
            loads.setdefault(labels.name(trail, sample.subject), []).append(sample.qemu_load)
    limited = {name: own for name, own in loads.items() if sum(map(_is_limited, own)) > len(own) / 2}
    if not limited:
        return ""
    return (
        f"The runs of {labels.short_listing(list(limited))} measure QEMU more than the kernel, because its "
        f"own threads were the bottleneck: {_figures([load for own in limited.values() for load in own])}."
    )


def _is_limited(load: QemuLoad) -> bool:
    return load.busiest_own_thread >= _SATURATED or load.own_threads >= max(_NOTABLE, load.vcpus)


def _figures(loads: Sequence[QemuLoad]) -> str:
    own, vcpus = median(load.own_threads for load in loads), median(load.vcpus for load in loads)
    return f"they used {own:.0%} of a CPU, and the vCPUs {vcpus:.0%}"
