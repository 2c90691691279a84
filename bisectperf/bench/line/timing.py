"""Times a run with nothing but the shell and `date`, so that it works in any image."""

from __future__ import annotations

import re
from dataclasses import replace

from bisectperf.bench.base import BadOutput
from bisectperf.bench.metrics import duration
from bisectperf.model import ELAPSED
from bisectperf.system.capture import Result

METRICS = tuple(map(duration, (ELAPSED, "time.user", "time.sys")))
PROGRAMS = ("date",)  # that of busybox may lack nanoseconds

_MARK = "bisectperf's clocks:"
_SCRIPT = """\
read -r bisectperf_up _ < /proc/uptime; bisectperf_date=$(date +%s.%N)
(
    (
{command}
    ) || exit
    bisectperf_date="$bisectperf_date $(date +%s.%N)"; read -r up _ < /proc/uptime
    printf '\\n%s\\n' "{mark} $bisectperf_up $up $bisectperf_date" >&2
    times >&2
)"""
_TIME = rb"(\d+)m ?(\d+[.,]\d+)s\s+"
_REPORT = re.compile(rb"\n%s (\S+) (\S+) (\S*) (\S*)\n%s" % (_MARK.encode(), _TIME * 4))
_CLOCK_STEP_S = 0.5


def timed(command: str) -> str:
    """A script that runs the command, and after a success prints its times to standard error."""
    return _SCRIPT.format(command=command, mark=_MARK)


def read(result: Result) -> tuple[Result, dict[str, float]]:
    """The result without those lines, and the times."""
    if not (found := _REPORT.search(result.stderr)):
        raise BadOutput("the run's times are missing from its output")
    first_up, last_up, *dates = (text.decode(errors="replace") for text in found.groups()[:4])
    elapsed_s = float(last_up) - float(first_up)
    # The uptime counts in steps of 10 ms. The date is finer, but somebody may have set it meanwhile.
    if all(re.fullmatch(r"\d+\.\d{9}", date) for date in dates):
        first_ns, last_ns = (int(date.replace(".", "")) for date in dates)
        if abs((last_ns - first_ns) / 1e9 - elapsed_s) < _CLOCK_STEP_S and last_ns > first_ns:
            elapsed_s = (last_ns - first_ns) / 1e9
    figures = [float(text.replace(b",", b".")) for text in found.groups()[4:]]
    user_s, sys_s = (60 * figures[place] + figures[place + 1] for place in (4, 6))
    times = {
        one.name: round(value, 6) for one, value in zip(METRICS, (elapsed_s, user_s, sys_s), strict=True)
    }
    return replace(result, stderr=result.stderr[: found.start()] + result.stderr[found.end() :]), times
