"""Makes a mail for `git send-email` out of text that may come from anybody.

The mail has no From line, so git puts in the sender's own. Nothing here sends anything.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage

from bisectperf.report import sanitize
from bisectperf.report.blocks import Block, ReportSection
from bisectperf.report.formats import mail_recipients
from bisectperf.report.formats.text_wrapping import TextLayout

_LAYOUT = TextLayout(76)
_LINE_LIMIT_BYTES = 990  # SMTP allows 998
# At the start of a line, these mean something to git, to b4 or to regzbot.
_TAG_START = re.compile(r"^(?=#regz|[\w-]*-by:|cc:|fixes:|from |---|diff -)", re.MULTILINE | re.IGNORECASE)


def as_text(parts: Sequence[Block | ReportSection]) -> str:
    """Lays them out, and indents the lines that a program would otherwise obey."""
    sections = (part if isinstance(part, ReportSection) else ReportSection("", "", (part,)) for part in parts)
    return _TAG_START.sub(" ", _LAYOUT.sections(sections))


def message(
    subject: str,
    to: Sequence[Address],
    cc: Sequence[Address],
    paragraphs: Sequence[str],
    threading: Mapping[str, Sequence[str]] | None = None,
) -> bytes:
    """`threading` holds message ids by header. They must have been checked."""
    lines = "\n\n".join(filter(None, paragraphs)).split("\n")
    body = "".join(line.encode()[:_LINE_LIMIT_BYTES].decode(errors="ignore") + "\n" for line in lines)
    mail = EmailMessage(policy.default)
    to = mail_recipients.distinct(to)
    for header, addresses in (("To", to), ("Cc", mail_recipients.distinct(cc, to))):
        if addresses:
            mail[header] = addresses
    mail.set_content(body, cte="8bit")
    # Mail programs decode =?...?= in a header, and it can stand for any character, even a line break.
    subject = sanitize.one_line(subject).replace("=?", "= ?")[:300]
    # Python would encode a long id, and may fold a subject right after the colon, where git then finds none.
    unfolded = {name: "\n ".join(ids) for name, ids in (threading or {}).items() if ids}
    if subject.isascii():
        unfolded = {"Subject": subject, **unfolded}
    else:
        mail["Subject"] = subject
    return "".join(f"{name}: {value}\n" for name, value in unfolded.items()).encode() + mail.as_bytes()
