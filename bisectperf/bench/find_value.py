"""The value in a command's output: its last line, or the number that `benchmark.pattern` points at."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from bisectperf.bench import quantities
from bisectperf.bench.base import BadOutput
from bisectperf.bench.quantities import ONE, Quantity, Unit
from bisectperf.errors import UsageError
from bisectperf.system.process import Result

_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\ufeff")
_AFTER_A_VALUE = r"(?:\s*(?:elapsed|[^\W\d]*/[^\W\d]+))?[.,;]?"
_ABOUT_TIME = re.compile(r"elapsed|real|wall|time|total|took|duration", re.IGNORECASE)
_SPACED = re.compile(r"(?:^|[:=])\s*+([1-9][0-9]{0,2}(?: [0-9]{3})+)(?:[.,][0-9]+)? ?[^\W\d]")
_LINE_LIMIT = 1000  # on either side of the number
_LOOK_BACK = 200  # numbers, in the search for a line that the pattern has missed
# What a minimum or maximum starts from: INT_MAX, UINT_MAX, and from LONG_MAX up or from FLT_MIN down.
_UNSET, _LARGEST, _SMALLEST = (2**31 - 1, 2**32 - 1), 9e18, 1e-37
_WITH_ITS_UNIT = r"Put the whole number and its unit into the group, such as (\S+) or ([0-9.,]+ ?\w+)."


class Value(NamedTuple):
    number: float  # in the unit that the pattern names, or else in seconds, bytes or pieces
    unit: float = 1.0  # how many of those make the unit that was printed, if the group leaves that out


def read_value(result: Result, pattern: str = "") -> Value:
    """The last line of the output, or the number at the first group of the pattern's last match."""
    if pattern:
        return Pattern(pattern).read(result)
    hint = "; benchmark.pattern can pick one out"
    return Value(_last_line(result, "the benchmark's result", hint))


def read_metric_command(result: Result) -> float:
    return _last_line(result, "the last line of benchmark.metric_command")


def _last_line(result: Result, what: str, hint: str = "") -> float:
    text = _COLOURS.sub("", result.text).strip().replace("\r", "\n").rpartition("\n")[2].strip()
    if re.fullmatch(r"[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?", text):
        raise _spaces(text)
    found = next(quantities.find(text[:_LINE_LIMIT]), None)
    if (
        not found
        or found.start
        or not found.well_formed
        or not re.fullmatch(_AFTER_A_VALUE, text[found.end :])
    ):
        raise BadOutput(f"{what}, {text[:80]!r}, is not a number{hint}")
    return _measured(found, result.all_text)


