"""Whether a profile of the two ends is likely to save more time than it takes."""

from __future__ import annotations

import math

from bisectperf.model import END_PROFILE, Subject
from bisectperf.planning import Evidence, Request
from bisectperf.search.decisions.run_length import RunLength

# A profile points at the culprit about half of the time. It then saves all but a few probes, and else it
# costs two. In the mean, that is this share of the probes beyond the first few.
SAVED_SHARE = 0.35
PROBES_ANYWAY = 3
READING_S = 1.0  # for the recorder's output and the kernel's symbols


def profile_requests(
    evidence: Evidence, ends: tuple[Subject, Subject], commits_left: int, short: RunLength, slots: int
) -> list[Request]:
    costs, missing = evidence.costs, [end for end in ends if end in evidence.can_profile]
    run_s = costs.boot_s + (short.cost_s or costs.run_s)
    saved = SAVED_SHARE * (math.log2(max(commits_left, 1)) - PROBES_ANYWAY) / math.log2(1 + slots)
    if saved * (costs.build_s + run_s) <= len(missing) * (run_s + READING_S):
        return []
    return [Request(end, 1, END_PROFILE, length_s=short.length_s) for end in missing]
