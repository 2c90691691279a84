"""Finds the numbers in what a line has printed, and tells which of them may be its result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bisectperf.bench import quantities, saved_output
from bisectperf.bench.base import BadOutput, RunFailed
from bisectperf.bench.quantities import Quantity
from bisectperf.errors import UsageError
from bisectperf.journal import assumed_direction
from bisectperf.model import Better, PrintedResult
from bisectperf.system import text_files
from bisectperf.system.process import Result

_DO_SET_WORK = ("hackbench", "perf bench", "fs_mark")
# What these print when a line kills them, because they were only its load or its server.
_KILLED = {
    "hackbench": r"Signal \d+ caught",
    "iperf3": "iperf3: interrupt",
    "sockperf": "interrupted by signal",
    "stress-ng": "finished prematurely",
}
_MOST_LINES, _MOST_COLUMNS, _MOST_METRICS = 200, 300, 50  # at the end of each output


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{words.replace(' ', '|')})(?![a-z])")


_PER_SECOND = r"(?:/\s?|\bper[ _-]|_per_)(?:[mun]?s|sec|second|min|minute)(?![a-z])"
_RATE = _words("throughput bandwidth bw rate speed iops [kmg]?[pqrtfb]ps [kmgt]?flops mips ops_sec")
_LATENCY = _words(r"latency latencies lat rtt delay avg average mean median percentile p\d+ per each cost")
_SCORE = _words("score")
_WORK = _words(
    "ops operations iterations iters loops rounds requests transactions calls syscalls messages events count "
    "done completed processed total result"
)
_SUMMARY = _words("total overall aggregate final avg average mean")
_EXTREME = _words("min max minimum maximum best worst peak first")
# Settings, names and accidents.
_NO_RESULT = _words(
    "target limit interval timeout warm warmup sleep sleeping size threads? workers? cpus? cores? procs? pid "
    "tid seed checksum crc hash sum version port running starting start using will errors? failed failures? "
    "miss misses dropped loss std stddev stdev mdev deviation user sys system eta remaining left date "
    "timestamp status code exit rc line warning id resolution clock"
)
# These tell of a program that does a set amount of work, and the time of the whole line is the better figure.
_ASIDES = re.compile(
    r" records (in|out)| copied, |^(real|user|sys)\s|elapsed \S+CPU|\d#|\s#\s"
    r"| seconds (time elapsed|user|sys)"
    r"|^sent [\d,.]+ bytes |\d%.*(\||ETA|B/s)"
)
_DIRECTION = re.compile(
    r"\b(?:(?P<lower>lower|less|smaller|fewer|shorter)|higher|more|larger|bigger|greater|longer)"
    r"(?: (?:value|score|number|time|result)s?)?(?:[ -](?:is|are|the|means)[ -]| ?= ?| )better\b",
    re.IGNORECASE,
)
_SLASHED = re.compile(
    r"(?P<subject>(?<!\S)(?:[A-Za-z(\[][\w()\[\]-]*:? +){0,4})"
    r"(?P<labels>%?[A-Za-z]\w*(?:/%?[A-Za-z]\w*)+)(?P<note> *[(\[][^()\[\]]*[)\]])?[\s:=]+"
    r"(?P<values>\d[\d.]*[^\W\d]*(?: ?/ ?\d[\d.]*[^\W\d]*)+)(?P<unit>%| [^\W\d]+(?:/\w+)?(?![\w/:=]))?"
)
# The time in which some work was done, as in `Loops in 10 s: 48213` and `48213 forks in 10 seconds`.
_SPAN = (
    r"(?:\b(?:in|within|after|during|over|per) |\()\d[\d.]* ?(?:m?s|sec(?:ond)?s?|min(?:ute)?s?)\b\)?"
    r"(?![\s:=]+[\d.,]+ ?\w*(?:/| per ))"  # a rate needs none
)
_LABEL_WITH_SPAN = re.compile(rf"([A-Za-z][A-Za-z _-]{{0,60}}){_SPAN}[\s:=]+$")
_RATE_RANK, _LATENCY_RANK, _SCORE_RANK, _TIME_RANK, _COUNT_RANK, _OTHER_RANK = range(6)


@dataclass(frozen=True)
class Printed:
    metrics: dict[str, float] = field(default_factory=dict)
    results: tuple[PrintedResult, ...] = ()  # the most likely one first
    unread_tool: str = ""  # a known one whose output is there, but not as one whole report


@dataclass(frozen=True)
class _Number:
    result: PrintedResult
    value: float
    label: str
    rank: float | None  # None if it is no result


def read(result: Result, has_jobs: bool = False) -> Printed:
    """Raises RunFailed if a known tool has printed that it failed."""
    text, unread, is_killed = text_files.plain_characters(result.all_text), "", False
    metrics, results = dict[str, float](), list[PrintedResult]()
    for tool in saved_output.tools_in(text):
        try:
            figures = tool.figures(text)
        except BadOutput as error:
            if isinstance(error, RunFailed):
                if not (has_jobs and tool.name in _KILLED and re.search(_KILLED[tool.name], text)):
                    raise
                is_killed = True
            unread = tool.name  # a script may run it several times, or show only a part of its report
            continue
        for one, value in figures.items():
            name = f"{tool.name.replace(' ', '_')}.{one.name}" if one.name in metrics else one.name
            metrics[name] = value
            results.append(PrintedResult(name, one.better, one.unit, tool.name))
    if results:
        return Printed(metrics, tuple(results))
    printed = _of_labels(result)
    if not unread or (unread in _DO_SET_WORK and not is_killed):
        return printed
    rates = tuple(one for one in printed.results if one.better == "higher")  # its times are the set ones
    return replace(printed, results=rates, unread_tool=unread)


def _of_labels(result: Result) -> Printed:
    numbers: dict[str, _Number] = {}
    for stream in (result.stderr, result.stdout):
        text = text_files.plain_characters(stream.decode(errors="replace"))
        lines = [line.strip() for line in text.splitlines() if line.strip()][-_MOST_LINES:]
        for place, line in enumerate(map(_with_headings, ["", *lines], lines), 1):
            for number in _numbers_in(line, place == len(lines)) if len(line) <= _MOST_COLUMNS else ():
                # Of a label that comes again the last one counts, but one of several times is not the whole.
                earlier = numbers.pop(number.result.name, None)
                is_part = earlier and number.rank == _TIME_RANK
                numbers[number.result.name] = replace(number, rank=None) if is_part else number
    latest = [*reversed(numbers.values())]
    # A count is the result of a program that runs for a set time, and otherwise the amount of its work.
    is_set_time = all(_is_round_time(one.value) for one in latest if one.rank == _TIME_RANK)

    def order(number: _Number) -> tuple[float, bool, bool]:
        is_count = number.rank == _COUNT_RANK and is_set_time and float(f"{number.value:.2g}") != number.value
        rank = _SCORE_RANK if is_count else _OTHER_RANK + 1 if number.rank is None else number.rank
        return rank, bool(_EXTREME.search(number.label)), not _SUMMARY.search(number.label)

    kept = sorted(latest, key=order)[:_MOST_METRICS]
    results = tuple(one.result for one in kept if one.rank is not None and one.value > 0)
    return Printed({one.result.name: one.value for one in kept}, results)


def _with_headings(above: str, line: str) -> str:
    """A row of a table, as its rates and latencies with their headings for labels."""
    headings, cells = (re.split(r"[\s,|]+", text.strip("| ")) for text in (above, line))
    is_figure = [bool(re.fullmatch(r"\d[\d.]*\w{0,3}", cell)) for cell in cells]
    if (
        len(headings) == len(cells)
        and sum(is_figure) >= max(len(cells) - 1, 1)
        and not re.search(r"\b\d", above)
    ):
        columns = zip(map(str.lower, headings), cells, strict=True)
        signs = (re.compile(_PER_SECOND), _RATE, _LATENCY)
        return ", ".join(
            f"{name}: {cell}" for name, cell in columns if any(sign.search(name) for sign in signs)
        )
    return "" if re.search(r"(?<!\S)\d[\d.]*\s+\d[\d.]*\s+\d[\d.]*(?!\S)", line) else line


def _one_by_one(slashed: re.Match[str]) -> str:
    """Turns `rtt avg/max = 1/2 ms` into `rtt max: 2 ms, rtt avg: 1 ms`. The average is last, to decide."""
    labels, values = slashed["labels"].split("/"), slashed["values"].split("/")
    if len(labels) != len(values) or re.search(_PER_SECOND, slashed["labels"]):
        return slashed[0]
    subject, note, unit = (slashed[part] or "" for part in ("subject", "note", "unit"))
    pairs = sorted(zip(labels, values, strict=True), key=lambda pair: bool(_SUMMARY.search(pair[0].lower())))
    return ", ".join(f"{subject}{label}{note}: {value.strip()}{unit}" for label, value in pairs)


def _is_round_time(seconds: float) -> bool:
    """Whether it may be a set time, and the little by which a program overruns that."""
    return any(
        0 <= seconds - one <= 0.05 * one + 0.02 for one in (float(f"{seconds:.1g}"), int(seconds)) if one
    )


def _numbers_in(line: str, is_last: bool) -> Iterator[_Number]:
    line = _SLASHED.sub(_one_by_one, line)
    # In `threads=4 ops=9`, ops is no unit.
    line = re.sub(rf"({_SPAN})|(?<=\d)\s+(?=\w+[=:] ?\d)", lambda words: words[1] or ", ", line)
    # What is glued to other text, as in 99th, 2024-01-31 or 3/10, is a part of a label or of a name.
    found = [
        one
        for one in quantities.find(line)
        if one.well_formed
        and not re.match(r"\w|[-/]\d", line[one.end : one.end + 2])
        and not re.search(r"\w[-/.]$", line[: one.start])
    ]
    stated = _stated_directions(line, found)
    line = _DIRECTION.sub(lambda words: " " * len(words[0]), line)  # they are no part of a name
    start = 0
    for number, following in zip(found, [*(one.start for one in found[1:]), None], strict=False):
        before = re.split(r"[,;|]|\((?![^()]*\))", line[start : number.start])[-1]
        # The words after it are its unit, unless they label the next number.
        unit = re.split(r"[,;|()\[\]:=]", line[number.end : following])[0]
        if following is not None and re.search(r"[:=]", line[number.end : following]):
            is_apart = line[number.end + len(unit) :][:1] in ",;|)]"
            unit = unit if is_apart else "".join(re.findall(r"^\s*\w*/\w+(?=\s)", unit))
        elif following is not None and number.parts[0].word and not re.match(r"/| per ", unit):
            unit = ""
        start = number.end + len(re.sub(r"\s(in|took|at|after|for|avg|min|max)\s*$", "", unit))
        with contextlib.suppress(UsageError):
            # Without a sign of another locale, a comma before three digits marks thousands.
            value = number.value(f"{line} 1,000,000")
            after, ends_output = line[number.end : start], is_last and following is None
            label, work_rank = _beside_span(line, number, after)
            if one := _number(
                number, value, label or before, after, ends_output, stated.get(number), work_rank
            ):
                heads = re.match(r"\)?\s*[:=]", line[number.end :])
                if one.rank == _LATENCY_RANK and heads and re.search(f"{_SPAN}$", line[: number.end]):
                    one = replace(one, rank=_TIME_RANK)  # as in `Average loops per 10 s:`
                yield one if not _ASIDES.search(line) else _Number(one.result, value, one.label, None)


def _beside_span(line: str, number: Quantity, after: str) -> tuple[str, int | None]:
    """The label that such a time cuts off from a bare count, and the count's rank if the time looks set."""
    headed, part = _LABEL_WITH_SPAN.search(line[: number.start]), number.parts[0]
    span = headed or re.match(rf" [A-Za-z ]*s {_SPAN}", line[number.end :])
    is_bare = part.unit.kind == "count" and len(part.word) < 2 and not after.strip()
    label = f"{headed[1]}:" if headed and is_bare else ""
    if not span or re.search(r"\.[1-9]", span[0]):
        return label, None
    return label, _SCORE_RANK if label else _COUNT_RANK


