"""Finds the few lines of a long log that say why a command failed, and whether the host is at fault."""

from __future__ import annotations

import re
import signal

from bisectperf.errors import HostError, TransientError
from bisectperf.system.process import Result

_LINE_LIMIT = 300
_ERROR = re.compile(
    r"(?<![\w/-])(error(?! \d+( \(ignored\))?$)|fatal|failed)(?![\w/-]|\.\w)"  # not in a file's name
    r"|undefined reference|multiple definition|No rule to make|missing separator|not found",
    re.IGNORECASE,
)
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_KILLED = re.compile(
    r"(Killed|Terminated) signal terminated program|internal compiler error: (Killed|Terminated)"
    r"|\*\*\* \[.*\] (Killed|Terminated|Error 137|Error 143)|unable to execute command: Killed"
    r"|terminated with signal 9|virtual memory exhausted|out of memory allocating"
    r"|fork: (Cannot allocate memory|Resource temporarily unavailable)"
)
_SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def cause_of(text: str, most: int = 4) -> str:
    """Returns the first lines that read like an error, or the last lines if none does."""
    lines = [line.strip()[:_LINE_LIMIT] for line in text.splitlines() if line.strip()]
    errors = list(dict.fromkeys(line for line in lines if _ERROR.search(line)))
    return "\n".join(errors[:most] or lines[-most:])


def explain(result: Result) -> str:
    ending = f"killed by signal {-result.status}" if result.status < 0 else f"exit status {result.status}"
    return cause_of(result.all_text) or f"{ending}, and no output"


def signature(cause: str) -> str:
    """Returns a text that is equal for failures that happened in the same way."""
    return re.sub(r"\b[0-9a-f]{7,}\b|\d+", "N", cause.partition("\n")[0])


def raise_if_hosts_fault(result: Result, what: str, hint: str = "Is the host short of memory?") -> None:
    """Raises if a command on this host ran out of disk space or was killed, which no commit causes."""
    text = result.all_text
    if found := DISK_FULL.search(text):
        raise HostError(f"{what} ran out of disk space: {_line_at(found)}", "Free some space.")
    if found := _KILLED.search(text):
        raise TransientError(f"{what} was killed: {_line_at(found)}", hint)
    if not result.timed_out and any(
        result.status in (-number, 128 + number) for number in _SIGNALS_FROM_OUTSIDE
    ):
        raise TransientError(f"{what} was killed by signal {abs(result.status) % 128}", hint)


def _line_at(match: re.Match[str]) -> str:
    start = max(match.string.rfind("\n", 0, match.start()) + 1, match.start() - _LINE_LIMIT)
    return match.string[start : match.end()].strip()
