"""Numbers with their units, as tools print them: 1,234,567, 1m2.5s, 0:01.25, 64.4k and 1.1 GB/s."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bisectperf.config_fields.units import SECONDS
from bisectperf.errors import UsageError


class Unit(NamedTuple):
    kind: Literal["time", "data", "count"]
    size: float  # in seconds, in bytes or in pieces


ONE = Unit("count", 1.0)
PREFIXES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
PREFIXES |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)} | {"ki": 1024.0}
_DATA = dict.fromkeys(("B", "Bps", "byte", "bytes", "Byte", "Bytes"), 1.0)
_DATA |= dict.fromkeys(("b", "bps", "bit", "bits", "Bit", "Bits"), 0.125)
_COUNTED = re.compile(
    r"(?i:(?:op|iop|flop|req|msg|elem|item|it|event|lookup|cycle|pkt|packet|row)s?|[pqrt]ps|hz|trans)?"
)

_GROUPING = "'\u2019_\u00a0\u2009\u202f"  # never a decimal sign
_DIGITS = rf"[0-9]++(?:[.,{_GROUPING}][0-9]++)*"
_NEXT = re.compile(
    r"[^\W\d]\w*+"  # a word, such as p99 or cpu0, whose digits are no number
    r"|(?P<sign>(?<![\w.)/+-])[-+\u2212])?"
    r"(?:(?P<clock>[0-9]{1,4}(?::[0-5][0-9]){1,2}(?:[.,][0-9]++)?(?![0-9]|:[0-9]))"
    rf"|(?P<digits>{_DIGITS}|(?<![\w.])\.[0-9]++)(?:\.?(?P<exponent>[eE][-+]?[0-9]++))?)"
)
_WORD = re.compile(r"[^\S\n]{0,8}([^\W\d_]++)")
_FURTHER = re.compile(r" ?([0-9]{1,3}(?:[.,][0-9]++)?) ?([^\W\d_]++)")
_WHOLE = r"(?:[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+|[1-9][0-9]?(?:{0}[0-9]{{2}})+{0}[0-9]{{3}})"
_WITH_POINT = re.compile(rf"(?:[0-9]*|{_WHOLE.format(f'[,{_GROUPING}]')})(?:\.[0-9]+)?")
_WITH_COMMA = re.compile(rf"(?:[0-9]+|{_WHOLE.format(f'[.{_GROUPING}]')})(?:,[0-9]+)?")
# Numbers that show which of the two a program writes. A version or an address shows nothing.
_SHOWS_POINT = re.compile(r"(?<!\S)(?:\d{1,3}(?:,\d{3})+(?:,\d{3}|\.\d+)|\d+\.\d{4,})(?!\S)", re.ASCII)
_SHOWS_COMMA = re.compile(r"\s(?:\d{1,3}(?:\.\d{3}){1,9},\d+|\d{1,3}\.\d{3}\.\d{3})[ \t]", re.ASCII)


class Part(NamedTuple):
    """A number and its unit. A time such as 1m2.5s has several."""

    start: int
    end: int  # of the number
    digits: str
    unit: Unit = ONE
    word: str = ""  # the unit as it is spelt


@dataclass(frozen=True)
class Quantity:
    text: str
    start: int
    parts: tuple[Part, ...]
    negative: bool = False
    exponent: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def well_formed(self) -> bool:
        """Whether it is one number, which 5.10.3 and 12.5,13.5 are not."""
        return all(
            _WITH_POINT.fullmatch(one.digits) or _WITH_COMMA.fullmatch(one.digits) for one in self.parts
        )

    def value(self, output: str, unit: Unit | None = None) -> float:
        """In `unit`, or else in seconds, bytes or pieces. The `output` may show what a comma means."""
        if len(self.parts) == 1 and self.parts[0].word == "m" and unit != self.parts[0].unit:
            raise UsageError(
                f"the benchmark's result, {self.text!r}, is ambiguous: m may be minutes, milli or millions",
                "Let the command print min, ms or M. If it is always m, write that in benchmark.pattern "
                "right after the group.",
            )
        total = sum(
            float(self._plain(part.digits, output) + self.exponent) * (part.unit.size / (unit or ONE).size)
            for part in self.parts
        )
        exact = len(self.parts) == 1 and self.parts[0].unit.size == (unit or ONE).size
        return (total if exact else rounded(total)) * (-1 if self.negative else 1)

    def _plain(self, digits: str, output: str) -> str:
        point = bool(_WITH_POINT.fullmatch(digits))
        if len(self.parts) > 1:  # no part of a time reaches the thousands
            point = "," not in digits
        elif point and _WITH_COMMA.fullmatch(digits) and (sign := re.search("[.,]", digits)):
            is_ambiguous = _SHOWS_COMMA.search(output) if sign[0] == "." else not _SHOWS_POINT.search(output)
            if is_ambiguous:
                raise UsageError(
                    f"the benchmark's result, {digits!r}, is ambiguous: "
                    f"it may be {digits.replace(sign[0], '')} or {digits.replace(',', '.')}",
                    "Most programs print plain numbers with --set benchmark.env.LC_ALL=C. "
                    f"Otherwise, if it marks thousands, pipe the output through `tr -d {sign[0]}`.",
                )
        return re.sub(r"[^0-9.]", "", digits) if point else re.sub(r"[^0-9,]", "", digits).replace(",", ".")


def rounded(value: float) -> float:
    """Without the error that a change of unit leaves in the last digit."""
    return float(f"{value:.15g}")


def unit_of(word: str) -> Unit | None:
    if size := SECONDS.get(word.lower() if len(word) > 2 else word):
        return Unit("time", size)
    for length in (0, 1, 2):
        prefix, rest = word[:length], word[length:]
        if rest in _DATA and (size := PREFIXES.get(prefix.capitalize())):
            return Unit("data", size * _DATA[rest])
        if word and prefix in PREFIXES and _COUNTED.fullmatch(rest):
            return Unit("count", PREFIXES[prefix])
    return None


def other_spellings(part: Part) -> list[str]:
    """What the same program may print in place of this unit when the value is smaller or larger."""
    if part.unit.kind == "time":
        return [word for word in SECONDS if word != part.word]
    stem = part.word if part.unit.size in (1.0, 0.125) else re.sub(r"^.(i(?!t|op))?", "", part.word)
    return [prefix + stem for prefix in PREFIXES if prefix + stem != part.word]


def find(line: str, counted: frozenset[str] = frozenset()) -> Iterator[Quantity]:
    """Each number of the line, whole. `counted` are further words that may have a prefix such as k."""
    place = 0
    while match := _NEXT.search(line, place):
        if match["clock"]:
            parts, place = _clock(match), match.end()
        elif match["digits"]:
            parts, place = _with_units(
                line, Part(match.start("digits"), match.end(), match["digits"]), counted
            )
        else:
            place = match.end()
            continue
        negative = match["sign"] not in (None, "+")
        yield Quantity(line[match.start() : place], match.start(), parts, negative, match["exponent"] or "")


def _clock(match: re.Match[str]) -> tuple[Part, ...]:
    """As `time` prints it: h:mm:ss or m:ss."""
    fields = [*re.finditer("[^:]+", match["clock"])]
    start, sizes = match.start("clock"), [SECONDS[word] for word in "hms"][-len(fields) :]
    return tuple(
        Part(start + field.start(), start + field.end(), field[0], Unit("time", size))
        for field, size in zip(fields, sizes, strict=True)
    )


def _with_units(line: str, part: Part, counted: frozenset[str]) -> tuple[tuple[Part, ...], int]:
    """The parts, and where the last unit ends."""
    if not (word := _WORD.match(line, part.end)):
        return (part,), part.end
    unit = unit_of(word[1])
    if not unit and word[1][0] in PREFIXES and word[1][1:] in counted:
        unit = Unit("count", PREFIXES[word[1][0]])
    if not unit:
        return (part,), part.end
    parts, end = [part._replace(unit=unit, word=word[1])], word.end()
    while (more := _FURTHER.match(line, end)) and (unit := unit_of(more[2])):
        following = Part(more.start(1), more.end(1), more[1], unit, more[2])
        if not _continues(parts[-1], following, spaced=line[end] == " "):
            break
        parts, end = [*parts, following], more.end()
    if len(parts) == 1 and line[end : end + 1].isdigit():  # such as 3d5f in a hash
        return (part,), part.end
    return tuple(parts), end


def _continues(part: Part, following: Part, spaced: bool) -> bool:
    """`1m 2.5s` is one time, but `1.20s 350ms` and `12ms 300us` are columns of a table."""
    if part.unit.kind != "time" or following.unit.kind != "time" or not part.digits.isdigit():
        return False
    smaller = float(following.digits.replace(",", ".")) * following.unit.size <= part.unit.size
    return smaller and following.unit.size < part.unit.size and (part.unit.size >= 1 or not spaced)
