"""Reads sysbench's report. It goes by the layout, since that changed even within versions."""

from __future__ import annotations

import math
import re

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, must_agree, refuse

FATAL = re.compile(r"\b(FATAL|PANIC): .*", re.MULTILINE)
_N = r"(\d{1,20}(?:\.\d+)?)"
_RATE = r"(\d{1,20}\.\d\d)"
_MS = f"{_RATE}(?:ms)?"
_END = re.compile(rf"^ *execution time \(avg/stddev\): +{_N}/\d+\.\d\d *$", re.MULTILINE | re.ASCII)
_SHORT_END = re.compile(r"^ *sum: +\d+\.\d\d *$", re.MULTILINE | re.ASCII)  # of fileio in 1.1
# Lines of a report, as opposed to prose that mentions them.
_BEGUN = re.compile(r"Threads started!|^ *total time: +[\d.]*s? *$|^ *(read|write): +IOPS=", re.MULTILINE)
_NEW_FILE_RATES = re.compile(r"(read|write|fsync): +IOPS=")
_DEBUG = re.compile(r"^ *DEBUG: .*\n?", re.MULTILINE)
_START = re.compile(r"^ *Threads started! *$", re.MULTILINE)
_EVENT_TIME = "total time taken by event execution"  # only before 1.0
_MIB = float(1 << 20)


def parse(text: str) -> dict[str, float]:
    return read(text, saved=True)[0]


def read(text: str, saved: bool = False) -> tuple[dict[str, float], float]:
    """The metrics, and the seconds that they cover: those since the last checkpoint, if it says."""
    refuse(FATAL, text, "sysbench")
    text = _DEBUG.sub("", text)
    short = bool(_NEW_FILE_RATES.search(text)) and not re.search(r"total number of events: ", text)
    ends = [0, *(match.end() for match in (_SHORT_END if short else _END).finditer(text))]
    checkpoints = text.count("Checkpoint report:")
    if len(ends) - 1 <= checkpoints or _BEGUN.search(text, ends[-1]):
        raise BadOutput("sysbench's report is missing or cut short")
    if len(ends) - 2 > checkpoints:
        raise BadOutput(SEVERAL_RUNS)
    # sysbench reads its clocks and counters one after the other, at a checkpoint even while its threads
    # go on. On a busy host they differ, and that must not cost a run of our own.
    head = None if checkpoints else _START.search(text, 0, ends[-1])  # prose may come before it
    report = _Report(
        text[head.start() if head else ends[-2] : ends[-1]], (0.05 if checkpoints else 0.0) if saved else None
    )
    if short:
        rates = _file_rates(report)
        if not rates.get("iops"):
            raise BadOutput("sysbench did no I/O")
        # With --file-fsync-all, a write and its fsync are one event.
        fsync_events = 0.0 if "fsync() after each write" in text else rates["fsyncs"]
        return {"events": rates["iops"] + fsync_events} | rates | _latencies(report, None), math.inf
    length_s = report.time_s()
    if checkpoints and _EVENT_TIME not in report.text:  # before 1.0, a checkpoint resets the time too
        length_s -= _Report(text[ends[-3] : ends[-2]]).time_s()
    (events,) = report.need(f"total number of events: +{_N}")
    if not events or length_s <= 0:
        raise BadOutput("sysbench did no work")
    # Since 1.0 the events count anew after a checkpoint, and the total time does not.
    if not checkpoints and "Threads started" not in text and float(_END.findall(text)[-1]) < 0.9 * length_s:
        raise BadOutput("sysbench's report lacks its start, without which its time cannot be trusted")
    if threads := _Report(text).find(f"Number of threads: {_N}"):
        (each,) = report.need(rf"events \(avg/stddev\): +{_N}/[\d.]+")
        report.check("the number of events", events, each * threads[0])
    metrics = {"events": events / length_s}
    metrics |= _file_rates(report) | _memory_rate(report, length_s)
    metrics |= _database_rates(report, events, length_s)
    for pattern in (f"events per second: +{_N}", rf"events/s \(eps\): +{_N}"):
        if (printed := report.find(pattern)) and not checkpoints:
            report.check_rate("events per second", printed[0], events, length_s)
    return metrics | _latencies(report, events), length_s


class _Report:
    def __init__(self, text: str, leeway: float | None = None) -> None:
        self.text = text
        self._leeway = leeway  # between figures that should agree; None if they are not compared

    def check(self, what: str, stated: float, implied: float, slack: float = 0.0) -> None:
        if self._leeway is not None:
            must_agree(what, stated, implied, slack + self._leeway * stated)

    def check_rate(self, what: str, rate: float, amount: float, length_s: float) -> None:
        self.check(what, rate, amount / length_s, 0.01 + (0.01 + rate * 0.01) / length_s)

    def find(self, line: str) -> tuple[float, ...]:
        """The numbers in the line that matches as a whole; none if there is no such line."""
        found = {match.groups() for match in re.finditer(f"^ *{line} *$", self.text, re.MULTILINE | re.ASCII)}
        if len(found) > 1:
            raise BadOutput(f"sysbench's report is garbled: it has {_label(line)!r} twice")
        return tuple(map(float, found.pop())) if found else ()

    def need(self, line: str) -> tuple[float, ...]:
        if not (found := self.find(line)):
            raise BadOutput(f"sysbench's report is garbled: it has no readable line {_label(line)!r}")
        return found

    def time_s(self) -> float:
        return (self.find(f"time elapsed: +{_N}s") or self.need(f"total time: +{_N}s"))[0]


