"""Reads text as people save and paste it."""

from __future__ import annotations

import email
import gzip
import quopri
import re
import sys
import zlib
from email.message import Message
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


# Takes off what a mail program, a web page or a terminal has added to a text.
#
# `email` and `quopri` do the decoding. The code here is for what they cannot know: a pasted excerpt has no
# header to say that it is encoded, a reply may quote lines that are still encoded, and error messages need
# each line's number in the file.


NumberedLine = tuple[int, str]

# A shell's prompt. A bare `#` matches too, so the reader has to tell that from a comment.
PROMPT = (
    r"(?:\([\w.-]{1,50}\) )?"
    r"(?:(?:\[[\w.-]+@[^\]\n]{1,200}\]|[\w.-]{1,200}[@:][^\s=]{1,200}?|~\S{0,200}?) ?[$#%]"
    r"|(?:\[[^\]\n]{1,200}\]|[A-Za-z/][^\s=]{0,200}?)?[$%]|(?:(?:ba)?sh-[\d.]+|/[\w/]{0,200} )?#)"
)

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\xa0\u202f", "''\"\"  ")
_QUOTE_PREFIX = re.compile(r"(?:(?: *+(?:>|&gt;))+ ?)?")
_INVISIBLE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\u200b\ufeff]")
# `iodepth=32` and `runtime=20` are valid quoted-printable too, so they are no sign of it.
_SIGN_OF_ENCODING = re.compile(
    r"=3D|=[C-E][\dA-F]=[89AB][\dA-F]|^.{70,}[^=\n]=$|(?:^|[^\w\s]|[\da-f]{7})=(?:20|0D)$", re.MULTILINE
)
_SIGN_OF_PLAIN_TEXT = re.compile(r"(?<!=)=(?![\dA-F]{2}|=|$)", re.MULTILINE)


def unquoted(text: str) -> str:
    """Removes a mail's encoding, quote prefixes such as `> >` and colours, and makes all spaces plain."""
    return "\n".join(line for _, line in numbered_lines(text))


def plain_characters(text: str) -> str:
    """Without colours, and with the quotes and spaces that a shell knows."""
    return _INVISIBLE.sub("", text).translate(_TYPOGRAPHY)


def numbered_lines(text: str) -> list[NumberedLine]:
    """Returns the lines of `unquoted`, each with the number of the line on which it began."""
    mail = _parse_mail(text)
    encoding = str(mail.get("Content-Transfer-Encoding", "")).strip().lower()
    if mail.is_multipart() or encoding == "base64":
        text, encoding = _text_parts(mail), ""
    lines = list(enumerate(text.split("\n"), 1))
    if encoding == "quoted-printable" or _looks_quoted_printable(text):
        lines = [(number, _decode_quoted_printable(line)) for number, line in _logical_lines(lines)]
    plain = [(number, re.sub(r"\s", " ", _INVISIBLE.sub("", line))) for number, line in lines]
    return [(number, line.removeprefix(_quote_prefix(line))) for number, line in plain]


def _parse_mail(text: str) -> Message:
    try:
        return email.message_from_bytes(text.encode(errors="replace"))
    except RecursionError as error:
        raise UsageError(
            "the mail's parts are nested too deeply", "Save just the part that matters."
        ) from error


def _text_parts(mail: Message) -> str:
    bodies = [part.get_payload(decode=True) for part in mail.walk() if part.get_content_type() != "text/html"]
    return "\n".join(decode(body) for body in bodies if isinstance(body, bytes) and b"\0" not in body)


def _looks_quoted_printable(text: str) -> bool:
    return len(_SIGN_OF_ENCODING.findall(text)) > len(_SIGN_OF_PLAIN_TEXT.findall(text))


def _logical_lines(lines: list[NumberedLine]) -> list[NumberedLine]:
    """Groups the lines that soft line breaks connect. If a reply has quoted each, one prefix is kept."""
    groups: list[tuple[int, list[str]]] = []
    prefix, continued = "", False
    for number, line in lines:
        if continued:
            groups[-1][1].append(line.removeprefix(prefix).rstrip())
        else:
            groups.append((number, [line.rstrip()]))
            prefix = _quote_prefix(line)
        continued = line.rstrip().endswith("=") and not line.rstrip().endswith("==")
    return [(number, "\n".join(pieces)) for number, pieces in groups]


def _decode_quoted_printable(text: str) -> str:
    return quopri.decodestring(text.encode(errors="replace")).decode(errors="replace")


def _quote_prefix(line: str) -> str:
    return match[0] if (match := _QUOTE_PREFIX.match(line)) else ""
