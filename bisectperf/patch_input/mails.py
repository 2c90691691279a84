"""Reads one mail, or a file with a diff: the patches in it, and what a reply needs."""

from __future__ import annotations

import contextlib
import email
import email.policy
import email.utils
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from email.message import Message

from b4 import LoreSubject

from bisectperf.patch_records import PatchMail
from bisectperf.system import text_files
from bisectperf.system.git.command import PrivateGit

_DIFF = re.compile(rb"^(diff --git |--- \S.*\n\+\+\+ \S)", re.MULTILINE)
_END_OF_MESSAGE = re.compile(r"^(---|-- $|diff -|Index: )", re.MULTILINE)
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_ENTRY = re.compile(r'(?:"[^"]*"|\([^()]*\)|[^,])+')
_NOT_WORTH_QUOTING = re.compile(r">|From: |.*(wrote|writes):$|(Hi|Hello|Hey|Dear)\b.{0,30}$")
_QUOTED_LINES = 3
_REFERENCES = 20
_SUBJECT_LIMIT = 500


@dataclass(frozen=True, eq=False)
class Mail:
    diffs: tuple[bytes, ...]  # git finds the diff amid the prose around it
    details: PatchMail
    base_commit: str  # as the mail states it
    tags: LoreSubject  # what its subject has in square brackets
    author: str = ""  # this and the next two are what a commit of it has
    subject: str = ""
    message: str = ""

    @property
    def written(self) -> str:
        """Its date in ISO format, if it has one."""
        with contextlib.suppress(ValueError, OverflowError):
            return email.utils.parsedate_to_datetime(self.details.date).astimezone(UTC).isoformat()
        return ""

    @property
    def is_posted(self) -> bool:
        """Whether it was sent as a part of a series. A reply or a robot's notice may hold a diff too."""
        tags = self.tags
        return not tags.reply and (tags.patch or tags.rfc or not tags.counters_inferred)

    @property
    def is_cover(self) -> bool:
        return self.is_posted and self.tags.counter == 0

    @property
    def sender(self) -> str:
        return email.utils.parseaddr("".join(self.details.authors[:1]))[1].lower()


def read(data: bytes, git: PrivateGit) -> Mail:
    message = email.message_from_bytes(data)
    parts = list(_plain_parts(message, git))
    text = text_files.decode(parts[0]) if parts else ""
    headers = email.message_from_string(data.partition(b"\n\n")[0].decode(errors="replace"))
    subject = _decoded(headers.get("Subject", ""))
    tags = LoreSubject(subject[:_SUBJECT_LIMIT].replace("=?", "= ?"))  # it is decoded already
    base = re.search(r"^base-commit: ([0-9a-f]{12,64})$", text, re.MULTILINE)
    written_by = _addresses(*re.findall(r"\AFrom: (.+)", text.lstrip()))  # somebody else has sent it
    senders = _addresses(*(headers.get_all("Reply-To") or headers.get_all("From") or ()))
    parents = _MESSAGE_ID.findall(f"{headers.get('References', '')} {headers.get('In-Reply-To', '')}")
    details = PatchMail(
        subject=subject,
        authors=(*senders, *written_by),
        copies=_addresses(*headers.get_all("To", ()), *headers.get_all("Cc", ())),
        date=_decoded(headers.get("Date", "")),
        message_id=next(iter(_MESSAGE_ID.findall(headers.get("Message-ID", ""))), ""),
        references=tuple(dict.fromkeys(parents))[-_REFERENCES:],
        quote=_quote(text, not tags.patch or tags.reply) if subject else (),
    )
    # DEP-3, the format of Debian's patches, also has Author and Description.
    authors = written_by or _addresses(*headers.get_all("From", ()), *headers.get_all("Author", ()))
    description = "\n".join(map(str.strip, headers.get("Description", "").split("\n"))).replace(
        "\n.\n", "\n\n"
    )
    prose = re.sub(r"\A\s*From: .+", "", _END_OF_MESSAGE.split(text)[0])
    title, _, body = (
        "\n\n".join([tags.subject if subject else "", description, prose]).strip().partition("\n")
    )
    return Mail(
        diffs=tuple(part for part in parts if _DIFF.search(part)),
        details=details,
        base_commit=base[1] if base else "",
        tags=tags,
        author=next(iter(authors), ""),
        subject=title,
        message=f"{title}\n\n{body.strip()}".strip(),
    )


def as_written(data: bytes) -> bytes:
    """Undoes what copying from a terminal or a web page does, where the diff's own syntax shows that."""
    data = data.replace(b"\r\n" if b"\n" in data else b"\r", b"\n")
    if re.search(rb"(?m)^\x1b\[", data):
        data = re.sub(rb"\x1b\[[\d;]*m", b"", data)
    if re.search(rb"(?m)^(|From:?|---|@@)\xc2\xa0", data):
        data = data.replace(b"\xc2\xa0", b" ")
    if re.search(rb"(?m)^\+\+\+ \S+ [ \t]*$", data):
        data = b"\n".join(line.rstrip() for line in data.split(b"\n"))
    return data


def _plain_parts(message: Message, git: PrivateGit) -> Iterator[bytes]:
    """The body and the attachments, without their transfer encoding."""
    for part in message.walk():
        data = part.get_payload(decode=True)
        if not isinstance(data, bytes) or part.get_content_type() == "text/html":
            continue
        data = as_written(data) + b"\n" * 4  # a diff's last lines of context may have been blank
        if str(part.get_param("format", "")).lower() == "flowed":
            delsp = "; delsp=yes" if str(part.get_param("delsp", "")).lower() == "yes" else ""
            header = f"Content-Type: text/plain; format=flowed{delsp}\n\n".encode()
            git.output("mailinfo", "-n", "message", "patch", stdin=[header, data])
            data = (git.folder / "message").read_bytes() + (git.folder / "patch").read_bytes()
        yield data


def _decoded(header: str) -> str:
    return " ".join(str(email.policy.default.header_factory("subject", " ".join(header.split()))).split())


def _addresses(*headers: str) -> tuple[str, ...]:
    """An encoded name is decoded only after the header is split, so that it cannot add an address."""
    # Given a whole header, Python would drop all of its addresses for one that is malformed.
    entries = (entry for header in headers for entry in _ENTRY.findall(" ".join(header.split())))
    pairs = map(email.utils.parseaddr, entries)
    return tuple(f"{re.sub('[<>]', ' ', _decoded(name))} <{spec}>".lstrip() for name, spec in pairs if spec)


def _quote(text: str, is_reply: bool) -> tuple[str, ...]:
    """The start of a commit message, or the last words before a diff in a reply."""
    paragraphs = re.split(r"\n\s*\n", _END_OF_MESSAGE.split(text)[0])
    own = [[line for line in one.split("\n") if not _NOT_WORTH_QUOTING.match(line)] for one in paragraphs]
    own = [lines for lines in ([line for line in one if line.strip()] for one in own) if lines]
    lines = own[-1 if is_reply else 0] if own else []
    return (*lines[:_QUOTED_LINES], *(["[...]"] if lines[_QUOTED_LINES:] else []))
