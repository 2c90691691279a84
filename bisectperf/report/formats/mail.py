"""Writes a mail for `git send-email`: a regression report, or a request to backport a fix."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from email.headerregistry import Address

from bisectperf.journal import Trail
from bisectperf.report import blocks, labels, stored_files, subject_runs
from bisectperf.report.blocks import Block, FieldList, Paragraph, ReportSection, Table, Verbatim
from bisectperf.report.content import (
    bisection,
    change_estimate,
    hunks,
    kernel_answer,
    option_answer,
    outline,
    profile,
    rebased,
    reproduce,
    results,
    suite,
    tried_guests,
)
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.formats import bisect_log, mail_message
from bisectperf.report.formats.mail_message import as_text, message
from bisectperf.report.redaction import Redactor

MOST_LINES = 88  # at most, with the headers and without the bisect log

_TABLES = ("sides", "other")
_ROWS = 4
_QUOTED_LINES = 3

Blocks = tuple[Block, ...]


def shorter_and_shorter(sections: Sequence[ReportSection], has_log: bool) -> Iterator[list[ReportSection]]:
    """What a reader misses least goes first."""
    steps: list[tuple[Sequence[str], Callable[[Blocks], Blocks]]] = [
        (["trail"] if has_log else [], _nothing),
        (["setup"], _as_one_paragraph),
        (_TABLES, _with_few_rows),
        (["trail", "other", "changelog"], _nothing),
        (_TABLES, _only_figures_and_differences),
        (["repeat"], _without_config),
        ([*_TABLES, "setup"], _with_short_quotes),
        (_TABLES, _nothing),
        (["repeat"], _only_names),
    ]
    shorter = list(sections)
    yield shorter
    for keys, shorten in steps:
        shorter = [replace(one, blocks=shorten(one.blocks)) if one.key in keys else one for one in shorter]
        yield shorter


def _nothing(blocks: Blocks) -> Blocks:
    return ()


def _as_one_paragraph(blocks: Blocks) -> Blocks:
    return tuple(
        Paragraph("; ".join(f"{name}: {value}" for name, value in block.fields) + ".")
        if isinstance(block, FieldList)
        else block
        for block in blocks
    )


def _with_few_rows(blocks: Blocks) -> Blocks:
    return tuple(
        replace(block, rows=tuple(row for row in block.rows if not row.minor)[:_ROWS])
        if isinstance(block, Table)
        else block
        for block in blocks
        if not (isinstance(block, Paragraph) and block.is_footnote)
    )


def _only_figures_and_differences(blocks: Blocks) -> Blocks:
    return tuple(block for block in blocks if isinstance(block, Table | Verbatim))


def _with_short_quotes(blocks: Blocks) -> Blocks:
    return tuple(
        replace(block, lines=(*block.lines[:_QUOTED_LINES], "(and more)"))
        if isinstance(block, Verbatim) and block.lines[_QUOTED_LINES + 1 :]
        else block
        for block in blocks
    )


def _without_config(blocks: Blocks) -> Blocks:
    """The config is the first file. A job file, which is of use without bisectperf, stays."""
    return (*blocks[1:], *_only_names(blocks[:1]))


def _only_names(blocks: Blocks) -> Blocks:
    names = [block.caption.removesuffix(":") for block in blocks if isinstance(block, Verbatim)]
    rest = (block for block in blocks if not isinstance(block, Verbatim))
    return (*([Paragraph(f"The bundle has {labels.listing(names)}.")] if names else []), *rest)


@dataclass(frozen=True)
class _Mail:
    subject: str
    opening: list[Block]
    to: list[Address] = field(default_factory=list)
    cc: list[Address] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)  # paragraphs for git and regzbot, which are not escaped


def render(trail: Trail, redactor: Redactor, more: Sequence[Block] = ()) -> bytes:
    if trail.start.benchmarks:
        mail, trail, has_log = _of_suite(trail)
    else:
        mail, has_log = _compose(trail, outline.headline(trail)), bisect_log.has_verdicts_on_commits(trail)
        mail.opening.extend(profile.in_brief(trail))
    opening = [Paragraph("Hi,"), *mail.opening, *more, *reproduce.in_brief(trail, redactor)]
    opening += bisection.results_of_ends(trail) if trail.summary.culprits else ()
    to, cc = mail_message.allowed(trail, mail.to, mail.cc)
    top = [as_text([*opening, *outline.remarks(trail, advice=False)]), *mail.tags]
    sections = [*outline.sections_after_answer(trail, redactor, brief=True), _offer_of_bundle(trail)]
    for shorter in shorter_and_shorter(sections, has_log):
        parts = [*top, as_text(shorter)]
        if message(mail.subject, to, cc, parts).count(b"\n") <= MOST_LINES:
            break
    if has_log:
        parts += ["Bisect log\n==========", blocks.printable(bisect_log.render(trail)).rstrip()]
    return message(mail.subject, to, cc, parts)


def _of_suite(trail: Trail) -> tuple[_Mail, Trail, bool]:
    """The mail, the trail that its details are about, and whether a bisect log follows.

    It is about the first culprit, as that of the benchmark which suffers most from it, and lists the others.
    """
    first, effects = results.leading(trail), next(iter(results.by_culprit(trail).values()), None)
    if not effects:
        whole = _Mail(outline.headline(trail), list(outline.outcome(trail)))
        is_plain = trail.start.is_comparison or first is trail
        mail = whole if is_plain else replace(_compose(first, whole.subject), opening=whole.opening)
        return mail, trail, False
    mail = _compose(first, suite.of_culprit(effects))
    mail.opening.extend([*profile.in_brief(first), *suite.for_mail(trail, effects)])
    is_main = trail.of(effects[0].name).summary.culprits[0] in first.summary.culprits  # the log leads to that
    return mail, first, is_main and bisect_log.has_verdicts_on_commits(first)


def _compose(trail: Trail, headline: str) -> _Mail:
    summary = trail.summary
    if trail.start.assumed:  # whom to write to, and what to ask of them, depends on the direction
        return _Mail(headline, list(_culprits(trail) if summary.culprits else outline.outcome(trail)))
    if patches := [one.commit for one in summary.culprits if labels.patch_of(trail, one.commit)]:
        # The kernel's lists and its tags are for commits that have been merged.
        is_worse = not subject_runs.is_improvement(trail, summary.culprits[0])
        authors = list(mail_message.authors(trail, patches))
        return _Mail("[REGRESSION] " * is_worse + headline, list(_culprits(trail)), to=authors)
    if summary.culprits:
        fixes = [one.commit for one in summary.culprits if subject_runs.is_improvement(trail, one)]
        if summary.culprits[0].commit in fixes:
            if any(labels.origin(trail, commit) for commit in fixes):  # a rebased branch is not upstream
                return _Mail(headline, list(_culprits(trail)))
            return _backport(trail, fixes)
        return _regression(
            trail, headline, [one.commit for one in summary.culprits if one.commit not in fixes]
        )
    if summary.options:
        found = (
            f"On {labels.cite(trail, trail.start.new)}, I bisected the options in which two kernels differ."
        )
        return _Mail(headline, [Paragraph(found), *outline.outcome(trail)])
    if summary.improved is not False or not bisect_log.has_verdicts_on_commits(trail):
        return _Mail(headline, list(outline.outcome(trail)))
    opening = Paragraph(
        f"{_between_ends(trail)} there is a regression, which I have not traced to one commit."
    )
    first, last = summary.range_left or (trail.start.old, trail.start.new)
    has_range = summary.range_left or summary.candidates or summary.outcome == "unfinished"
    return _Mail(
        f"[REGRESSION] {headline}",
        [opening, *outline.outcome(trail)],
        to=[mail_message.REGRESSIONS],
        tags=[f"#regzbot introduced: {first[:12]}..{last[:12]}"] if has_range else [],
    )


def _regression(trail: Trail, headline: str, commits: list[str]) -> _Mail:
    """A commit that was dropped has introduced nothing, and no fix is for it."""
    present = [commit for commit in commits if rebased.change_of(trail, commit) != "dropped"]
    fixes = "\n".join(f"Fixes: {labels.cite(trail, commit)}" for commit in present)
    ends = f"{trail.start.old[:12]}..{trail.start.new[:12]}"
    introduced = labels.users_commit(trail, commits[0]) if commits[0] in present else ends
    copies = [*mail_message.involved(trail, commits), mail_message.REGRESSIONS]
    return _Mail(
        f"[REGRESSION] {headline}",
        list(_culprits(trail)),
        to=list(mail_message.authors(trail, commits)),
        cc=copies,
        tags=[f"#regzbot introduced: {introduced}", *["A fix can carry:", fixes] * bool(present)],
    )


def _backport(trail: Trail, commits: list[str]) -> _Mail:
    order = {commit: place for place, commit in enumerate(trail.commit_order.commits)}
    wanted = sorted(commits, key=lambda commit: order.get(commit, 0))
    stable = "the stable kernels" if mail_message.is_about_linux(trail) else "the stable branches"
    request: Block = Paragraph(f"Please consider the commit below for {stable} that lack it.")
    if len(wanted) > 1:
        cited = tuple(labels.cite(trail, commit) for commit in wanted)
        request = Verbatim(cited, f"Please consider these commits, in this order, for {stable}:")
    opening = [request, Paragraph(_versions(trail, wanted[-1])), *_culprits(trail)]
    messages = "\n".join(trail.commits[commit].message for commit in wanted)
    if fixed_commits := dict.fromkeys(re.findall(r"^Fixes: *(.+)", messages, re.MULTILINE)):
        opening.append(
            Verbatim(tuple(fixed_commits), "According to the Fixes: tags, it matters for kernels that have:")
        )
    opening.append(Paragraph("I measured the commits where they are, and have not tested a backport."))
    return _Mail(
        f"Backport request: {labels.cite(trail, commits[0])}",
        opening,
        to=[mail_message.STABLE],
        cc=[*mail_message.authors(trail, commits), *mail_message.involved(trail, commits)],
    )


def _versions(trail: Trail, fix: str) -> str:
    """The rules for stable kernels ask which versions a backport is for."""
    slow, info = subject_runs.ends(trail)[0], trail.culprit_info.get(fix)
    first = _series(trail.start.old_name) or _series(slow.build.release if slow.build else "")
    fixed = _series(info.release if info else "")
    later = f"before {fixed[0]}.{fixed[1]}" if fixed else "that lack it"
    if first and (not fixed or first < fixed):
        return (
            f"It is for {first[0]}.{first[1]}.y, since {slow.label} has the problem, "
            f"and for any later stable series {later}."
        )
    return (
        f"It is for the stable series {later}, as far as they have the problem. I found it in {slow.label}."
    )


def _series(version: str) -> tuple[int, int] | None:
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def _between_ends(trail: Trail) -> str:
    old, new = (runs.label for runs in subject_runs.ends(trail))
    return f"Between {old} ({trail.terms.old}) and {new} ({trail.terms.new})"


def _culprits(trail: Trail) -> Iterator[Block]:
    if trail.summary.outcome == "unfinished":
        yield Paragraph(f"The bisection is unfinished: {labels.work_left(trail)}.")
    for index, culprit in enumerate(trail.summary.culprits):
        yield Paragraph("Another part of the change comes from:" if index else _first_sentences(trail))
        kind = "patch" if labels.patch_of(trail, culprit.commit) else "commit"
        if (change := rebased.change_of(trail, culprit.commit)) != "added":
            kind = f"the {change} {kind}"
        yield Verbatim((f"{kind} {labels.cite(trail, culprit.commit)}",))
        yield from bisection.culprit_figures(trail, culprit)
        yield from hunks.blocks(trail, culprit.commit, advice=False)
    yield from option_answer.found(trail)
    yield from kernel_answer.first_stage(trail)
    yield from tried_guests.blocks(trail)
    yield from bisection.transient(trail)


def _first_sentences(trail: Trail) -> str:
    summary, start = trail.summary, f"{_between_ends(trail)}, {labels.metric(trail)}"
    if summary.change and not change_estimate.one_culprit_explains_all(trail):
        moves = change_estimate.in_words(trail, subject_runs.ends(trail), summary.change)
        return f"{start} {moves} in all. I bisected that, and found this commit:"
    medians = [row.median for row in trail_rows(trail)[:2]]
    moves = change_estimate.in_values(trail, medians, summary.change or summary.culprits[0].change)
    return f"{start} {moves}. I bisected that to:"


def _offer_of_bundle(trail: Trail) -> ReportSection:
    main_subjects = subject_runs.main_subjects(trail)
    kept = {
        "the .config": all(stored_files.path(trail, runs.config_file) for runs in main_subjects),
        "the dmesg": all(
            any(stored_files.path(trail, boot.dmesg) for boot in runs.boots) for runs in main_subjects
        ),
        "the raw outputs": all(runs.samples for runs in main_subjects),
    }
    names = [name for name, present in kept.items() if present]
    offer = Paragraph(
        f"I can send a bundle with {labels.listing(names)} of each of the kernels that I compared."
    )
    return ReportSection("offer", "", (offer,) if names else ())
