"""Finds the commit in the user's tree that is closest to the source of a ready-built kernel."""

from __future__ import annotations

import re

from bisectperf.errors import UsageError
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository

_VERSION = r"(\d+)\.(\d+)(?:\.(\d+))?(?:-rc(\d+))?"
_FINAL = 1000  # in place of the number of a release candidate

Version = tuple[int, int, int, int]


def find(repository: Repository, release: str, config: str, progress: Progress) -> str:
    """The first lines of the config state the version of the source, which Debian's `uname -r` hides."""
    if (described := re.search(r"-g([0-9a-f]{7,40})\b", release)) and repository.find(described[1]):
        return described[1]
    stated = re.search(rf"^# Linux/\S+ {_VERSION}", config, re.MULTILINE) or re.match(_VERSION, release)
    if not stated:
        raise UsageError(f"{release} does not say which version of Linux it is", "Name its commit instead.")
    wanted = _version(stated)
    pattern = f"refs/tags/v{wanted[0]}.{wanted[1]}*"
    listed = repository.git.output("for-each-ref", "--format=%(refname:strip=2)", pattern).split()
    tags = {_version(match): tag for tag in listed if (match := re.fullmatch(f"v{_VERSION}", tag))}
    earlier = [version for version in tags if version[:2] == wanted[:2] and version <= wanted]
    if not earlier:
        raise UsageError(
            f"{release} is Linux {_text(wanted)}, and {repository.path} has no tag v{wanted[0]}.{wanted[1]}",
            "Name a clone of Linux with --tree, and bring its tags up to date with `git fetch --tags`.",
        )
    tag = tags[max(earlier)]
    if max(earlier) == wanted:
        progress.note(f"{release} is based on {tag}.")
    else:
        progress.note(
            f"{release} is based on Linux {_text(wanted)}, and the nearest tag in the tree is {tag}. "
            "The stable tree has the tags in between."
        )
    return tag


def _version(match: re.Match[str]) -> Version:
    return int(match[1]), int(match[2]), int(match[3] or 0), int(match[4] or _FINAL)


def _text(version: Version) -> str:
    major, minor, stable, candidate = version
    return f"{major}.{minor}" + f".{stable}" * bool(stable) + f"-rc{candidate}" * (candidate != _FINAL)
