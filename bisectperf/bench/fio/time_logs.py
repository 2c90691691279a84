"""fio's logs over time: asked for, added up across jobs, and cut to the window."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bisectperf.bench.base import BadOutput, Metric, Series
from bisectperf.bench.fio import job_file, totals
from bisectperf.bench.fio.job_file import DIRECTIONS, Job, Section
from bisectperf.bench.fio.totals import Flow
from bisectperf.errors import UsageError

FOLDER_VARIABLE = "BISECTPERF_LOGS"
_HEADER = re.compile(r"^==> (.*) <==\n", re.MULTILINE)
_NAME = re.compile(r"(\d+)_(iops|bw|slat|clat|lat|clat_hist)\.(\d+)\.log")
# They change where the logs go or what a row means.
_OURS = re.compile(
    r"write_(iops|bw|lat)_log|per_job_logs"
    r"|log_(avg_msec|max_value|window_value|(alternate|unix)_epoch.*|compression.*|store_compressed)"
)
_ROWS = 2000  # of one log, unless the job file asks for more
_BIN_BITS = 6  # fio's histograms have 64 bins for each power of two

Array = NDArray[np.float64]


@dataclass(frozen=True)
class _Track:
    """The logs of one direction of one job, by kind. A row starts with its time in seconds."""

    section: Section
    direction: str
    rows: dict[str, Array]


class Logs:
    def __init__(self, job: Job, metric: Metric, window_s: float | None) -> None:
        self._job = job
        self._window_s = window_s
        words = metric.name.split(".") if window_s and not metric.from_command else [""]
        # A short group that does not decide, such as one that fills a file, counts whole.
        named = {one.group for one in job.sections if words[0] == f"group{one.group}"}
        self._deciding = named or {one.group for one in job.sections}
        for group in self._deciding if window_s else ():
            _check_window([one for one in job.sections if one.group == group], window_s or 0)
        self._histogram = words[-1].startswith("p")
        # Rates are sampled twice a second in any case. A latency log costs time at each I/O.
        self._latency = words[-1] == "mean" or any(one.has("write_lat_log") for one in job.sections)
        asked = [int(value) for value in job.values("log_avg_msec") if value.isdecimal() and int(value)]
        longest_s = max([job_file.seconds(value) or 0 for value in job.values("runtime")], default=0)
        step_ms = min(asked, default=max(500, longest_s * 1000 / _ROWS))
        self._step_ms = max(10, round(min(step_ms, window_s * 100) if window_s else step_ms))

    def job(self) -> Job:
        """The job with our logs in the place of its own."""
        return Job(tuple(self._logging(*pair) for pair in enumerate(self._job.sections)))

    def _logging(self, number: int, section: Section) -> Section:
        prefix, step = f"${{{FOLDER_VARIABLE}}}/{number}", str(self._step_ms)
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
        kept = [option for option in section.options if not _OURS.fullmatch(option[0])]
        return replace(section, options=(*kept, *ours.items()))

    def read(self, listing: str, whole: Sequence[Flow]) -> tuple[dict[str, Series], list[Flow]]:
        """From what `tail` prints of the logs: the series, and what the jobs did within the window."""
        tracks = list(self._tracks(listing))
        step_s = self._step_ms / 1000
        # fio writes no row while nothing completes, and none while its own timer is held up. Only the
        # total tells what a gap means.
        total = sum(flow.iops * flow.runtime_s for flow in whole)
        reach_s = min(
            (np.inf, step_s),
            key=lambda reach: abs(
                total - sum(float(_sum_until(one, "iops", np.inf, reach)) for one in tracks)
            ),
        )
        ends_s = {group: self._end_s(group, tracks, whole) for group in {flow.group for flow in whole}}
        tracks = [track for track in tracks if track.section.group in ends_s]
        series = self._series(tracks, ends_s, reach_s) if tracks else {}
        if not self._window_s:
            return series, []
        flows: list[Flow] = []
        for group, end_s in ends_s.items():
            own = [track for track in tracks if track.section.group == group]
            if own and end_s >= self._window_s - 2 * step_s:
                start_s = max(0.0, end_s - self._window_s)
                flows += [_within(track, start_s, end_s, reach_s, whole) for track in own]
            elif group in self._deciding:
                raise BadOutput(f"fio's logs do not cover the window of {self._window_s:g} s")
            else:
                flows += [flow for flow in whole if flow.group == group]
        return series, flows

    def _end_s(self, group: int, tracks: Sequence[_Track], whole: Sequence[Flow]) -> float:
        """The last moments of a run are in no row. A longer silence is a stall, and counts."""
        runtime_s = max(flow.runtime_s for flow in whole if flow.group == group)
        logged_s = max((one.rows["iops"][-1, 0] for one in tracks if one.section.group == group), default=0.0)
        return runtime_s if runtime_s - logged_s > 2.5 * self._step_ms / 1000 else float(logged_s)

    def _series(
        self, tracks: Sequence[_Track], ends_s: dict[int, float], reach_s: float
    ) -> dict[str, Series]:
        # Each job's log starts at 0, also behind a stonewall.
        lengths = np.zeros(self._job.sections[-1].stage + 1)
        for one in tracks:
            lengths[one.section.stage] = max(lengths[one.section.stage], ends_s[one.section.group])
        starts, step_s = np.cumsum(lengths) - lengths, self._step_ms / 1000
        edges = np.linspace(0, lengths.sum(), max(1, round(lengths.sum() / step_s)) + 1)

        def amounts(kind: str) -> Array:
            sums = [_sum_until(one, kind, edges - starts[one.section.stage], reach_s) for one in tracks]
            return np.asarray(np.diff(np.sum(sums, axis=0)))

        values = {"iops": amounts("iops") / np.diff(edges), "bw": amounts("bw") * 1024 / np.diff(edges)}
        if all("lat" in track.rows for track in tracks):
            values["lat"] = amounts("lat") / np.where(amounts("iops") > 0, amounts("iops"), np.nan)
        return {
            name: [(float(time), float(y)) for time, y in zip(edges[1:], ys, strict=True) if np.isfinite(y)]
            for name, ys in values.items()
        }

    def _tracks(self, listing: str) -> Iterator[_Track]:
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
                yield _Track(self._job.sections[number], DIRECTIONS[direction], logs)


def _check_window(group: Sequence[Section], window_s: float) -> None:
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


def _sum_until(track: _Track, kind: str, times: Array | float, reach_s: float) -> Array:
    """A rate's integral from the start; for a latency, its sum over all I/Os. A row holds for the time since
    the row before, or for `reach_s` if it follows a gap."""
    rows = track.rows["iops" if kind in totals.LATENCIES else kind]
    ends, rates = rows[:, 0], rows[:, 1]
    if kind in totals.LATENCIES:
        rates = rates * np.interp(ends, track.rows[kind][:, 0], track.rows[kind][:, 1])
    gaps = np.diff(ends, prepend=0.0)
    lengths = np.where(gaps > 1.5 * reach_s, reach_s, gaps)
    sums = np.cumsum(rates * lengths)
    knots = np.column_stack([ends - lengths, ends]).ravel()
    return np.asarray(np.interp(times, knots, np.column_stack([sums - rates * lengths, sums]).ravel()))


def _within(track: _Track, start_s: float, end_s: float, reach_s: float, whole: Sequence[Flow]) -> Flow:
    def amount(kind: str) -> float:
        return float(np.diff(_sum_until(track, kind, np.array([start_s, end_s]), reach_s))[0])

    count, length_s = amount("iops"), end_s - start_s
    means = {kind: amount(kind) / count for kind in totals.LATENCIES if kind in track.rows and count}
    bins: Counter[float] = Counter()
    if (rows := track.rows.get("clat_hist")) is not None:
        middles = rows[:, 0] - np.diff(rows[:, 0], prepend=0.0) / 2
        counts = rows[middles > start_s, 3:].sum(axis=0)
        bins.update({_bin_value(index): int(number) for index, number in enumerate(counts) if number})
    percents = {percent for flow in whole for percent in flow.percentiles.get("clat", {})} if bins else ()
    table = {percent: totals.percentile(bins, percent) for percent in sorted(percents)}
    rates = count / length_s, amount("bw") * 1024 / length_s
    return Flow(
        track.section.group, track.direction, *rates, length_s, means, {"clat": table}, {"clat": bins}
    )


def _bin_value(index: int) -> float:
    """The middle of a bin, in nanoseconds. The first 128 are 1 wide, and each further 64 twice as wide."""
    doublings, place = divmod(index, 1 << _BIN_BITS)
    if doublings < 2:
        return float(index)
    return ((1 << _BIN_BITS) + place + 0.5) * (1 << (doublings - 1))
