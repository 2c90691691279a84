"""Text that came through a mail program, a web page or a terminal, without what those add."""

from __future__ import annotations

import email
import quopri
import re

from bisectperf.errors import UsageError
from bisectperf.system import files

_QUOTES = re.compile(r"(?:(?: *+(?:>|&gt;))+ ?)?")
_INVISIBLE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\u200b\ufeff]")
# `iodepth=32` and `runtime=20` are valid quoted-printable too, so they are no sign of it.
_ENCODED = re.compile(
    r"=3D|=[C-E][\dA-F]=[89AB][\dA-F]|^.{70,}[^=\n]=$|(?:^|[^\w\s]|[\da-f]{7})=(?:20|0D)$", re.MULTILINE
)
_NOT_ENCODED = re.compile(r"(?<!=)=(?![\dA-F]{2}|=|$)", re.MULTILINE)


def unquoted(text: str) -> str:
    """Without a mail's encoding, quotation marks such as `> >`, colours, and spaces other than plain ones."""
    return "\n".join(line for _, line in numbered_lines(text))


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines of `unquoted`, each with the number of the line in which it began."""
    try:
        mail = email.message_from_bytes(text.encode(errors="replace"))
    except RecursionError as error:
        raise UsageError(
            "the mail's parts are nested too deeply", "Save just the part that matters."
        ) from error
    encoding = str(mail.get("Content-Transfer-Encoding", "")).strip().lower()
    if mail.is_multipart() or encoding == "base64":
        parts = [part for part in mail.walk() if part.get_content_type() != "text/html"]
        bodies = [body for part in parts if isinstance(body := part.get_payload(decode=True), bytes)]
        text, encoding = "\n".join(files.decode(body) for body in bodies if b"\0" not in body), ""
    lines = list(enumerate(text.split("\n"), 1))
    if encoding == "quoted-printable" or len(_ENCODED.findall(text)) > len(_NOT_ENCODED.findall(text)):
        lines = _decoded(lines)
    plain = [(number, re.sub(r"\s", " ", _INVISIBLE.sub("", line))) for number, line in lines]
    return [(number, line.removeprefix(_quotes(line))) for number, line in plain]


def _decoded(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A reply may quote text that is still encoded, so each piece of a long line may be quoted."""
    whole: list[tuple[int, list[str]]] = []
    quotes = ""
    for number, line in lines:
        if whole and whole[-1][1][-1].endswith("=") and not whole[-1][1][-1].endswith("=="):
            whole[-1][1].append(line.removeprefix(quotes).rstrip())
        else:
            whole.append((number, [line.rstrip()]))
            quotes = _quotes(line)
    return [
        (number, quopri.decodestring("\n".join(pieces).encode(errors="replace")).decode(errors="replace"))
        for number, pieces in whole
    ]


def _quotes(line: str) -> str:
    return match[0] if (match := _QUOTES.match(line)) else ""
