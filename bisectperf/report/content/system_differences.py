"""Finds the config options, dmesg lines and mount options that only some of the subjects have."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bisectperf.journal import Trail
from bisectperf.options import kconfig_file, running_kernel
from bisectperf.report import labels, stored_files
from bisectperf.report.blocks import Block, Paragraph, Verbatim
from bisectperf.report.redaction import Redactor
from bisectperf.report.subject_runs import SubjectRuns

CONFIG, DMESG, MOUNTS = "config options", "kernel messages", "mount options"

_DMESG_PREFIX = re.compile(r"^(<\d+>)?(\[ *\d+\.\d+\] ?)?(\[ *[TC]\d+\] ?)?")
# These lines are our own, differ between any two builds, or repeat what the user asked for.
_IGNORED = re.compile(r"bisectperf:|^Linux version |^(Kernel c|C)ommand line: ")
_VARIES_BY_BOOT = re.compile(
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

Items = Mapping[str, str]  # maps the text that is compared to the text that is shown


@dataclass(frozen=True)
class Difference:
    kind: str
    only_in: tuple[str, ...]  # the labels of the subjects that have these lines
    lines: tuple[str, ...]
    unused: int = 0  # so many of the last lines are config options that seem not to touch the running kernel


@dataclass(frozen=True)
class SystemDifferences:
    differences: tuple[Difference, ...]
    alike: tuple[str, ...]  # the kinds that were looked at and do not differ


def find(
    trail: Trail, subjects: Sequence[SubjectRuns], kinds: Sequence[str] = (CONFIG, DMESG, MOUNTS)
) -> SystemDifferences:
    differences: list[Difference] = []
    alike = []
    for kind in kinds:
        found = _FINDERS[kind](trail, subjects)
        unused = _unused_config_lines(trail, subjects) if kind == CONFIG and found else set()
        differences += [
            Difference(kind, owners, tuple(sorted(lines, key=unused.__contains__)), len(unused & {*lines}))
            for owners, lines in (found or {}).items()
        ]
        if found == {}:
            alike.append(kind)
    return SystemDifferences(tuple(differences), tuple(alike))


def redacted_blocks(
    trail: Trail, subjects: Sequence[SubjectRuns], redactor: Redactor, brief: bool
) -> Iterator[Block]:
    return blocks(redactor.data(find(trail, subjects)), lines_at_most=8 if brief else 25)


def blocks(found: SystemDifferences, lines_at_most: int) -> Iterator[Block]:
    for one in found.differences:
        is_long = len(one.lines) > lines_at_most + 1
        lines = one.lines[: len(one.lines) - one.unused] if is_long else one.lines
        if (more := len(lines) - lines_at_most) > 1:
            lines = (*lines[:lines_at_most], f"(and {more:,} more)")
        if is_long and one.unused:
            lines += (f"({'and ' * bool(lines)}{one.unused:,} that seem not to touch the running kernel)",)
        yield Verbatim(lines, f"{one.kind.capitalize()} only with {labels.listing(one.only_in)}:")
    if found.alike:
        yield Paragraph(f"The {labels.listing(found.alike)} do not differ.")


LinesByOwners = dict[tuple[str, ...], list[str]]


def _not_in_all(items: Mapping[str, Items | None]) -> LinesByOwners | None:
    """Groups the items that some subjects lack by those that have them. That takes two known subjects."""
    known = {label: own for label, own in items.items() if own is not None}
    if len(known) < 2:
        return None
    groups: LinesByOwners = {}
    for key, shown in {key: shown for own in known.values() for key, shown in own.items()}.items():
        owners = tuple(label for label, own in known.items() if key in own)
        if len(owners) < len(known):
            groups.setdefault(owners, []).append(shown)
    return groups


def _configs(trail: Trail, subjects: Sequence[SubjectRuns]) -> dict[str, kconfig_file.Options]:
    texts = {runs.label: stored_files.text(trail, runs.config_file) for runs in subjects}
    return {label: kconfig_file.parse(text) for label, text in texts.items() if text is not None}


def _config(trail: Trail, subjects: Sequence[SubjectRuns]) -> LinesByOwners | None:
    configs = _configs(trail, subjects)
    identity = kconfig_file.identities(configs.values())
    items = {
        label: {
            f"{identity[name]}={value}": kconfig_file.line(name, value)
            for name, value in own.items()
            if value != "n"
        }
        for label, own in configs.items()
    }
    rank, groups = running_kernel.ranking(configs.values()), _not_in_all(items)
    return groups and {
        owners: sorted(lines, key=lambda line: rank(*kconfig_file.parse(line)))
        for owners, lines in groups.items()
    }


def _unused_config_lines(trail: Trail, subjects: Sequence[SubjectRuns]) -> set[str]:
    configs = _configs(trail, subjects).values()
    modules = {module for runs in subjects for sample in runs.samples for module in sample.modules}
    unused = running_kernel.unused_options([*filter(None, configs)], modules)
    return {kconfig_file.line(name, config[name]) for config in configs for name in unused & config.keys()}


def _mounts(trail: Trail, subjects: Sequence[SubjectRuns]) -> LinesByOwners | None:
    def options(runs: SubjectRuns) -> Items | None:
        lines = [
            f"{point}: {option}"
            for boot in runs.boots
            for point, mount in boot.mounts.items()
            for option in re.split(r"[,\s]+", mount.strip())
            # The size of a tmpfs follows the free memory, and so the size of the kernel.
            if not ("tmpfs" in mount and option.startswith(("size=", "nr_inodes=")))
        ]
        return {line: line for line in lines} or None

    return _not_in_all({runs.label: options(runs) for runs in subjects})


def _dmesg(trail: Trail, subjects: Sequence[SubjectRuns]) -> LinesByOwners | None:
    """A line counts if most boots of one subject have it and no boot of another subject does."""
    logs = {runs.label: boots for runs in subjects if (boots := dmesg_by_boot(trail, runs))}
    if len(logs) < 2:
        return None
    # Small numbers, such as a queue's depth, matter. But it takes a few boots to know that one is steady.
    exact = min(map(len, logs.values())) >= _BOOTS_TO_TRUST_NUMBERS
    shown: dict[str, str] = {}
    counts: dict[str, Counter[str]] = {label: Counter() for label in logs}
    for label, boots in logs.items():
        for lines in boots:
            keyed = {_VARIES_BY_BOOT.sub("#", " ".join(line.split())): line for line in lines}
            without_numbers = {_NUMBER.sub("#", key): line for key, line in keyed.items()}
            own = without_numbers | (keyed if exact else {})
            counts[label].update(own.keys())
            shown = own | shown

    def steady(key: str) -> bool:
        shares = [counts[label][key] / len(boots) for label, boots in logs.items()]
        return all(share in (0, 1) if re.search(r"\d", key) else not 0 < share <= 0.5 for share in shares)

    groups = _not_in_all(
        {label: {key: shown[key] for key in own if steady(key)} for label, own in counts.items()}
    )
    return {owners: list(dict.fromkeys(lines)) for owners, lines in (groups or {}).items()}


def dmesg_by_boot(trail: Trail, runs: SubjectRuns) -> list[list[str]]:
    """Returns the dmesg lines of each boot, including those that were printed during its runs."""
    logs = []
    for boot in runs.boots:
        if (text := stored_files.text(trail, boot.dmesg)) is not None:
            later = (stored_files.text(trail, one.dmesg) or "" for one in runs.samples if one.boot == boot.id)
            lines = (_DMESG_PREFIX.sub("", line).strip() for line in "\n".join([text, *later]).split("\n"))
            logs.append([line for line in lines if line and not _IGNORED.search(line)])
    return logs


_FINDERS: dict[str, Callable[[Trail, Sequence[SubjectRuns]], LinesByOwners | None]] = {
    CONFIG: _config,
    DMESG: _dmesg,
    MOUNTS: _mounts,
}
