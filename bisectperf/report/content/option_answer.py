"""What a report says of options: which one is to blame, what to set, and what else differs."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Estimate, Option, OptionCulprit
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, ReportSection, Verbatim
from bisectperf.report.content import before_and_after, change_estimate
from bisectperf.report.number_format import change_with_interval, count, percent
from bisectperf.report.redaction import Redactor

_LEFT_AT_MOST = 25
_NEXT_TO_NOTHING = 0.25  # of an option's own share
_PLACES = {
    "kconfig": "in the kernel's config",
    "cmdline": "on the kernel's command line",
    "sysctl": "in sysctl.conf",
}


def headline(trail: Trail) -> str:
    """For a bisection that has found options and no commit."""
    main = trail.summary.options[0]
    moves = change_estimate.in_words(trail, subject_runs.without_and_with(trail, main), main.change)
    names = [labels.at_new_end(one.option) for one in trail.summary.options]
    if how := _how_they_combine(trail):
        return f"{labels.metric(trail)} {moves} with {(' or ' if how == 'either' else ' and ').join(names)}"
    more = f", and moves with {count(len(names) - 1, 'other option')}" if names[1:] else ""
    return f"{labels.metric(trail)} {moves} with {names[0]}{more}"


def found(trail: Trail) -> Iterator[Block]:
    summary = trail.summary
    for index, one in enumerate(summary.options):
        option, kind = one.option, labels.OPTION_KINDS[one.option.kind]
        if one.default_from:
            does = "changes the default of" if option.old else "adds"
            heading = f"{labels.commit_name(trail, one.default_from)} {does} the {kind}"
        elif commits := _needing(trail, option):
            heading = f"The change needs both {labels.listing(commits)} and the {kind}"
        elif index and _how_they_combine(trail):
            heading = f"It also comes from the {kind}"
        else:
            heading = f"{'Part of the' if index or summary.culprits else 'The'} change comes from the {kind}"
        yield AnswerLine(f"{heading} {option.name}", _old_and_new(option))
        yield FieldList(tuple(_fields(trail, one)))
    if how := _how_they_combine(trail):
        together = "These options make the change only together, so switching one of them back is enough."
        yield Paragraph("Each of these options makes the change by itself." if how == "either" else together)
    yield from _what_to_set(trail)


def _needing(trail: Trail, option: Option) -> list[str]:
    return [labels.commit_name(trail, one.commit) for one in trail.summary.culprits if option in one.needs]


def _old_and_new(option: Option) -> str:
    old, new = ("absent" if one is None else one or "present" for one in (option.old, option.new))
    return f"It was {old}, and is now {new}."


def _fields(trail: Trail, one: OptionCulprit) -> Iterator[tuple[str, str]]:
    yield trail.start.metric, change_with_interval(one.change)
    yield "probability", number_format.probability(one.probability)
    yield "share", f"{percent(one.share, 0)} of the whole change"
    if one.alone:
        where = "on the old end" if trail.start.old == trail.start.new else "on the new commit"
        yield where, f"switching it alone brings {_part(one.alone)}"
    if one.revert:
        yield "on the new end", f"switching it back takes back {_part(one.revert)}"
    if one.needs:
        yield "needs", labels.listing([labels.at_new_end(option) for option in one.needs])
    if one.layouts:
        yield "layout", labels.holds_in_layouts(one.layouts)


def _part(part: Estimate) -> str:
    return f"{percent(round(part.value, 2) + 0.0, 0)} ({percent(part.low)} to {percent(part.high)})"


def _how_they_combine(trail: Trail) -> str:
    """It is "together", "either", or empty if each option has its own share of the change."""
    options = [one for one in trail.summary.options if not one.default_from]
    for how, parts in (
        ("together", [one.alone for one in options]),
        ("either", [one.revert for one in options]),
    ):
        pairs = zip(parts, options, strict=True)
        if options[1:] and all(part and part.value < _NEXT_TO_NOTHING * one.share for part, one in pairs):
            return how
    return ""


def _what_to_set(trail: Trail) -> Iterator[Block]:
    """It leads to the better side. While that is only assumed, it leads to the old behaviour."""
    options = [one.option for one in trail.summary.options]
    wants_new = bool(trail.summary.improved) and not trail.start.assumed
    if wants_new:
        options = [option for one in trail.summary.options for option in (*one.needs, one.option)]
    elif _how_they_combine(trail) == "together":
        options = options[:1]
    purpose = f"To get the {trail.terms.new if wants_new else trail.terms.old} behaviour"
    for kind, place in _PLACES.items():
        own = [option for option in options if option.kind == kind]
        settings = [one for option in own for one in (option.settings if wants_new else option.undo)]
        if lines := [labels.option_line(one) for one in settings if one.text]:
            yield Verbatim(tuple(lines), f"{purpose}, set this {place}:")
        others = [one for option in own for one in (option.undo if wants_new else option.settings)]
        absent = {one.name for one in settings if not one.text}
        if lines := [labels.option_line(one) for one in others if one.name in absent]:
            yield Verbatim(tuple(lines), f"{purpose}, do not have this {place}:")


def remaining(trail: Trail) -> Iterator[Block]:
    names = set(trail.summary.options_left)
    if left := [labels.at_new_end(one) for one in trail.start.differences.options if one.name in names]:
        yield Verbatim(labels.at_most(left, _LEFT_AT_MOST), "These options remain:")


def where_it_lies(trail: Trail) -> Iterator[Block]:
    """The results of the packages, and of the new commit with the old options."""
    start, summary = trail.start, trail.summary
    pair = [subject_runs.runs_of(trail, subject) for subject in start.ready_built]
    if summary.package_change and all(runs.samples for runs in pair):
        old, new = (
            f"{number_format.quantity(runs.median, start.unit)} with {runs.label}"
            for runs in subject_runs.on_one_machine(pair)
        )
        yield Paragraph(
            f"As the kernels were given, {start.metric} is {old} and {new}: "
            f"{change_with_interval(summary.package_change)}."
        )
    if share := summary.commit_share:
        rest = "together with a commit " * any(culprit.needs for culprit in summary.culprits)
        yield Paragraph(
            f"The ends differ both in commits and in options. The commits make {_part(share)} of the change "
            f"under the old options, and the options {rest}make the other {percent(1 - share.value, 0)}."
        )


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
    for index, one in enumerate(one for one in trail.summary.options if not one.default_from):
        before, after = subject_runs.without_and_with(trail, one)
        fields = FieldList(tuple((runs.label, labels.title(trail, runs.subject)) for runs in (before, after)))
        blocks = (fields, *before_and_after.of_pair(trail, before, after, redactor, brief))
        key = "option" if index or trail.summary.culprits else "sides"
        yield ReportSection(key, f"Before and after {labels.at_new_end(one.option)}", blocks)
