"""Times a run with nothing but the shell and `date`, so that it works in any image."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bisectperf.bench.base import WHOLE_RUN, BadOutput, duration
from bisectperf.model import ELAPSED
from bisectperf.system import script_programs, shell
from bisectperf.system.process import Result
from bisectperf.system.script_programs import call_of
from bisectperf.system.shell import PIPES, Command

METRICS = tuple(map(duration, (ELAPSED, "time.user", "time.sys")))
PROGRAMS = ("date",)  # that of busybox may lack nanoseconds
# A line of both outputs, before the first command that has `time`.
_SETUP_ENDS = "bisectperf: the timed part begins"

_MARK = "bisectperf's clocks:"
_FILE = '"${BISECTPERF_FILES%/*}/clocks"'
_FUNCTION = (
    'bisectperf_clock() { set -- $? "$1"; read -r bisectperf_up _ < /proc/uptime; '
    f'{{ echo "$2 $bisectperf_up $(date +%s.%N)"; times; }} >> {_FILE}; return $1; }}; '
)
_SCRIPT = """\
true > {file}; {function}
(
    bisectperf_clock begin
    (
{command}
    ) || exit
    bisectperf_clock end
    printf '\\n%s\\n' "{mark}" >&2
    while read -r clock; do echo "$clock"; done < {file} >&2
)"""
_CLOCK = re.compile(rb"^(begin|end|start|stop) ([\d.]+) (\S*)$", re.MULTILINE)
_TIMES = re.compile(rb"(\d+)m ?(\d+[.,]\d+)s +(\d+)m ?(\d+[.,]\d+)s")
_CLOCK_STEP_S = 0.5


class _Clocks(NamedTuple):
    name: str
    uptime: str
    date: str
    user_s: float
    sys_s: float


def timed(command: str) -> str:
    """A script that runs the command, and after a success prints its times to standard error."""
    return _SCRIPT.format(command=command, mark=_MARK, file=_FILE, function=_FUNCTION)


def with_marks(text: str, is_outermost: bool = True) -> str:
    """Reads the clocks around each command that has `time` in front."""
    marked = shell.edited(text, _marks(shell.parse(text), is_outermost, is_read=False))
    return marked if marked == text else _FUNCTION + marked


def _marks(sequence: Sequence[Command], is_outermost: bool, is_read: bool) -> Iterator[tuple[int, int, str]]:
    """With `is_read`, another command may want what `time` prints, so that stays."""
    for pipeline in shell.joined_by(sequence, PIPES):
        first = pipeline[0]
        if is_timed := call_of(first).is_timed:
            start = first.time.start if first.time else first.start
            setup_ends = f'printf "\\n%s\\n" "{_SETUP_ENDS}"; printf "\\n%s\\n" "{_SETUP_ENDS}" >&2; '
            yield start, start, f"{{ {setup_ends * is_outermost}bisectperf_clock start; "
            if not is_read and first.time:
                yield start, first.start, ""
            elif not is_read:
                yield start, first.words[-1].end, " ".join(call_of(first).words)
        for command in pipeline:
            has_reader = is_read or command.ending in PIPES or command.kind == "substitution"
            has_reader |= any(re.match("[2&]>(?!&)", to.operator) for to in command.redirections)
            yield from _marks(command.inner, False, has_reader)
            if script := script_programs.inline_script(command):
                yield script_programs.with_script_changed(script, lambda text: with_marks(text, False))
        if is_timed:
            yield pipeline[-1].end, pipeline[-1].end, "; bisectperf_clock stop; }"


def without_marks(result: Result) -> tuple[Result, Result]:
    """All that a line has printed, and what it has printed since its first `time`."""
    out, err = (stream.split(f"\n{_SETUP_ENDS}\n".encode()) for stream in (result.stdout, result.stderr))
    whole = replace(result, stdout=b"".join(out), stderr=b"".join(err))
    return whole, replace(result, stdout=b"".join(out[1:] or out), stderr=b"".join(err[1:] or err))


def read(result: Result) -> tuple[Result, dict[str, float]]:
    """The result without those lines, and the times."""
    before, mark, report = result.stderr.rpartition(f"\n{_MARK}\n".encode())
    clocks, times = _CLOCK.findall(report), _TIMES.findall(report)
    if not (mark and clocks[1:] and len(times) == 2 * len(clocks)):
        raise BadOutput("the run's times are missing from its output")
    # `times` prints those of the shell, and then those of its children.
    readings = []
    for words, row in zip(clocks, times[1::2], strict=True):
        name, uptime, date = (word.decode(errors="replace") for word in words)
        user_min, user_s, sys_min, sys_s = (float(text.replace(b",", b".")) for text in row)
        readings.append(_Clocks(name, uptime, date, 60 * user_min + user_s, 60 * sys_min + sys_s))
    whole, marked = (_between(readings, *names) for names in (("begin", "end"), ("start", "stop")))
    found = marked | {WHOLE_RUN + name: value for name, value in whole.items()} if marked else whole
    return replace(result, stderr=before), found


def _between(readings: Sequence[_Clocks], start: str, stop: str) -> dict[str, float]:
    """The sums over all such spans. Where they overlap, the time passes only once."""
    readings = [one for one in readings if one.name in (start, stop)]
    elapsed_s = user_s = sys_s = 0.0
    running = 0
    for before, now in itertools.pairwise([*readings[:1], *readings]):
        step = 1 if now.name == start else -1
        elapsed_s += _elapsed_s(before, now) if running else 0
        running, user_s, sys_s = running + step, user_s - step * now.user_s, sys_s - step * now.sys_s
    if running or not readings:
        return {}
    return {one.name: round(value, 6) for one, value in zip(METRICS, (elapsed_s, user_s, sys_s), strict=True)}


def _elapsed_s(first: _Clocks, last: _Clocks) -> float:
    """The uptime counts in steps of 10 ms. The date is finer, but somebody may have set it meanwhile."""
    coarse_s = float(last.uptime) - float(first.uptime)
    if all(re.fullmatch(r"\d+\.\d{9}", date) for date in (first.date, last.date)):
        fine_s = (int(last.date.replace(".", "")) - int(first.date.replace(".", ""))) / 1e9
        if abs(fine_s - coarse_s) < _CLOCK_STEP_S and fine_s > 0:
            return fine_s
    return coarse_s
