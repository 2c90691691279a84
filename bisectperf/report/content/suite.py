"""What the report of a suite says: all benchmarks in one table, and then what each culprit has done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from bisectperf.journal import Trail
from bisectperf.model import Estimate, Subject
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import (
    AnswerLine,
    Block,
    FieldList,
    Folded,
    Paragraph,
    ReportSection,
    Table,
    TableRow,
    Verbatim,
)
from bisectperf.report.content import (
    before_and_after,
    bisection,
    comparison,
    environment,
    hunks,
    metric_table,
    option_answer,
    profile,
    reproduce,
    results,
    tried_guests,
)
from bisectperf.report.content.results import Result
from bisectperf.report.number_format import count, percent
from bisectperf.report.redaction import Redactor

_ROWS_AT_MOST = 30  # of a larger suite, the rows that show nothing are folded away
_DETAILS_AT_MOST = 5  # benchmarks with a table of their metrics, for a culprit or in a comparison
_REMARKS_AT_MOST = 10


def headline(trail: Trail) -> str:
    unfinished = " (unfinished)" * (trail.summary.outcome == "unfinished")
    effects = results.by_culprit(trail)
    if len(effects) == 1:
        return of_culprit(*effects.values()) + unfinished
    found = results.of(trail)
    if not trail.start.is_comparison:
        culprits = f", with {count(len(effects), 'culprit')}" * bool(effects)
        between = labels.listing([labels.name(trail, end) for end in trail.start.given])
        return f"{count(len(found), 'benchmark')} between {between}: {tally(found)}{culprits}{unfinished}"
    return verdict(trail, found) + unfinished


def of_culprit(effects: Sequence[Result]) -> str:
    """The headline of a report about one culprit."""
    others = f"; others: {tally(effects[1:])}" * bool(effects[1:])
    return bisection.headline(effects[0].trail) + others


def verdict(trail: Trail, found: Sequence[Result]) -> str:
    """Of a comparison. It is an all-clear only if every result is one."""
    states = {one.state for one in found}
    is_clear = states and states <= {"same", "better"}
    word = "A regression in" if "worse" in states else "No regression in" if is_clear else "No verdict on"
    worse = [one for one in found if one.state == "worse"]
    return f"{word} {_against(trail, worse or found)}: {tally(found)}"


def tally(found: Sequence[Result]) -> str:
    """Gives "2 worse, 1 better and 17 flat"."""
    counts = Counter(one.word for one in found)
    return labels.listing([f"{number:,} {word}" for word, number in counts.items()]) or "none"


def _against(trail: Trail, found: Sequence[Result]) -> str:
    baselines = {one.comparison.baseline: None for one in found if one.comparison} or trail.start.subjects[:1]
    names = [labels.name(trail, subject) for subject in baselines]
    revisions = [name for name in dict.fromkeys(one.revision for one in found) if name not in names]
    return " against ".join(map(labels.short_listing, filter(None, (revisions, names))))


def outcome(trail: Trail) -> Iterator[Block]:
    found = results.of(trail)
    if not trail.start.given[1:]:  # a lone revision has nothing to differ from
        yield from _medians(found)
        yield from overview(trail, [one for one in found if one.failure], folds=False)
        return
    if trail.start.is_comparison:
        yield AnswerLine(f"{verdict(trail, found)}.")
    else:
        old, new = (labels.name(trail, end) for end in trail.start.given)
        yield Paragraph(f"From {old} to {new}, the benchmarks come out as {tally(found)}:")
    yield from overview(trail, found, folds=len(found) > _ROWS_AT_MOST)
    if any(one.state == "undecided" and one.comparison and not one.way for one in found):
        yield Paragraph(
            "Where a result is undecided, the runs neither show a difference nor rule one out. Among many "
            "benchmarks, some intervals leave out zero by chance, so a verdict takes more than that."
        )
    for effects in results.by_culprit(trail).values():
        first = effects[0]
        yield bisection.answer_line(trail.of(first.name), first.culprit)
        yield effects_table(effects)
        yield from bisection.about_commit(first.trail, first.culprit)
        yield from _profiles_and_hunks(effects, advice=True)
    for names, own in _by_options(found):
        yield Paragraph(f"Options have moved {labels.listing(names)}. These figures are for {names[0]}:")
        yield from option_answer.found(own)


def _by_options(found: Sequence[Result]) -> Iterator[tuple[list[str], Trail]]:
    groups: dict[frozenset[str], list[Result]] = {}
    for one in found:
        groups.setdefault(frozenset(each.option.name for each in one.trail.summary.options), []).append(one)
    return (([one.name for one in group], group[0].trail) for options, group in groups.items() if options)


def overview(trail: Trail, found: Sequence[Result], folds: bool) -> Iterator[Block]:
    """A table for each revision. With `folds`, the rows that show nothing are set apart."""
    revisions: dict[str, list[Result]] = {}
    for one in found:
        revisions.setdefault(one.revision, []).append(one)
    for group in revisions.values():
        if len(revisions) > 1:
            yield Paragraph(f"For {_against(trail, group)}, they come out as {tally(group)}:")
        quiet = [one for one in group if folds and one.is_quiet]
        if shown := [one for one in group if not (folds and one.is_quiet)]:
            yield _table(shown)
        if quiet:
            limit = max(_limit(one) or 0 for one in quiet)
            reach = f"; the largest limit is {percent(limit)}" * bool(limit)
            yield Folded(f"{'The rest' if shown else 'All'}: {tally(quiet)}{reach}", (_table(quiet),))


def _table(found: Sequence[Result]) -> Table:
    rows = (
        TableRow((one.name, *_figures(one.change), in_words(one)), reasons(one), bold=bool(one.way))
        for one in found
    )
    return Table(("benchmark", "change", "95% interval", "result"), "lrrl", tuple(rows))


def _figures(change: Estimate | None) -> tuple[str, str]:
    if not change:
        return "", ""
    value, low, high = map(number_format.change, (change.value, change.low, change.high))
    return value, f"{low} to {high}"


def _limit(result: Result) -> float | None:
    """The size of the changes that the runs have ruled out."""
    if result.state == "flat":
        return result.trail.summary.detectable
    return result.comparison.within if result.comparison and result.state == "same" else None


def in_words(result: Result) -> str:
    trail, summary = result.trail, result.trail.summary
    if limit := _limit(result):
        return f"{result.state}, under {percent(limit)}"
    if result.comparison and result.state == "same":
        return "same binary" if result.comparison.same_binary else "same in other layouts"
    if result.revision or not result.way:
        return result.word
    names = [labels.short(trail, Subject(one.commit)) for one in summary.culprits]
    names += [one.option.name for one in summary.options]
    if result.state != "found" or not names:
        return f"{result.way}, {result.state}"
    return f"{result.way}: {names[0][:20]}" + f" +{len(names) - 1}" * bool(names[1:])


def reasons(result: Result) -> tuple[str, ...]:
    """Why it has no answer."""
    trail, summary = result.trail, result.trail.summary
    if result.failure:
        return (*result.cause.splitlines()[:2], *[f"log: {result.failure.log}"] * bool(result.failure.log))
    if result.revision or not result.way or result.state == "found":
        return ()
    if result.state == "unfinished":
        return (labels.work_left(trail),)
    likeliest = [labels.commit_name(trail, one.commit) for one in summary.candidates[:1]]
    left = count(max(summary.commits_left, len(summary.candidates)), "commit")
    return tuple(f"{left} left; the likeliest is {name}" for name in likeliest)


def effects_table(effects: Sequence[Result]) -> Table:
    """The changes are those from the culprit's parent to the culprit."""

    def row(effect: Result) -> TableRow:
        culprit = effect.culprit
        evidence = number_format.probability(culprit.probability) if culprit.parents else "marks alone"
        return TableRow((effect.name, effect.way, *_figures(effect.change), evidence))

    return Table(("it makes", "", "change", "95% interval", "probability"), "llrrr", tuple(map(row, effects)))


