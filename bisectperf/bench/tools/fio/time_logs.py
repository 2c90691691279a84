"""Makes fio write logs over time, adds them up across jobs, and cuts them to the window."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bisectperf.bench.base import BadOutput, Metric, Series
from bisectperf.bench.tools.fio import job_file, totals
from bisectperf.bench.tools.fio.job_file import DIRECTIONS, JobFile, JobSection
from bisectperf.bench.tools.fio.totals import IoStats, Latency
from bisectperf.errors import UsageError

_HEADER = re.compile(r"^==> (.*) <==\n", re.MULTILINE)
_NAME = re.compile(r"(\d+)_(iops|bw|slat|clat|lat|clat_hist)\.(\d+)\.log")
# They change where the logs go or what a row means.
_REPLACED_OPTIONS = re.compile(
    r"write_(iops|bw|lat)_log|per_job_logs"
    r"|log_(avg_msec|max_value|window_value|(alternate|unix)_epoch.*|compression.*|store_compressed)"
)
_ROWS = 2000  # of one log, unless the job file asks for more
_BIN_BITS = 6  # fio's histograms have 64 bins for each power of two

Array = NDArray[np.float64]


@dataclass(frozen=True)
class _JobLogs:
    """The logs of one direction of one job, by kind. A row starts with its time in seconds."""

    section: JobSection
    direction: str
    rows: dict[str, Array]


class TimeLogs:
    def __init__(self, job: JobFile, metric: Metric, window_s: float | None) -> None:
        self._job = job
        self._window_s = window_s
        words = metric.name.split(".") if window_s and not metric.from_command else [""]
        # The window need not fit a group that the metric is not about, such as one that fills a file.
        named = {one.group for one in job.sections if words[0] == f"group{one.group}"}
        self._windowed_groups = named or {one.group for one in job.sections}
        for group in self._windowed_groups if window_s else ():
            _check_window([one for one in job.sections if one.group == group], window_s or 0)
        self._histogram = words[-1].startswith("p")
        # Rates are sampled twice a second in any case. A latency log costs time at each I/O.
        self._latency = words[-1] == "mean" or any(one.has("write_lat_log") for one in job.sections)
        asked = [int(value) for value in job.values("log_avg_msec") if value.isdecimal() and int(value)]
        longest_s = max([job_file.seconds(value) or 0 for value in job.values("runtime")], default=0)
        step_ms = min(asked, default=max(500, longest_s * 1000 / _ROWS))
        self._step_ms = max(10, round(min(step_ms, window_s * 100) if window_s else step_ms))

    def job(self) -> JobFile:
        """The job with our logs in the place of its own."""
        return JobFile(tuple(self._logging(*pair) for pair in enumerate(self._job.sections)))

    def _logging(self, number: int, section: JobSection) -> JobSection:
        prefix, step = f"${{{job_file.LOG_FOLDER_VARIABLE}}}/{number}", str(self._step_ms)
        ours = {"write_iops_log": prefix, "write_bw_log": prefix, "log_avg_msec": step}
        # A row is then one sample, not a mean that leaves out the samples without any I/O.
        ours |= {"iopsavgtime": step, "bwavgtime": step}
        if self._latency:
            ours["write_lat_log"] = prefix
        if self._histogram and self._window_s:
            every_ms = str(max(10, round(self._window_s * 100)))
            ours |= {"write_hist_log": prefix, "log_hist_msec": every_ms, "log_hist_coarseness": "0"}
        if section.get("stats") == "0":  # a background load, which the report leaves out too
            ours = {}
        kept = [option for option in section.options if not _REPLACED_OPTIONS.fullmatch(option[0])]
        return replace(section, options=(*kept, *ours.items()))

    def read(self, listing: str, whole: Sequence[IoStats]) -> tuple[dict[str, Series], list[IoStats]]:
        """From what `tail` prints of the logs: the series, and what the jobs did within the window."""
        job_logs = list(self._split(listing))
        step_s = self._step_ms / 1000
        # fio writes no row while nothing completes, and none while its own timer is held up. Only the
        # total tells what a gap means.
        total = sum(stat.iops * stat.runtime_s for stat in whole)
        row_span_s = min(
            (np.inf, step_s),
            key=lambda span_s: abs(
                total - sum(float(_sum_until(one, "iops", np.inf, span_s)) for one in job_logs)
            ),
        )
        ends_s = {group: self._end_s(group, job_logs, whole) for group in {stat.group for stat in whole}}
        job_logs = [log for log in job_logs if log.section.group in ends_s]
        series = self._series(job_logs, ends_s, row_span_s) if job_logs else {}
        if not self._window_s:
            return series, []
        stats: list[IoStats] = []
        for group, end_s in ends_s.items():
            own = [log for log in job_logs if log.section.group == group]
            if own and end_s >= self._window_s - 2 * step_s:
                start_s = max(0.0, end_s - self._window_s)
                stats += [_within(log, start_s, end_s, row_span_s, whole) for log in own]
            elif group in self._windowed_groups:
                raise BadOutput(f"fio's logs do not cover the window of {self._window_s:g} s")
            else:
                stats += [stat for stat in whole if stat.group == group]
        return series, stats

    def _end_s(self, group: int, job_logs: Sequence[_JobLogs], whole: Sequence[IoStats]) -> float:
        """The last moments of a run are in no row. A longer silence is a stall, and counts."""
        runtime_s = max(stat.runtime_s for stat in whole if stat.group == group)
        logged_s = max(
            (one.rows["iops"][-1, 0] for one in job_logs if one.section.group == group), default=0.0
        )
        return runtime_s if runtime_s - logged_s > 2.5 * self._step_ms / 1000 else float(logged_s)

    def _series(
        self, job_logs: Sequence[_JobLogs], ends_s: dict[int, float], row_span_s: float
    ) -> dict[str, Series]:
        # Each job's log starts at 0, also behind a stonewall.
        lengths = np.zeros(self._job.sections[-1].stage + 1)
        for one in job_logs:
            lengths[one.section.stage] = max(lengths[one.section.stage], ends_s[one.section.group])
        starts, step_s = np.cumsum(lengths) - lengths, self._step_ms / 1000
        edges = np.linspace(0, lengths.sum(), max(1, round(lengths.sum() / step_s)) + 1)

        def amounts(kind: str) -> Array:
            sums = [_sum_until(one, kind, edges - starts[one.section.stage], row_span_s) for one in job_logs]
            return np.asarray(np.diff(np.sum(sums, axis=0)))

        values = {"iops": amounts("iops") / np.diff(edges), "bw": amounts("bw") * 1024 / np.diff(edges)}
        if all("lat" in log.rows for log in job_logs):
            values["lat"] = amounts("lat") / np.where(amounts("iops") > 0, amounts("iops"), np.nan)
        return {
            name: [(float(time), float(y)) for time, y in zip(edges[1:], ys, strict=True) if np.isfinite(y)]
            for name, ys in values.items()
        }

    def _split(self, listing: str) -> Iterator[_JobLogs]:
        found: dict[tuple[int, int, int], dict[str, Array]] = {}
        parts = _HEADER.split(listing)
        for name, text in zip(parts[1::2], parts[2::2], strict=True):
            if (match := _NAME.fullmatch(name)) and text.strip():
                rows = rows_of(text)
                histogram = match[2] == "clat_hist"
                directions = rows[:, 1 if histogram else 2]
                for direction in set(directions) & {0, 1, 2}:
                    own = rows[(directions == direction) & (rows[:, 0] > 0)]
                    if len(own):
                        found.setdefault((int(match[1]), int(match[3]), int(direction)), {})[match[2]] = own
        for (number, _, direction), logs in found.items():
            if "iops" in logs and "bw" in logs:
                yield _JobLogs(self._job.sections[number], DIRECTIONS[direction], logs)


def _check_window(group: Sequence[JobSection], window_s: float) -> None:
    if all((job_file.seconds(section.get("runtime")) or window_s) < window_s for section in group):
        raise UsageError(f"benchmark.window is {window_s:g} s, longer than the job's runtime")
    # Each job's log has its own clock.
    if len({tuple(map(section.get, ("startdelay", "ramp_time", "wait_for"))) for section in group}) > 1:
        raise UsageError(
            "benchmark.window needs the jobs of a group to start together",
            "Give them the same startdelay, ramp_time and wait_for, or part them with new_group.",
        )


def rows_of(text: str) -> Array:
    """A log's rows, with the time in seconds."""
    try:
        rows = np.array([line.split(",") for line in text.strip().split("\n")], dtype=np.float64)
    except ValueError as error:
        raise BadOutput("a log of fio is garbled, or too long; a larger log_avg_msec shortens it") from error
    if rows.shape[1] < 4 or not np.isfinite(rows).all():
        raise BadOutput("a log of fio is garbled")
    rows[:, 0] /= 1000
    return rows


