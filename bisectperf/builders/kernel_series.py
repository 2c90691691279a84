"""Finds the ready-built kernels between two others, and puts them in the order of their versions."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bisectperf.builders import prebuilt
from bisectperf.builders.prebuilt import Facts, NoKernel
from bisectperf.errors import UsageError
from bisectperf.progress import Progress

Found = dict[Path, Facts]

# These are told by their names, since some take gigabytes to unpack.
_NO_IMAGE = re.compile(
    r"^\.|[-_](dbg|dbgsym|debuginfo|headers|devel|modules|tools|kbuild|source|docs?|firmware)[-_]|\.src\.rpm$"
    r"|^(?!.*(linux|kernel|image))[a-z].*(_.+_\w+\.deb|\.(x86_64|noarch)\.rpm|-(x86_64|any)\.pkg\.tar)"
)
_IMAGE_NAME = re.compile(r"(vmlinuz|bzImage)(?!.*\.(sig|asc|hmac|sha\d+|txt|efi)$)")
_VERSION = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?(.*)")
_CANDIDATE = re.compile(r"(?<![a-z])rc(\d+)")
_NO_ORDER = re.compile(r"g(it)?[0-9a-f]{7,}| (Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b.*")  # a commit's id, a date
# What a release says of its version and of the distribution's, and not of its flavour.
_NO_FLAVOUR = re.compile(r"g(it)?[0-9a-f]{7,}|(?<![a-z])(rc|bpo|deb|trunk|unreleased|dirty)(?![a-z])")


def read(given: Sequence[Path], progress: Progress) -> Found:
    """All kernels in these files and folders. The error names every one that cannot be used."""
    found: Found = {}
    problems: list[str] = []
    for place in given:
        is_folder, before = place.is_dir(), len(found) + len(problems)
        paths = sorted(filter(_may_be_kernel, place.iterdir())) if is_folder else [place]
        if (packages := sum(bool(prebuilt.SUFFIX.search(path.name)) for path in paths)) > 3:
            progress.note(f"Checking {packages} packages in {place}.")
        for path in paths:
            try:
                found[path] = prebuilt.facts_of(path)
            except UsageError as error:
                is_damaged = prebuilt.SUFFIX.search(path.name) and not isinstance(error, NoKernel)
                if is_damaged or _IMAGE_NAME.match(path.name) or not is_folder:
                    problems.append(str(error))
        if len(found) + len(problems) == before and not found.keys() & set(paths):
            problems.append(f"{place} holds no kernel image or package")
    if problems:
        raise UsageError(
            "\n  ".join(["--between names what cannot be used:", *problems]),
            "Download a damaged package again, and take the others out of the folder or off the command.",
        )
    return found


def _may_be_kernel(path: Path) -> bool:
    return path.is_file() and not _NO_IMAGE.search(path.name)


def order(facts: Facts) -> tuple[tuple[float, ...], ...]:
    """A release candidate comes before its release. Builds of one release go by `uname -v`."""
    if not (match := _VERSION.match(facts.release)):
        raise UsageError(f"{facts.release} does not say which version of Linux it is")
    candidate = _CANDIDATE.search(match[4])
    version = (*(int(part or 0) for part in match.groups()[:3]), int(candidate[1]) if candidate else math.inf)
    return version, _numbers(match[4]), _numbers(facts.banner)


def _numbers(text: str) -> tuple[int, ...]:
    """As in an RPM's version, a word comes before any number."""
    return tuple(int(digits or -1) for digits in re.findall(r"(\d+)|[a-z]+", _NO_ORDER.sub("", text)))


def flavour(facts: Facts) -> str:
    """Such as "cloud amd" or "generic"."""
    return " ".join(re.findall(r"[a-z]+", _NO_FLAVOUR.sub("", facts.release)))


def series(ends: Found, others: Found, named: Sequence[Path], progress: Progress) -> dict[str, str]:
    """The name of each kernel by its path, the oldest first. `named` are those not merely in a folder."""
    old, new = sorted(ends, key=lambda path: order(ends[path]))
    lowest, highest = order(ends[old]), order(ends[new])
    # Of twins, such as a signed and an unsigned package, the one that the user has named is taken.
    preferred_last = sorted(others, key=lambda path: path not in named)[::-1]
    twins = {(order(others[path]), flavour(others[path])): path for path in preferred_last}
    inside = {path: others[path] for path in twins.values() if lowest < order(others[path]) < highest}
    outside = [path for path in named if path in others and not lowest <= order(others[path]) <= highest]
    if outside:
        progress.note(f"These do not lie between the ends, and are left out: {_names(others, outside)}.")
    between = sorted(_of_one_flavour(ends, inside, named, progress), key=lambda path: order(inside[path]))
    kernels = {path: (others | ends)[path].release for path in (old, *between, new)}
    counts = Counter(kernels.values()) + Counter(path.name for path in kernels)
    return {
        str(path): next((name for name in (release, path.name) if counts[name] == 1), str(path))
        for path, release in kernels.items()
    }


def _of_one_flavour(ends: Found, inside: Found, named: Sequence[Path], progress: Progress) -> list[Path]:
    """Another flavour has another config, so it would show changes that no version has brought."""
    own = set(map(flavour, ends.values()))
    in_folders = {flavour(facts) for path, facts in inside.items() if path not in named}
    if len(own) > 1 and len(in_folders) > 1:
        raise UsageError(
            f"the ends are of two flavours, and so are the kernels between them: {_names(inside, [*inside])}",
            "Choose ends of one flavour, or name each kernel with a --between of its own.",
        )
    taken = [path for path, facts in inside.items() if path in named or len(own) > 1 or flavour(facts) in own]
    if left := [path for path in inside if path not in taken]:
        progress.note(
            f"These are of another flavour than the ends, and are left out: {_names(inside, left)}."
        )
    if taken and len(own | {flavour(inside[path]) for path in taken}) > 1:
        progress.note("Warning: the kernels are not all of one flavour, and that may be what differs.")
    return taken


def _names(found: Found, paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - 5} more" if paths[5:] else ""
    return ", ".join(found[path].release for path in paths[:5]) + more
