"""Config options, kernel messages and mount options that only some sides have."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bisectperf.journal import Trail
from bisectperf.report import formatting, stored_files
from bisectperf.report.blocks import Block, Paragraph, Verbatim
from bisectperf.report.run_groups import Side

CONFIG, MESSAGES, MOUNTS = "config options", "kernel messages", "mount options"

_PREFIX = re.compile(r"^(<\d+>)?(\[ *\d+\.\d+\] ?)?(\[ *[TC]\d+\] ?)?")
# Our own lines, and those that differ between any two builds or repeat what the user asked for.
_BESIDE_THE_POINT = re.compile(r"bisectperf:|^Linux version |^(Kernel c|C)ommand line: ")
_ACCIDENT = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
    r"|([0-9a-f]{2}:){5}[0-9a-f]{2}"  # a MAC address
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
    r"|0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\(_*ptrval_*\)"  # addresses
    r"|\d+(\.\d+)+(-rc\d+)?\+?|\d{4,}"  # versions, measured rates, large counts
    r"|\d+ ?([kmg]i?b?|[num]?s|[num]secs?|bytes|pages)\b"
    r"|(?<=pid[ :=])\s*\d+|(?<=\w\[)\d+(?=\])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"#?\d+|#")
_BOOTS_TO_TRUST_NUMBERS = 3

Items = Mapping[str, str]  # from what is compared to what is shown


@dataclass(frozen=True)
class Difference:
    kind: str
    only_in: tuple[str, ...]  # labels of sides
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    differences: tuple[Difference, ...]
    alike: tuple[str, ...]  # the kinds that were looked at and do not differ


def find(trail: Trail, sides: Sequence[Side], kinds: Sequence[str] = (CONFIG, MESSAGES, MOUNTS)) -> Findings:
    differences: list[Difference] = []
    alike = []
    for kind in kinds:
        found = _FINDERS[kind](trail, sides)
        differences += [Difference(kind, labels, tuple(lines)) for labels, lines in (found or {}).items()]
        alike += [kind] if found == {} else []
    return Findings(tuple(differences), tuple(alike))


def blocks(findings: Findings, lines_at_most: int) -> Iterator[Block]:
    for one in findings.differences:
        more = len(one.lines) - lines_at_most
        lines = one.lines if more <= 1 else (*one.lines[:lines_at_most], f"(and {more:,} more)")
        yield Verbatim(lines, f"{one.kind.capitalize()} only with {formatting.listing(one.only_in)}:")
    if findings.alike:
        yield Paragraph(f"The {formatting.listing(findings.alike)} do not differ.")


Groups = dict[tuple[str, ...], list[str]]


def _exclusive(items: Mapping[str, Items | None]) -> Groups | None:
    """What is not common to all, by the sides that have it. None if fewer than two sides are known."""
    known = {label: own for label, own in items.items() if own is not None}
    if len(known) < 2:
        return None
    groups: Groups = {}
    for key, shown in {key: shown for own in known.values() for key, shown in own.items()}.items():
        labels = tuple(label for label, own in known.items() if key in own)
        if len(labels) < len(known):
            groups.setdefault(labels, []).append(shown)
    return groups


def _config(trail: Trail, sides: Sequence[Side]) -> Groups | None:
    def options(side: Side) -> Items | None:
        text = stored_files.text(trail, side.config_file)
        return None if text is None else {line: line for line in re.findall(r"^CONFIG_\w+=.*", text, re.M)}

    return _exclusive({side.label: options(side) for side in sides})


def _mounts(trail: Trail, sides: Sequence[Side]) -> Groups | None:
    def options(side: Side) -> Items | None:
        lines = [
            f"{point}: {option}"
            for boot in side.boots
            for point, mount in boot.mounts.items()
            for option in re.split(r"[,\s]+", mount.strip())
            # The size of a tmpfs follows the free memory, and so the size of the kernel.
            if not ("tmpfs" in mount and option.startswith(("size=", "nr_inodes=")))
        ]
        return {line: line for line in lines} or None

    return _exclusive({side.label: options(side) for side in sides})


def _messages(trail: Trail, sides: Sequence[Side]) -> Groups | None:
    """A message counts if most boots of a side have it and no boot of another side does."""
    logs = {side.label: boots for side in sides if (boots := _logs(trail, side))}
    if len(logs) < 2:
        return None
    # Small numbers, such as a queue's depth, matter. But it takes a few boots to know that one is steady.
    exact = min(map(len, logs.values())) >= _BOOTS_TO_TRUST_NUMBERS
    shown: dict[str, str] = {}
    counts: dict[str, Counter[str]] = {label: Counter() for label in logs}
    for label, boots in logs.items():
        for lines in boots:
            keyed = {_ACCIDENT.sub("#", " ".join(line.split())): line for line in lines}
            vague = {_NUMBER.sub("#", key): line for key, line in keyed.items()}
            own = vague | (keyed if exact else {})
            counts[label].update(own.keys())
            shown = own | shown

    def steady(key: str) -> bool:
        shares = [counts[label][key] / len(boots) for label, boots in logs.items()]
        return all(share in (0, 1) if re.search(r"\d", key) else not 0 < share <= 0.5 for share in shares)

    groups = _exclusive(
        {label: {key: shown[key] for key in own if steady(key)} for label, own in counts.items()}
    )
    return {labels: list(dict.fromkeys(lines)) for labels, lines in (groups or {}).items()}


def _logs(trail: Trail, side: Side) -> list[list[str]]:
    """The messages of each boot, those during its runs included."""
    logs = []
    for boot in side.boots:
        if (text := stored_files.text(trail, boot.dmesg)) is not None:
            later = (stored_files.text(trail, one.dmesg) or "" for one in side.samples if one.boot == boot.id)
            lines = (_PREFIX.sub("", line).strip() for line in "\n".join([text, *later]).split("\n"))
            logs.append([line for line in lines if line and not _BESIDE_THE_POINT.search(line)])
    return logs


_FINDERS: dict[str, Callable[[Trail, Sequence[Side]], Groups | None]] = {
    CONFIG: _config,
    MESSAGES: _messages,
    MOUNTS: _mounts,
}
