"""How long a bisection of commits should take, before anything is built."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from bisectperf.builders.cache import BuildCache
from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.measure.testbed import Testbed
from bisectperf.spaces.hints import BuildHints
from bisectperf.spaces.reverts import WIDE
from bisectperf.system import hashing, host, known_folders

# These stand in while no kernel has been built with the same config and toolchain.
_OBJECTS = 1200  # of the default config
_OBJECT_CPU_S = 0.5
_COMMON_HEADER = re.compile(r"(include/(linux|asm-generic|uapi/linux)|arch/\w+/include/asm)/[\w-]+\.h")
_WIDE_OF_THOSE = 0.3  # a guess
_LINK_S = 15
_BOOT_S = 8
_BOOTS_OF_SUITE = 24  # until most benchmarks count as flat
_RUNS_OF_CHECKS = 16  # for the ends, their profiles, the confirmation and the revert


@dataclass(frozen=True)
class TimeEstimate:
    """For one culprit with a plain change."""

    least_s: float  # if the profiles of the ends point at it
    most_s: float
    wide_commits: int
    full_build_s: float
    is_from_builds: bool
    uncounted_runs: int  # those whose length is not known
    limit_s: float | None


def estimate(testbed: Testbed, hints: BuildHints, steps: int) -> TimeEstimate:
    settings, setup_hash = testbed.settings, hashing.digest(*testbed.builder.fingerprint().values())
    earlier = BuildCache(known_folders.cache_folder("kernels")).slowest(setup_hash)
    changes = [paths for _, paths in hints.ordinary_commits()]
    object_s = _OBJECT_CPU_S / (getattr(settings.build, "jobs", None) or host.cpu_count())
    if earlier:
        seconds, objects = earlier[0], ObjectSources.read(earlier[1])
        guess_s = object_s * len(objects.sources)
        full_s = seconds if seconds > guess_s / 4 else guess_s  # or else most objects were there already
        wide = sum(objects.reading(paths).bit_count() >= WIDE * len(objects.sources) for paths in changes)
    else:
        full_s = object_s * _OBJECTS
        wide = math.ceil(_WIDE_OF_THOSE * sum(any(map(_COMMON_HEADER.fullmatch, paths)) for paths in changes))
    lengths = [one.benchmark.expected_s or 0.0 for one in testbed.members.values()]
    runs = _RUNS_OF_CHECKS + 2 * steps
    others_s = _BOOTS_OF_SUITE * (_BOOT_S + sum(lengths) + 2 * len(lengths)) * settings.is_suite
    usual_s = full_s * (1 + bool(wide)) + (steps + 1) * _LINK_S + runs * (_BOOT_S + max(lengths)) + others_s
    far_builds = math.log2(max(wide, 1))
    return TimeEstimate(
        least_s=usual_s + full_s * min(far_builds, 1),
        most_s=usual_s + full_s * far_builds,
        wide_commits=wide,
        full_build_s=full_s,
        is_from_builds=bool(earlier),
        uncounted_runs=0 if all(lengths) else runs,
        limit_s=settings.search.max_time,
    )
