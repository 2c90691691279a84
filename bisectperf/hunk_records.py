"""What `narrow` concludes, as the journal stores it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from bisectperf.model import Summary


@dataclass(frozen=True)
class Hunk:
    file: str
    line: int  # one that it changes, in the culprit's version of the file; 0 if it changes no lines
    function: str = ""
    lines: tuple[str, ...] = ()  # as in the culprit's diff; they may be cut short


@dataclass(frozen=True)
class Narrowed:
    """A later record for the same commit replaces an earlier one."""

    commit: str
    id: str  # of the trail with its runs
    diff: str  # the id of the patch that undoes all of the commit
    count: int  # this and the next: of all that the commit changes
    files: int
    overrides: dict[str, Any] = field(default_factory=dict)  # what flags set for it alone
    limit_s: float | None = None  # if the user has not asked for it
    summary: Summary = field(default_factory=Summary)
    hunks: tuple[Hunk, ...] = ()  # those that bring the change
    others: tuple[Hunk, ...] = ()  # those that were undone with them, so that the kernel builds