def for_mail(trail: Trail, effects: Sequence[Result]) -> Iterator[Block]:
    """What follows the figures of the first."""
    ran = count(len(trail.benchmarks), "benchmark")
    so_far = " so far" * (trail.summary.outcome == "unfinished")
    yield Paragraph(f"I ran {ran}, and have{so_far} traced a change in {len(effects):,} of them to it:")
    yield effects_table(effects)
    yield from _profiles_and_hunks(effects[1:], advice=False)


def _profiles_and_hunks(effects: Sequence[Result], advice: bool) -> Iterator[Block]:
    for effect in effects:
        commit = effect.culprit.commit
        if blocks := [*hunks.blocks(effect.trail, commit, advice), *profile.in_brief(effect.trail)]:
            yield from (Paragraph(f"A closer look at what it does to {effect.name}:"), *blocks)


def remarks(trail: Trail, advice: bool) -> Iterator[Block]:
    """The notes and caveats of the benchmarks. Each is given once, with the names of those that have it."""

    def notes(own: Trail) -> list[str]:
        blocks = (*tried_guests.blocks(own), *bisection.transient(own))
        others = [block.text for block in blocks if isinstance(block, Paragraph)]
        others += [note for note in labels.notes(own, advice) if note not in of_suite]
        return [] if own.start.benchmark in failed else others

    found, of_suite = results.of(trail), labels.notes(trail, advice)
    owns = _trails(found)
    failed = {one.name for one in found if one.failure and not one.revision}  # their note is in the table
    yield from map(Paragraph, [*of_suite, *_at_most(shared(owns, notes))])
    caveats = shared(owns, lambda own: environment.caveats(own, with_noise=False))
    noisy = [f"{noise} for {own.start.benchmark}" for own in owns if (noise := environment.large_noise(own))]
    if spreads := labels.listing(labels.at_most(noisy, _REMARKS_AT_MOST, "over 10% for {:,} more")):
        caveats.append(
            f"The host or some benchmarks are noisy. Between runs, the intervals allow for {spreads}."
        )
    yield from (Paragraph(one, caveat=True) for one in _at_most(caveats))


