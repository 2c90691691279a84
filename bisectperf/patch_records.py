"""What `test-patch` concludes, as the journal stores it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from bisectperf.model import Better, Estimate, Failure, Subject

PatchVerdict = Literal["fixed", "partly", "no-effect", "worse", "undecided"]


@dataclass(frozen=True)
class PatchMail:
    """What a reply needs of the mail that brought a patch. All of it is as its sender wrote it."""

    subject: str = ""
    authors: tuple[str, ...] = ()  # those to whom a reply goes
    copies: tuple[str, ...] = ()
    date: str = ""
    message_id: str = ""
    references: tuple[str, ...] = ()
    quote: tuple[str, ...] = ()


@dataclass(frozen=True)
class PatchTest:
    """A later record with the same id replaces an earlier one."""

    id: str  # also that of the trail with its runs
    name: str
    good: Subject
    unpatched: Subject
    patched: Subject
    base: str  # the user's name for the commit that is patched
    patches: int = 1  # in the series
    mail: PatchMail = field(default_factory=PatchMail)
    conditions: str = ""  # a hash of the settings; runs under other settings belong to another test
    verdict: PatchVerdict | None = None  # None until it has ended
    recovered: Estimate | None = None  # the part of the way from unpatched to good that the patch goes
    change: Estimate | None = None  # the patched kernel over the unpatched one, minus 1
    same_binary: bool = False
    failure: Failure | None = None  # of the patched kernel
    note: str = ""  # why it is undecided; a second line is advice for whoever runs it
    directions: dict[str, Better] = field(default_factory=dict)  # of the other metrics
    changes: tuple[str, ...] = ()  # since the bisection, of the host's tools or of bisectperf's defaults
    overrides: dict[str, Any] = field(default_factory=dict)  # what flags set for this test alone
    failed_tries: tuple[Failure, ...] = ()  # of any of its kernels; each was tried again or counted as slow
    applied: tuple[str, ...] = ()  # of a series: the names of its patches, less those that the base had
