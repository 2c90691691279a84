"""Reads text that people have saved, in any common encoding."""

from __future__ import annotations

import gzip
import sys
import zlib
from pathlib import Path

from bisectperf.errors import UsageError

TEXT_LIMIT_BYTES = 1 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path, what: str, limit_bytes: int = TEXT_LIMIT_BYTES, *, gzipped: bool = False) -> str:
    """Reads a file that a person saved, in any common encoding."""
    text = decode(read_bytes(path, what, limit_bytes, gzipped=gzipped))
    if "\0" in text:
        raise UsageError(f"{path} is not text, so it cannot be a {what}", "Unpack it, or save it as UTF-8.")
    return text


def read_bytes(path: Path, what: str, limit_bytes: int, *, gzipped: bool = False) -> bytes:
    """The path `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limit_bytes + 1)
        else:
            with gzip.open(path) if gzipped else path.open("rb") as file:
                data = file.read(limit_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"cannot unpack the {what} {path}: {error}", "Is it a whole gzip file?") from error
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}", "Check the path.") from error
    if len(data) > limit_bytes:
        raise UsageError(
            f"{path} is larger than {limit_bytes >> 20} MiB, the limit for a {what}", "Is it the right file?"
        )
    return data


def decode(data: bytes) -> str:
    """Turns bytes into text in which every line ends with a plain newline."""
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    text = data.decode(found["encoding"] or "cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
