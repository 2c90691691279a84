"""A mail for `git send-email`: a regression report, or for a fix a request to backport it.

It has no From line, so git puts in the sender's own. Nothing here sends anything.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage

from bisectperf.journal import Trail
from bisectperf.report import formatting, run_groups, stored_files
from bisectperf.report.blocks import Block, Paragraph, Section, Verbatim
from bisectperf.report.content import answer, outline
from bisectperf.report.formats import bisect_log, mail_recipients
from bisectperf.report.formats.text_layout import Page
from bisectperf.report.redaction import Redactor

_PAGE = Page(76)
_LINE_LIMIT_BYTES = 990  # SMTP allows 998
# At the start of a line, these mean something to git or to regzbot.
_OBEYED = re.compile(r"^(?=#regz|[\w-]*-by:|cc:|fixes:|from |---|diff -)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class _Letter:
    subject: str
    opening: list[Block]
    to: list[Address] = field(default_factory=list)
    cc: list[Address] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)  # paragraphs for programs, which go out as they are


def render(trail: Trail, redactor: Redactor) -> bytes:
    letter = _letter(trail)
    parts = [
        _inert(_PAGE.blocks([Paragraph("Hi,"), *letter.opening, *answer.remarks(trail, advice=False)])),
        *letter.tags,
        _inert(_PAGE.sections([*outline.evidence(trail, redactor, brief=True), _offer(trail)])),
    ]
    if not trail.start.subjects:
        parts += ["Bisect log\n==========", formatting.harmless(bisect_log.render(trail)).rstrip()]
    lines = "\n\n".join(parts).split("\n")
    body = "".join(line.encode()[:_LINE_LIMIT_BYTES].decode(errors="ignore") + "\n" for line in lines)

    message = EmailMessage(policy.default)
    to = mail_recipients.distinct(letter.to)
    for header, addresses in (("To", to), ("Cc", mail_recipients.distinct(letter.cc, to))):
        if addresses:
            message[header] = addresses
    # Mail programs decode =?...?= in a header, to any character at all.
    subject = formatting.one_line(letter.subject).replace("=?", "= ?")[:300]
    message.set_content(body, cte="8bit")
    if subject.isascii():  # Python may fold it right after the colon, where git then finds no subject
        return f"Subject: {subject}\n".encode() + message.as_bytes()
    message["Subject"] = subject
    return message.as_bytes()


def _inert(text: str) -> str:
    return _OBEYED.sub(" ", text)


def _letter(trail: Trail) -> _Letter:
    summary, headline = trail.summary, answer.headline(trail)
    if trail.start.assumed:  # whom to write to, and what to ask of them, depends on the direction
        return _Letter(headline, list(_findings(trail) if summary.culprits else answer.outcome(trail)))
    if summary.culprits:
        helps = run_groups.helps(trail, summary.culprits[0])
        alike = [culprit.commit for culprit in summary.culprits if run_groups.helps(trail, culprit) == helps]
        return (_backport if helps else _regression)(trail, alike)
    if summary.improved is not False:
        return _Letter(headline, list(answer.outcome(trail)))
    opening = Paragraph(f"{_range(trail)} there is a regression, which I have not traced to one commit.")
    return _Letter(
        f"[REGRESSION] {headline}",
        [opening, *answer.outcome(trail)],
        to=[mail_recipients.REGRESSIONS],
        tags=[f"#regzbot introduced: {trail.start.old[:12]}..{trail.start.new[:12]}"],
    )


def _regression(trail: Trail, commits: list[str]) -> _Letter:
    fixes = "\n".join(f"Fixes: {formatting.cite(trail, commit)}" for commit in commits)
    copies = [*mail_recipients.involved(trail, commits), mail_recipients.REGRESSIONS]
    return _Letter(
        f"[REGRESSION] {answer.headline(trail)}",
        list(_findings(trail)),
        to=list(mail_recipients.authors(trail, commits)) or copies[:1],
        cc=copies,
        tags=[f"#regzbot introduced: {commits[0]}", "A fix can carry:", fixes],
    )


def _backport(trail: Trail, commits: list[str]) -> _Letter:
    order = {commit: place for place, commit in enumerate(trail.commit_order.commits)}
    wanted = sorted(commits, key=lambda commit: order.get(commit, 0))
    request: Block = Paragraph("Please consider the commit below for the stable kernels that lack it.")
    if len(wanted) > 1:
        cited = tuple(formatting.cite(trail, commit) for commit in wanted)
        request = Verbatim(cited, "Please consider these commits, in this order, for the stable kernels:")
    opening = [request, *_findings(trail)]
    messages = "\n".join(trail.commits[commit].message for commit in wanted)
    if mended := dict.fromkeys(re.findall(r"^Fixes: *(.+)", messages, re.MULTILINE)):
        opening.append(Verbatim(tuple(mended), "By the Fixes: tags, it matters for kernels that have:"))
    opening.append(Paragraph("I measured the history as it stands, and no backport."))
    return _Letter(
        f"Backport request: {formatting.cite(trail, commits[0])}",
        opening,
        to=[mail_recipients.STABLE],
        cc=[*mail_recipients.authors(trail, commits), *mail_recipients.involved(trail, commits)],
    )


def _range(trail: Trail) -> str:
    old, new = (side.label for side in run_groups.ends(trail))
    return f"Between {old} ({trail.terms.old}) and {new} ({trail.terms.new})"


def _findings(trail: Trail) -> Iterator[Block]:
    change = trail.summary.change or trail.summary.culprits[0].change
    moves = run_groups.movement(trail, run_groups.ends(trail), change)
    opening = f"{_range(trail)}, {formatting.metric(trail)} {moves}. I bisected that to:"
    if trail.summary.outcome == "unfinished":
        yield Paragraph(f"The bisection is unfinished: {formatting.outlook(trail)}.")
    for index, culprit in enumerate(trail.summary.culprits):
        yield Paragraph("Another part of the change comes from:" if index else opening)
        yield Verbatim((f"commit {formatting.cite(trail, culprit.commit)}",))
        yield from answer.grounds(trail, culprit)
    yield from answer.ends(trail)


def _offer(trail: Trail) -> Section:
    principal = run_groups.principal(trail)
    kept = {
        "the .config": all(stored_files.path(trail, side.config_file) for side in principal),
        "the dmesg": all(
            any(stored_files.path(trail, boot.dmesg) for boot in side.boots) for side in principal
        ),
        "the raw outputs": all(side.samples for side in principal),
    }
    names = [name for name, present in kept.items() if present]
    offer = Paragraph(f"I can send a bundle with {formatting.listing(names)} of each side.")
    return Section("offer", "", (offer,) if names else ())