def _stated_directions(line: str, numbers: list[Quantity]) -> dict[Quantity, Better]:
    """Words such as `lower is better` are about the number that they label, or else the one before them."""
    stated: dict[Quantity, Better] = {}
    for words in _DIRECTION.finditer(line):
        earlier = [one for one in numbers if one.start < words.start()]
        later = numbers[len(earlier) :]
        if not re.search(r"\w", line[: words.start()]):
            meant = later  # they head the whole line
        elif not earlier or (later and re.fullmatch(r"[\s)\]\"':=]*", line[words.end() : later[0].start])):
            meant = later[:1]
        else:
            meant = earlier[-1:]
        stated |= dict.fromkeys(meant, "lower" if words["lower"] else "higher")
    return stated


def _number(
    number: Quantity,
    value: float,
    before: str,
    after: str,
    is_last: bool,
    stated: Better | None,
    work_rank: int | None,  # if it was reached in a set time
) -> _Number | None:
    kind, word = number.parts[0].unit.kind, number.parts[-1].word
    has_colon = before.rstrip().endswith((":", "="))
    before, after = (re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower() for text in (before, after))
    # The name must not change with the size of the unit, as from MB/s to GB/s.
    stem = word[1:] if number.parts[0].unit.size != 1 else word
    unit = {"time": "time", "data": "bytes"}.get(kind, stem.lower()) + after
    label = f"{before} {word.lower()}{after}"
    is_time = kind == "time" or (kind == "count" and assumed_direction.guess(f"{before} {after}") == "lower")
    rank: int | None
    better: Better | None
    if kind != "time" and (re.search(_PER_SECOND, label) or (_RATE.search(label) and not is_time)):
        rank, better, shown = _RATE_RANK, "higher", "B/s" if kind == "data" else "ops/s" * ("ops/s" in label)
    elif is_time or re.search(r"cycles( per |/)", label):
        is_latency = _LATENCY.search(label) or "/" in label
        rank, better, shown = _LATENCY_RANK if is_latency else _TIME_RANK, "lower", "s" * (kind == "time")
    elif stated or _SCORE.search(label):
        rank, better, shown = _SCORE_RANK, "higher", ""
    elif work_rank or _WORK.search(label):
        is_work = _WORK.search(label) and not re.search("result|total|count", label)
        rank, better, shown = work_rank or _COUNT_RANK, "higher" if is_work else None, ""
    else:
        rank, better, shown = _OTHER_RANK if is_last and has_colon else None, None, ""
    is_clock = ":" in number.text and not re.search("elapsed|took|duration|wall", label)
    if _NO_RESULT.search(re.sub(r"(per[ _-]|/)\w+", "", label)) or after.lstrip().startswith("%"):
        rank = _OTHER_RANK if stated else None
    own = re.findall(r"[a-z][a-z\d]*|\d+th", before)
    name = own if has_colon and own else [*own, *re.findall(r"[a-z][a-z\d]*", unit.replace("/", " per "))]
    if is_clock or not (stated or re.search("[a-z]", label)):
        return None
    return _Number(
        PrintedResult("_".join(name[-6:]) or "number", stated or better, shown), value, label, rank
    )
