"""Writes the reply to the mail with the patch that was tested last."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.patch_records import PatchTest
from bisectperf.report import blocks, labels
from bisectperf.report.blocks import Block, Paragraph, Verbatim
from bisectperf.report.content import patch_tests, reproduce
from bisectperf.report.formats import mail_message
from bisectperf.report.formats.mail_message import as_text, message
from bisectperf.report.redaction import Redactor
from bisectperf.system.git import repository

_QUOTED_WIDTH = 76
_MESSAGE_ID = re.compile(r"<[!-;=?-~]+>")


def render(trail: Trail, redactor: Redactor) -> bytes:
    test = trail.last_patch_test
    if not test:
        raise UsageError("no patch has been tested here", "Run `bisectperf test-patch FILE` first.")
    if not test.verdict:
        raise UsageError(f"the test of {test.name} is unfinished", "The same `test-patch` goes on with it.")
    mail = test.mail
    subject = mail.subject if re.match(r"re:", mail.subject, re.IGNORECASE) else f"Re: {mail.subject}"
    parent = [*filter(_MESSAGE_ID.fullmatch, [mail.message_id])]
    earlier = [*filter(_MESSAGE_ID.fullmatch, mail.references)] if parent else []
    return message(
        subject if mail.subject else f"Test of {test.name}",
        to=list(mail_message.parsed(mail.authors)),
        cc=list(mail_message.parsed(mail.copies)),
        paragraphs=[_quote(test), as_text(list(_body(trail, test, redactor))), _tag(trail, test)],
        threading={"In-Reply-To": parent, "References": [*earlier, *parent]},
    )


def _quote(test: PatchTest) -> str:
    mail, sender = test.mail, next(mail_message.parsed(test.mail.authors), None)
    if not (mail.quote and sender):
        return ""
    day = re.match(r"(\w{3}, )?\d\d? \w{3} \d{4}", mail.date)
    name = sender.display_name or sender.addr_spec
    head = as_text([Paragraph(f"On {day[0]}, {name} wrote:" if day else f"{name} wrote:")])
    return "\n".join([head, *(f"> {blocks.one_line(line)}"[:_QUOTED_WIDTH].rstrip() for line in mail.quote)])


def _body(trail: Trail, test: PatchTest, redactor: Redactor) -> Iterator[Block]:
    what = f"this series of {test.patches} patches" if test.patches > 1 else "this patch"
    release = f"{test.base}, which is " if labels.is_release(test.base) else ""
    base = f"{release}commit {labels.cite(trail, test.unpatched.commit)}"
    base = test.base if labels.patch_of(trail, test.unpatched.commit) else base
    yield Paragraph(f"I tested {what} on top of {base}. {patch_tests.finding(trail, test)}")
    if test.applied and test.applied != (test.mail.subject,):
        yield Verbatim(tuple(f"- {name}" for name in test.applied), "This is what I applied:")
    yield from patch_tests.evidence(trail, test, redactor)
    if test.same_binary or (test.failure and test.failure.stage == "build"):
        facts = trail.invocations[-1].facts
        if known := [
            f"the {name} is {facts[name]}" for name in ("kernel config", "compiler") if name in facts
        ]:
            yield Paragraph(f"Here, {labels.listing(known)}. I can send the .config.")
        return
    if benchmark := reproduce.benchmark_lines(trail):
        yield Verbatim(benchmark, "The kernels ran this in turn, with the set-up of my bisection:")
    if test.changes:
        yield Paragraph(f"This has changed since the bisection: {'; '.join(test.changes)}.", caveat=True)
    if trail.guest and trail.guest.caveats:
        yield Paragraph(" ".join(trail.guest.caveats), caveat=True)


def _tag(trail: Trail, test: PatchTest) -> str:
    """Nobody would put their name to a patch that brings a warning, or a crash now and then."""
    if test.verdict != "fixed" or patch_tests.own_failures(test):
        return ""
    if patch_tests.lacks_dmesg(trail, test) or patch_tests.new_warnings(trail, test):
        return ""
    tree = Path(trail.start.tree)
    if not (user := repository.identity_of_user(tree if tree.is_dir() else Path.cwd())):
        raise UsageError(
            "git does not know your name and address, which the tag Tested-by: needs",
            "Set user.name and user.email with `git config --global`.",
        )
    return f"Tested-by: {blocks.one_line(user)}"
