"""Collects a program's output, with a limit on memory and disk space however much it prints."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

OUTPUT_LIMIT_BYTES = 16 << 20
TAIL_BYTES = 256 << 10


class Capture:
    """Keeps the start and the end of a stream, and copies them to a log file as they come."""

    def __init__(self, log: Path | None = None, limit_bytes: int = OUTPUT_LIMIT_BYTES) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._limit = limit_bytes
        self._log = log

    def add(self, data: bytes) -> None:
        room = self._limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - TAIL_BYTES)
        del self._tail[:excess]
        self._dropped += excess
        self._write(data[:room])

    def finish(self) -> bytes:
        self._write(self._end())
        self._log = None
        return self.value()

    def value(self) -> bytes:
        return bytes(self._head) + self._end()

    def _end(self) -> bytes:
        gap = b"\n[%d bytes left out]\n" % self._dropped if self._dropped else b""
        return gap + self._tail

    def _write(self, data: bytes) -> None:
        if self._log and data:
            with self._log.open("ab") as file:
                file.write(data)


@dataclass(frozen=True)
class Result:
    """Says how a command ended. A negative status is the number of the signal that killed it."""

    status: int
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def all_text(self) -> str:
        return b"\n".join(part for part in (self.stdout, self.stderr) if part).decode(errors="replace")