class Pattern:
    """Its group shows where the number is. What is read is the whole number, wherever the group ends."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._regex = re.compile(source, re.MULTILINE)
        letters = re.sub(r"\\[A-Za-z]", " ", source)
        self._words = frozenset(re.findall(r"[^\W\d_]+", letters))
        named = re.findall(r"\)(?:\\s|\\ |[ *+?])*([^\W\d_]++)(?![?*|])", source)
        self._units = [unit for word in named if (unit := quantities.unit_of(word))]
        self._names_comma = "," in re.sub(r"\{\d*,\d*\}|\[(?!\^|,\])[^]]*\]", "", source)

    def read(self, result: Result) -> Value:
        for text in (result.text, result.all_text):
            if match := max(self._regex.finditer(text), key=re.Match.start, default=None):
                break
        if not match:
            if missed := self._missed(text, None):
                return missed
            raise BadOutput(f"benchmark.pattern {self._source!r} matches nothing in the output")
        if match.start(1) < 0 and any(group and group[0].isdigit() for group in match.groups()):
            raise UsageError(
                f"benchmark.pattern matches {match[0][:80]!r}, but not with its first group", _WITH_ITS_UNIT
            )
        line, start, end = _line_of(match)
        found = self._whole(line, start, end)
        return self._missed(text, (match.end(), line, found)) or self._value(found, start, end, text)

    def _value(self, found: Quantity, start: int, end: int, output: str) -> Value:
        part = next((part for part in found.parts if start < part.end), found.parts[-1])
        return self._in_unit(found, part.unit if end <= part.end else None, output)

    def _in_unit(self, found: Quantity, left_out: Unit | None, output: str) -> Value:
        named = next((unit for unit in self._units if unit.kind == found.parts[0].unit.kind), None)
        return Value(
            _measured(found, output, named), left_out.size / (named or ONE).size if left_out else 1.0
        )

    def _whole(self, line: str, start: int, end: int) -> Quantity:
        """The number of which the group holds all or a piece."""
        group = line[start:end]
        if re.search("[0-9] [0-9]{3}", group):  # the pattern itself takes spaces for separators
            line = line[:start] + re.sub("(?<=[0-9]) (?=[0-9]{3})", "_", group) + line[end:]
        found = self._at(line, start, end)
        if found and (cut := self._separators(found, line, start, end)):
            apart = re.compile(f"[{cut}]")
            line = apart.sub(";", line[:start]) + line[start:end] + apart.sub(";", line[end:])
            found = self._at(line, start, end)
        if not (found and found.well_formed and start >= found.start):  # as in cpu0 or 5.10.3
            found = self._at(" " * start + group, start, end)
        if not (
            found
            and found.well_formed
            and start >= found.start
            and re.fullmatch(rf"\s*%|{_AFTER_A_VALUE}", line[found.end : end])
        ):
            raise BadOutput(
                f"the benchmark's result, {group[:80]!r}, is not a number; "
                "the group in benchmark.pattern must hold just the number, with or without its unit"
            )
        spaced = next((one for one in _SPACED.finditer(line) if one.start(1) <= start < one.end()), None)
        if spaced and not self._tells_apart(line, spaced.start(1), spaced.end(1), start):
            raise _spaces(spaced[1])
        return found

    def _at(self, line: str, start: int, end: int) -> Quantity | None:
        digit = re.compile("[0-9]").search(line, start, end)
        found = quantities.find(line, self._words)
        return next((one for one in found if digit and one.start <= digit.start() < one.end), None)

    def _separators(self, found: Quantity, line: str, start: int, end: int) -> str:
        """Those of comma and colon that stand between fields here, and not within a number."""
        outside = line[found.start : start] + line[end : found.parts[-1].end]
        fields = re.search(r"[^\s,],$", line[: found.start]) or re.match(r",\S", line[found.end :])
        if "," in outside:
            in_prose = line[found.end :].startswith(", ")
            if fields or not found.well_formed or (self._names_comma and not in_prose):
                return ","
            if (found.text == line.strip() and not found.parts[0].word) or not re.search(
                r",[0-9]{3}\b|[^0-9,]", found.text
            ):
                raise UsageError(
                    f"benchmark.pattern takes only {line[start:end]!r} of {found.text!r}, "
                    "which is ambiguous: it may be one number or several",
                    "For one, put all of it into the group, as ([0-9.,]+) does. "
                    "For several, write the comma in the pattern.",
                )
        if ":" in outside and re.fullmatch(r"[0-9]+:[0-9]{2}", found.text) and not _ABOUT_TIME.search(line):
            if re.search(r":\(|\):", self._source):
                return ":"
            raise UsageError(
                f"benchmark.pattern takes only {line[start:end]!r} of {found.text!r}, "
                "which is ambiguous: it may be a time or two numbers",
                "For a time, put all of it into the group. For two numbers, write the colon in the pattern.",
            )
        return ""

    def _tells_apart(self, line: str, first: int, last: int, start: int) -> bool:
        """Whether the pattern asks for the other numbers in `16 512`, and so takes them for columns."""
        blanked = re.sub("[0-9]", " ", line[first:last])
        own = re.compile("[0-9]*").match(line, start)
        kept = slice(start - first, (own.end() if own else start) - first)
        alone = blanked[: kept.start] + line[first:last][kept] + blanked[kept.stop :]
        return not self._takes(line[:first] + alone + line[last:], start, start + 1)

    def _takes(self, line: str, start: int, end: int) -> re.Match[str] | None:
        """The match whose group begins in this part of the line."""
        return next((one for one in self._regex.finditer(line) if start <= one.start(1) < end), None)

    def _missed(self, output: str, last: tuple[int, str, Quantity] | None) -> Value | None:
        """A number after the last match, which the pattern would take if it were written another way."""
        for line, found in itertools.islice(self._numbers(output, last[0] if last else 0), _LOOK_BACK):
            if last and found.parts[0].unit.kind != last[2].parts[0].unit.kind:
                continue
            for digits, word in self._other_forms(found):
                changed = line[: found.start] + digits + word + line[found.end :]
                if not (match := self._takes(changed, found.start, found.start + len(digits))):
                    continue
                labelled = match.start() < found.start
                if not labelled and not word and found.parts[0].unit == ONE and not line[found.end :].strip():
                    labelled = match.group() == changed  # a line of its own, as for ^(\d+)$
                elif (
                    not labelled
                    and word
                    and not found.parts[0].word
                    and match.end() <= match.end(1) + len(word)
                ):
                    continue  # (\d+)k would otherwise take every plain number
                # Any line may mention a time, and -1 often stands for an error.
                is_alike = (
                    _shape(line) == _shape(last[1])
                    if last
                    else labelled or found.parts[0].unit.kind != "time"
                )
                if found.negative or not is_alike:
                    raise UsageError(
                        f"benchmark.pattern {self._source!r} misses {line.strip()[:100]!r} only because of "
                        f"how {found.text!r} is written"
                        + (f", and would take the earlier {last[1].strip()[:100]!r}" if last else ""),
                        f"{_WITH_ITS_UNIT} If that line is not meant, add a word of the right one.",
                    )
                assumed = (
                    quantities.unit_of(word.strip()) if word else found.parts[-1].unit._replace(size=1.0)
                )
                held = match.end(1) > found.start + len(digits)
                return self._in_unit(found, None if held else assumed or ONE, output)
        return None

    def _numbers(self, output: str, after: int) -> Iterator[tuple[str, Quantity]]:
        """Each with its line, the last one first."""
        begin = max(output.rfind("\n", 0, after), output.rfind("\r", 0, after)) + 1
        lines = re.split(r"[\r\n]", output[begin:])
        for number in reversed(range(len(lines))):
            if len(line := _COLOURS.sub("", lines[number])) <= _LINE_LIMIT:
                for found in reversed([*quantities.find(line, self._words)]):
                    if found.well_formed and (number or found.start >= after - begin):
                        yield line, found

    def _other_forms(self, found: Quantity) -> Iterator[tuple[str, str]]:
        """As a plain number in the same unit, and then in every other unit of its kind."""
        part = found.parts[-1]
        unit = found.text[part.end - found.start :]
        plain = re.sub(r"[^0-9.]", "", part.digits)
        if plain + unit != found.text:
            yield plain, unit
        if unit or found.text != plain or self._units:
            gaps = ("", " ", unit.removesuffix(part.word))
            for word, digits, gap in itertools.product(
                quantities.other_spellings(part), ("1", "1.0", "1.00", "1.000"), dict.fromkeys(gaps)
            ):
                if word or not gap:
                    yield digits, gap + word


def _line_of(match: re.Match[str]) -> tuple[str, int, int]:
    """The line that holds the group, without colours, and where in it the group begins and ends."""
    text, group = match.string, match[1] or ""
    start = max(0, match.start(1)) + len(group) - len(group.lstrip())
    end = start + len(group.strip())
    before = re.split(r"[\r\n]", text[max(0, start - _LINE_LIMIT) : start])[-1]
    after = re.split(r"[\r\n]", text[end : end + _LINE_LIMIT])[0]
    before, group, after = (_COLOURS.sub("", one) for one in (before, text[start:end][:_LINE_LIMIT], after))
    return before + group + after, len(before), len(before + group)


def _shape(line: str) -> list[str]:
    """The words of a line without its numbers and their units, which tell what kind of line it is."""
    for found in reversed([*quantities.find(line)]):
        line = f"{line[: found.start]} {line[found.end :]}"
    return re.findall(r"\w+", line)


def _spaces(text: str) -> UsageError:
    return UsageError(
        f"the benchmark's result, {text[:80]!r}, is ambiguous: it may be one number or several",
        "For one, give benchmark.pattern a group that holds the spaces, such as ([0-9][0-9 .]*). "
        r"For several, write them all in the pattern, as in \d+ (\d+).",
    )


def _measured(found: Quantity, output: str, unit: Unit | None = None) -> float:
    value = found.value(output, unit)
    as_printed = abs(found.value(output, unit if len(found.parts) > 1 else found.parts[0].unit))
    if as_printed in _UNSET or as_printed >= _LARGEST or 0 < as_printed < _SMALLEST:
        raise BadOutput(
            f"the benchmark's result, {found.text[:80]!r}, is no measurement: "
            "it looks like a minimum or maximum that was never set"
        )
    return value