def _sum_until(log: _JobLogs, kind: str, times: Array | float, row_span_s: float) -> Array:
    """A rate's integral from the start; for a latency, its sum over all I/Os. A row holds for the time since
    the row before, or for `row_span_s` if it follows a gap."""
    rows = log.rows["iops" if kind in totals.LATENCIES else kind]
    ends, rates = rows[:, 0], rows[:, 1]
    if kind in totals.LATENCIES:
        rates = rates * np.interp(ends, log.rows[kind][:, 0], log.rows[kind][:, 1])
    gaps = np.diff(ends, prepend=0.0)
    lengths = np.where(gaps > 1.5 * row_span_s, row_span_s, gaps)
    sums = np.cumsum(rates * lengths)
    knots = np.column_stack([ends - lengths, ends]).ravel()
    return np.asarray(np.interp(times, knots, np.column_stack([sums - rates * lengths, sums]).ravel()))


def _within(
    log: _JobLogs, start_s: float, end_s: float, row_span_s: float, whole: Sequence[IoStats]
) -> IoStats:
    def amount(kind: str) -> float:
        return float(np.diff(_sum_until(log, kind, np.array([start_s, end_s]), row_span_s))[0])

    count, length_s = amount("iops"), end_s - start_s
    means = {kind: amount(kind) / count for kind in totals.LATENCIES if kind in log.rows and count}
    bins: Counter[float] = Counter()
    if (rows := log.rows.get("clat_hist")) is not None:
        middles = rows[:, 0] - np.diff(rows[:, 0], prepend=0.0) / 2
        counts = rows[middles > start_s, 3:].sum(axis=0)
        bins.update({_bin_value(index): int(number) for index, number in enumerate(counts) if number})
    percents = {percent for stat in whole for percent in stat.latency("clat").percentiles} if bins else ()
    table = {percent: totals.percentile(bins, percent) for percent in sorted(percents)}
    latencies = {kind: Latency(mean) for kind, mean in means.items()}
    latencies["clat"] = Latency(means.get("clat", 0.0), table, bins)
    bw = amount("bw") * 1024 / length_s
    return IoStats(log.section.group, log.direction, count / length_s, bw, length_s, latencies)


def _bin_value(index: int) -> float:
    """The middle of a bin, in nanoseconds. The first 128 are 1 wide, and each further 64 twice as wide."""
    doublings, place = divmod(index, 1 << _BIN_BITS)
    if doublings < 2:
        return float(index)
    return ((1 << _BIN_BITS) + place + 0.5) * (1 << (doublings - 1))