def shared(trails: Sequence[Trail], sentences_of: Callable[[Trail], list[str]]) -> list[str]:
    """What holds for all comes first, and names none."""
    having: dict[str, list[str]] = {}
    for own in trails:
        for sentence in dict.fromkeys(sentences_of(own)):
            having.setdefault(sentence, []).append(own.start.benchmark)
    some = {sentence: names for sentence, names in having.items() if len(names) < len(trails)}
    named = (f"For {labels.short_listing(names)}: {sentence}" for sentence, names in some.items())
    return [*(sentence for sentence in having if sentence not in some), *named]


def _at_most(sentences: list[str]) -> list[str]:
    more = f"And {len(sentences) - _REMARKS_AT_MOST:,} more, which the JSON report has."
    return [*sentences[:_REMARKS_AT_MOST], more] if sentences[_REMARKS_AT_MOST + 1 :] else sentences


def evidence(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[ReportSection]:
    for number, (commit, effects) in enumerate(results.by_culprit(trail).items(), 1):
        title = f"Before and after {labels.commit_name(trail, commit)}"
        yield ReportSection(f"culprit-{number}", title, tuple(_of_culprit(effects, redactor, brief)))
    found = results.of(trail)
    if trail.start.is_comparison:
        yield comparison.side_by_side(trail, _metric_tables(found), redactor, brief)
    if not brief and trail.start.given[1:]:
        yield ReportSection("benchmarks", "The benchmarks", tuple(_medians(found)))


def _metric_tables(found: Sequence[Result]) -> Iterator[Block]:
    for own in _trails(one for one in found if one.way)[:_DETAILS_AT_MOST]:
        if tables := list(comparison.metric_tables(own, brief=True)):
            yield from (Paragraph(f"In {own.start.benchmark}:"), *tables)


def _trails(found: Iterable[Result]) -> list[Trail]:
    return list({one.name: one.trail for one in found}.values())


def _of_culprit(effects: list[Result], redactor: Redactor, brief: bool) -> Iterator[Block]:
    """The kernels are the same for all, so only the first tells how they differ."""
    for place, effect in enumerate(effects[:_DETAILS_AT_MOST]):
        own, culprit = effect.trail, effect.culprit
        yield Paragraph(f"It makes {effect.name} {effect.way} ({labels.direction(own.start)}):")
        yield FieldList(tuple(bisection.culprit_fields(own, culprit)))
        if not place:
            yield from before_and_after.of_culprit(own, culprit, redactor, brief)
        elif changes := metric_table.changes(own, *subject_runs.parent_and_culprit(own, culprit)):
            yield metric_table.table(own, changes, True)
    if effects[_DETAILS_AT_MOST:]:
        yield Paragraph("`bisectperf report --benchmark NAME` has the same for each of the others.")
    if effects[0].trail.inputs and reproduce.can_compare(first := effects[0].trail):
        yield Verbatim((reproduce.commands(first)[0],), "With the files at the end, this compares the two:")


def _medians(found: Sequence[Result]) -> Iterator[Block]:
    def rows(own: Trail) -> TableRow:
        start = own.start
        pair = subject_runs.main_subjects(own) if start.is_comparison else subject_runs.ends(own)
        medians = (number_format.quantity(one.median, start.unit) if one.samples else "" for one in pair)
        notes = (f"{start.metric} ({labels.direction(start)}) of:", *reproduce.benchmark_lines(own))
        return TableRow((start.benchmark, *medians, str(len(own.samples))), notes)

    if owns := _trails(found):
        names = [labels.name(owns[0], subject) for subject in owns[0].start.given]
        yield Paragraph("Each has its medians, the number of all its runs, its metric and its line.")
        yield Table(("", *names, "runs"), "l" + "r" * (len(names) + 1), tuple(map(rows, owns)))


def status_table(trail: Trail) -> Table:
    """The kernels of a bisection, with how many benchmarks have run on each."""
    runs: dict[Subject, list[str]] = {subject: [] for subject in trail.start.given}
    for sample in trail.samples:
        runs.setdefault(replace(sample.subject, layout=0), []).append(sample.benchmark)
    rows = (
        TableRow((labels.short(trail, one), str(len(set(names))), str(len(names)), labels.title(trail, one)))
        for one, names in runs.items()
    )
    return Table(("kernel", "benchmarks", "runs", ""), "crrl", tuple(rows))
