"""The tools that are known by what they print, even inside a script."""

from __future__ import annotations

import re
import statistics
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from bisectperf.bench import quantities
from bisectperf.bench.base import BadOutput, Metric, RunFailed, duration, latency, rate, refuse, sign_of
from bisectperf.bench.tools.base import ToolBenchmark

Figures = dict[Metric, float]  # the one that decides comes first

N = r"\d{1,20}(?:\.\d{1,20})?(?:e[-+]\d{1,2})?"
TIME = rf"({N}) ?(ns|us|\u00b5s|ms|s|m|h)\b"
REQUESTS = rate("requests", "requests/s")


class Report(ToolBenchmark):
    """Without a `program` and a `plan`, it takes no line, which then runs as it is."""

    line_start: ClassVar[str]  # a regular expression for the beginning of a line that runs it

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        return {metric.name: value for metric, value in cls.figures(text).items()}

    @classmethod
    def figures(cls, text: str) -> Figures:
        figures = cls._read(" ".join(text.split()) + " ")
        if not figures:
            raise BadOutput(f"the result of {cls.name} is missing, cut short or garbled")
        if not next(iter(figures.values())):
            raise RunFailed(f"{cls.name} failed to measure anything: its result is 0")
        return figures

    @classmethod
    @abstractmethod
    def _read(cls, text: str) -> Figures:
        """A mail may have broken the lines, so it gets them joined."""


def _seconds(number: str, word: str) -> float:
    unit = quantities.unit_of(word)
    return quantities.rounded(float(number) * (unit.size if unit else 1))


def nanoseconds(number: str, word: str) -> float:
    return quantities.rounded(_seconds(number, word) * 1e9)