def _label(line: str) -> str:
    return re.split(r"[:(]", line.replace(_N, "N").replace(_RATE, "N"))[0].replace("\\", "").strip()


def _file_rates(report: _Report) -> dict[str, float]:
    if re.search(r"reads/s:|written, MiB/s:", report.text):  # 1.0
        reads, writes, fsyncs = (
            report.need(f"{name}/s: +{_RATE}")[0] for name in ("reads", "writes", "fsyncs")
        )
        read, written = (report.need(f"{name}, MiB/s: +{_RATE}")[0] * _MIB for name in ("read", "written"))
    elif _NEW_FILE_RATES.search(report.text):  # 1.1
        (reads, read), (writes, written) = (
            report.need(rf"{name}: +IOPS={_N} {_N} MiB/s \([\d.]+ MB/s\)") for name in ("read", "write")
        )
        (fsyncs,), read, written = report.need(f"fsync: +IOPS={_RATE}"), read * _MIB, written * _MIB
    elif re.search("Total transferred|Requests/sec executed", report.text):  # 0.4 and 0.5
        return _old_file_rates(report)
    else:
        return {}
    rates = {"bw": read + written, "iops": reads + writes, "fsyncs": fsyncs}
    return rates | {"read.bw": read, "write.bw": written, "read.iops": reads, "write.iops": writes}


def _old_file_rates(report: _Report) -> dict[str, float]:
    """Its Kb, Mb and Gb are powers of 1024 bytes."""
    reads, writes, fsyncs, total = report.need(
        f"Operations performed: +{_N} (?i:reads?), {_N} (?i:writes?), {_N} Other = {_N} Total"
    )
    report.check("the number of operations", total, reads + writes + fsyncs)
    size = rf"{_N}([KMGT]?)b"
    line = rf"^ *Read {size} +Written {size} +Total transferred {size} +\({size}/sec\) *$"
    if not (match := re.search(line, report.text, re.MULTILINE | re.ASCII)):
        raise BadOutput("sysbench's report is garbled: it has no readable line 'Total transferred'")
    read, written, both, bw = (
        float(match[group]) * 1024.0 ** " KMGT".index(match[group + 1] or " ") for group in (1, 3, 5, 7)
    )
    report.check("the amount transferred", both, read + written)
    (iops,) = report.need(f"{_RATE} Requests/sec executed")
    report.check_rate("the rate of requests", iops, reads + writes, report.time_s())
    if not (both and reads + writes):
        raise BadOutput("sysbench did no I/O")
    rates = {"bw": bw, "iops": iops, "fsyncs": iops * fsyncs / (reads + writes)}
    rates |= {"read.bw": bw * read / both, "write.bw": bw * written / both}
    return rates | {
        "read.iops": iops * reads / (reads + writes),
        "write.iops": iops * writes / (reads + writes),
    }


def _memory_rate(report: _Report, length_s: float) -> dict[str, float]:
    if not re.search(r"B transferred|Mi?B/sec\)", report.text):  # as with --memory-oper=none
        return {}
    amount, rate = report.need(rf"{_N} Mi?B transferred \({_N} Mi?B/sec\)")
    report.check_rate("the bandwidth", rate, amount, length_s)
    return {"bw": rate * _MIB}


def _database_rates(report: _Report, events: float, length_s: float) -> dict[str, float]:
    if not re.search(r"queries performed|transactions:", report.text):
        return {}
    count, rate = report.need(rf"transactions: +{_N} +\({_N} per sec\.\)")
    report.check_rate("transactions per second", rate, count, length_s)
    (queries,) = report.need(f"total: +{_N}")
    parts = sum(report.need(f"{name}: +{_N}")[0] for name in ("read", "write", "other"))
    report.check("the number of queries", queries, parts)
    if rate >= 10:  # it then has digits enough, and its time was taken together with the count
        length_s = count / rate
    # 0.5 counts only COMMIT statements, and a script in autocommit mode sends none. 1.0 counts the events.
    return {"transactions": (count or events) / length_s, "queries": queries / length_s}


def _latencies(report: _Report, events: float | None) -> dict[str, float]:
    least, mean, most = (report.need(f"{name}: +{_MS}")[0] for name in ("min", "avg", "max"))
    if not least <= mean <= most:
        raise BadOutput("sysbench's report is garbled: the mean latency is not between its min and max")
    if events:  # the sum has more digits than the mean, which is 0.00 for a quick test
        old = report.find(f"{_EVENT_TIME}: +{_N}s?")
        sum_ms = old[0] * 1e3 if old else report.need(f"sum: +{_MS}")[0]
        report.check("the mean latency", mean, sum_ms / events, 0.01 + 0.1 / events)
        mean = sum_ms / events
    found = {"mean": mean, "min": least, "max": most}
    line = rf"(?:approx\. +)?(\d+)(?:th)? percentile: +{_MS}"
    if percentile := report.find(line):
        found[f"p{percentile[0]:g}"] = percentile[1]
    # A latency that is printed as 0.00 was too short to tell.
    return {f"latency.{name}": value * 1e6 for name, value in found.items() if value}
