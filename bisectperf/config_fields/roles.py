"""Marks on a key's annotation, which tell the rest of the program how to treat the key."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass


class Role(enum.Enum):
    """For example: `timeout: Annotated[Seconds, Role.CHANGES_NO_RESULT] = 60`."""

    # It is left out of the fingerprint, so it may be changed in the middle of a bisection.
    CHANGES_NO_RESULT = enum.auto()
    # It is left out of the fingerprint, because the back end adds what it comes to, such as a file's hash.
    COUNTS_BY_CONTENT = enum.auto()
    # It names a machine, a command or a key of this site, or it consents to a loss of data. Reports leave it
    # out: it is nobody else's business, and the reader's /dev/sdb is not the reporter's.
    SITE_LOCAL = enum.auto()
    # It holds shell commands, which may name scripts that lie beside the config.
    SHELL_COMMAND = enum.auto()
    # Code may read it, but the config cannot set it. A kind makes it a key by declaring it again.
    NOT_A_KEY = enum.auto()


@dataclass(frozen=True)
class InputFile:
    """The key names files that are sent to workers and copied for reports.

    A value of the type `Path` is always a file or a folder. A string is one only if there is such a file,
    since it may also be a make target, for example.
    """

    in_reports: bool = True
    or_commit: bool = False  # a string that names no file names a commit
    include: re.Pattern[str] | None = None  # of a job file: matches an include, with the name as its group
    default: str = ""  # the file in the shipped configs/ that is used if the key is not set
