"""Makes a mail for `git send-email` out of text that may come from anybody.

The mail has no From line, so git puts in the sender's own. Nothing here sends anything.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage

from bisectperf.journal import Trail
from bisectperf.report import blocks
from bisectperf.report.blocks import Block, ReportSection
from bisectperf.report.formats.text import TextLayout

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
    to = distinct(to)
    for header, addresses in (("To", to), ("Cc", distinct(cc, to))):
        if addresses:
            mail[header] = addresses
    mail.set_content(body, cte="8bit")
    # Mail programs decode =?...?= in a header, and it can stand for any character, even a line break.
    subject = blocks.one_line(subject).replace("=?", "= ?")[:300]
    # Python would encode a long id, and may fold a subject right after the colon, where git then finds none.
    unfolded = {name: "\n ".join(ids) for name, ids in (threading or {}).items() if ids}
    if subject.isascii():
        unfolded = {"Subject": subject, **unfolded}
    else:
        mail["Subject"] = subject
    return "".join(f"{name}: {value}\n" for name, value in unfolded.items()).encode() + mail.as_bytes()


REGRESSIONS = Address(addr_spec="regressions@lists.linux.dev")
STABLE = Address(addr_spec="stable@vger.kernel.org")
DEMO_AUTHOR = "bisectperf demo <demo@localhost>"

_NOBODY = Address("Nobody", "demo", "example.invalid")
_KERNEL_LIST = re.compile(r".*@(vger\.kernel\.org|lists\.linux\.dev|kvack\.org)", re.IGNORECASE)
_TRAILER = re.compile(r"^(?:[A-Za-z-]+-by|Cc):[ \t]*(.+)", re.MULTILINE | re.IGNORECASE)
_SPEC = r"[\w+=%-]+(?:\.[\w+=%-]+)*@[\w-]+(?:\.[\w-]+)+"  # git refuses a mail to root@localhost
_NAMED = re.compile(rf"(?P<name>[^<>]*)<(?P<spec>{_SPEC})>|(?P<bare>{_SPEC})(?=\s|$)", re.ASCII)
# A commit names these addresses to get backported or to credit a robot, so a report is not for them.
_NOT_PEOPLE = re.compile(r"stable(\+\w+)?@(vger\.)?kernel\.org|syzbot\+.*", re.IGNORECASE)


def is_about_linux(trail: Trail) -> bool:
    """kbuild builds nothing else. Of a tree with a build command, its builder has said what it is."""
    invocation = trail.invocations[-1]
    build, guest = (invocation.settings.get(name, {}).get("kind") for name in ("build", "guest"))
    return build != "command" or invocation.facts.get("tree", "" if guest == "local" else "Linux") == "Linux"


def allowed(
    trail: Trail, to: Sequence[Address], cc: Sequence[Address]
) -> tuple[list[Address], list[Address]]:
    """The demo's regression is made up, and another project's is no business of the kernel's lists."""
    if any(commit.author == DEMO_AUTHOR for commit in trail.commits.values()):
        return [_NOBODY], []
    if not is_about_linux(trail):
        to, cc = ([one for one in some if not _KERNEL_LIST.fullmatch(one.addr_spec)] for some in (to, cc))
    return list(to or cc[:1]), list(cc)


def authors(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    for commit in commits:
        yield from _addresses(trail, commit, [trail.commits[commit].author])


def involved(trail: Trail, commits: Sequence[str]) -> Iterator[Address]:
    """Yields the addresses in the commits' trailers, and then the maintainers and their lists."""
    for commit in commits:
        info = trail.culprit_info.get(commit)
        yield from _addresses(trail, commit, _TRAILER.findall(trail.commits[commit].message))
        yield from _addresses(trail, commit, info.maintainers if info else ())


def distinct(addresses: Iterable[Address], known: Iterable[Address] = ()) -> list[Address]:
    seen, kept = {address.addr_spec.lower() for address in known}, []
    for address in addresses:
        if address.addr_spec.lower() not in seen:
            seen.add(address.addr_spec.lower())
            kept.append(address)
    return kept


def _addresses(trail: Trail, commit: str, lines: Iterable[str]) -> Iterator[Address]:
    mailmap = trail.culprit_info[commit].addresses if commit in trail.culprit_info else {}
    for address in parsed(lines):
        if re.fullmatch(_SPEC, current := mailmap.get(address.addr_spec, ""), re.ASCII):
            address = Address(address.display_name, *current.split("@"))
        if not _NOT_PEOPLE.fullmatch(address.addr_spec):
            yield address


def parsed(lines: Iterable[str]) -> Iterator[Address]:
    """Each line gives at most one address, whatever it holds."""
    for match in filter(None, (_NAMED.match(blocks.one_line(line).strip()) for line in lines)):
        spec = match["spec"] or match["bare"]
        # A name must hold nothing that could be read as another address or as an encoded line break.
        name = " ".join(re.sub(r'["\\,;:@]|=\?', " ", match["name"] or "").split())[:70]
        yield Address(name, *spec.split("@"))