def of_cases(cases: Iterable[tuple[str, Figures]]) -> Figures:
    """Repeats of a case are averaged. Of several cases, the geometric mean decides."""
    values: dict[str, dict[Metric, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, figures in cases:
        for metric, value in figures.items():
            values[re.sub(r"[^\w/=-]+", "_", re.sub(r"[()]", "", name))][metric].append(value)
    means = {name: {one: statistics.fmean(own[one]) for one in own} for name, own in values.items()}
    if len(means) < 2:
        return next(iter(means.values()), {})
    first = next(iter(next(iter(means.values()))))
    all_values = [own[first] for own in means.values() if first in own]
    overall = {first: statistics.geometric_mean(all_values) if all(all_values) else 0.0}
    return overall | {
        replace(one, name=f"{name}.{one.name}"): value
        for name, own in means.items()
        for one, value in own.items()
    }


class Hyperfine(Report):
    name = "hyperfine"
    line_start = "hyperfine "
    sign = sign_of(r"Time \((mean|abs) [^)]{1,9}\):")

    @classmethod
    def _read(cls, text: str) -> Figures:
        refuse(r"Error: .{0,200}terminated with (a )?non-zero exit code", text, "hyperfine")
        cases = []
        for number, part in enumerate(re.split(r"Time \((?:mean|abs) [^)]{1,9}\): ", text)[1:], 1):
            if mean := re.match(TIME, part):
                figures = {duration("time.mean"): _seconds(*mean.groups())}
                if span := re.search(rf"Range \(min \S+ max\): {TIME} \S+ {TIME}", part):
                    figures[duration("time.min")] = _seconds(span[1], span[2])
                    figures[duration("time.max")] = _seconds(span[3], span[4])
                cases.append((f"command{number}", figures))
        return of_cases(cases)


class Schbench(Report):
    name = "schbench"
    line_start = "schbench "
    sign = sign_of(r"[Ll]atenc(y|ies) percentiles \(usec\)|avg worker transfer:")

    @classmethod
    def _read(cls, text: str) -> Figures:
        """It reports every few seconds, and last on the whole run.

        Before 2023 it had one table, and no rate.
        """
        figures: Figures = {}
        if found := re.findall(rf"avg worker transfer: ({N}) ops/sec", text):
            figures[rate("ops", "ops/s")] = float(found[-1])
        if found := re.findall(rf"(?:average|avg) rps: ({N}) ", text):
            figures[REQUESTS] = float(found[-1])
        elif "RPS percentiles" in text and "final rps goal" not in text:
            return {}
        tables = re.split(r"(?i)\b(?:(Wakeup|Request) )?(Latenc(?:y|ies)|RPS) percentiles \(", text)
        for kind, what, table in zip(tables[1::3], tables[2::3], tables[3::3], strict=True):
            rows = re.findall(rf"({N})th: (\d{{1,20}}) ", table) if what != "RPS" and "max=" in table else []
            for share, value in sorted(rows, key=lambda row: float(row[0]) != 99):
                name = f"{kind.lower()}.latency" if kind else "latency"
                figures[latency(f"{name}.p{float(share):g}")] = nanoseconds(value, "us")
        if not figures.keys() & {REQUESTS, rate("ops", "ops/s")} and (
            found := re.findall(rf" rps: ({N}) p9", text)
        ):
            figures[REQUESTS] = float(found[-1])  # the user has set this rate, so the latency decides
        return figures


class OpensslSpeed(Report):
    name = "openssl speed"
    line_start = "openssl speed "
    sign = sign_of(
        r"1000s of bytes per second|\b(sign/s verify/s|op op/s|encaps/s decaps/s)|\+DTP?:\S+:\d|Got: \+F"
    )

    @classmethod
    def _read(cls, text: str) -> Figures:
        """Each cell of its tables is a case."""
        cases: list[tuple[str, Figures]] = []
        header = re.search(r"\btype((?: \d+ bytes)+)|(?<!Got: )\+H((?::\d+)+)", text)
        sizes = re.findall(r"\d+", header[0]) if header else []
        name = r"(?<!\S)((?:(?!bytes )\S+ (?=(?:cbc|ede3|ige) ))?[A-Za-z]\S*)"
        rows = re.findall(rf"{name}((?: \d+\.\d\dk(?= ))+)", text)
        for cipher, row in rows or re.findall(r"(?<!Got: )\+F:\d+:([^:]+)((?::\d+\.\d\d)+)", text):
            cells = re.findall(rf"({N})(k?)", row)
            if sizes and len(cells) != len(sizes):
                return {}
            for size, (value, k) in zip(sizes or range(1, len(cells) + 1), cells, strict=True):
                cases.append((f"{cipher}/{size}", {rate("bw", "B/s"): float(value) * (1000 if k else 1)}))
        for columns, table in re.findall(r"((?: [a-z.]+/s)+)((?:(?! [a-z.]+/s ).)*)", text):
            operations = re.findall(r"[a-z]{2,}", columns)
            row = rf"(?: {N}s){{{len(operations)}}}((?: \d+\.\d){{{len(operations)}}})(?= )"
            for key, cells in re.findall(rf" (\S.{{0,40}}?){row}", table):
                for operation, value in zip(operations, cells.split(), strict=True):
                    cases.append((f"{key}/{operation}", {rate("ops", "ops/s"): float(value)}))
        return of_cases(cases)


class GoBenchmark(Report):
    name = "Go"
    line_start = r"go test .*-bench|\S+ .*-test\.bench"
    sign = sign_of(r"\bBenchmark[^a-z\s:]\S{0,200} \d+ [\d.]+ ns/op")

    @classmethod
    def _read(cls, text: str) -> Figures:
        refuse(r"--- FAIL: \S+", text, "a benchmark of Go")
        cases = []
        # What a benchmark prints comes between its name and its figures.
        for part in re.split(r"(?<!\S)Benchmark(?=[^a-z\s:])", text)[1:]:
            if found := re.search(rf" \d+ ({N}) ns/op (?:({N}) MB/s )?", part):
                figures = {latency("latency.mean"): float(found[1])}
                figures |= {rate("bw", "B/s"): float(found[2]) * 1e6} if found[2] else {}
                cases.append((re.sub(r"-\d+$", "", part.split()[0]), figures))
        return of_cases(cases)


class GoogleBenchmark(Report):
    name = "Google Benchmark"
    line_start = r"\S+ .*--benchmark_(filter|min_time|repetitions)"
    sign = sign_of(r'Time CPU Iterations|name,iterations,real_time,|"real_time": \S+ "cpu_time":')

    @classmethod
    def _read(cls, text: str) -> Figures:
        """Its table, its CSV or its JSON."""
        refuse(
            r"""\S+ ERROR OCCURRED: '[^']*'|"error_occurred": true|,true,"[^"]*\"""",
            text,
            "a Google benchmark",
        )
        rows = [found[:3] for found in re.findall(rf"(?<!\S)(\S+) {TIME} {TIME} \d+ ", text)]
        rows += re.findall(rf'"([^"]+)",\d+,({N}),{N},(\w+),', text)
        rows += re.findall(
            rf'"name": "([^"]+)",[^{{}}]*?"real_time": ({N}),[^{{}}]*?"time_unit": "(\w+)"', text
        )
        # Of the figures that sum up repeats, the mean counts only where the repeats are not shown.
        own = [row for row in rows if not re.search(r"_(mean|median|stddev|cv|BigO|RMS)$", row[0])]
        own = own or [(name.removesuffix("_mean"), *time) for name, *time in rows if name.endswith("_mean")]
        return of_cases((name, {latency("latency.mean"): nanoseconds(*time)}) for name, *time in own)
