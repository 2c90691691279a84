"""What the end of a pass, `status` and the reports say about a watched branch."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.journal.history import Change
from bisectperf.report import labels, number_format, stored_files
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, ReportSection
from bisectperf.report.content import results
from bisectperf.report.number_format import count
from bisectperf.watch_records import Check, Metric, Result

_ENDED_AT_MOST = 5  # of the alerts that are no longer open, and of the improvements, in a short answer


def standing_in(check: Check, old: str) -> str:
    then = f"{old[:12]} stands in for it" if old else "the tip is measured alone"
    return f"{check.old[:12]} is gone or no longer works, so {then}."


def day(check: Check) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(check.time))


def id_of(change: Change) -> str:
    """What `--culprit` and `mark accepted` take."""
    return change.commit[:12] or "..".join(end[:12] for end in change.range)


def name_of(trail: Trail, change: Change) -> str:
    if change.commit:
        return ("the loss of " if change.dropped else "") + labels.cite(trail, change.commit)
    return f"{'a gradual change over' if change.is_gradual else 'a change within'} {id_of(change)}"


def title(change: Change) -> str:
    return f"Alert {change.number}" if change.number else "Improvement"


def by_size(changes: Mapping[str, float]) -> list[str]:
    return sorted(changes, key=lambda name: -abs(math.log(max(1 + changes[name], 1e-9))))


def figures(change: Change) -> list[tuple[str, str]]:
    return [
        (way, ", ".join(f"{name} {number_format.change(own[name])}" for name in by_size(own)))
        for way, own in (("worse", change.worse), ("better", change.better))
        if own
    ]


def about(trail: Trail, change: Change) -> Iterator[Block]:
    state = f" ({change.state})" * bool(change.number)
    yield AnswerLine(f"{title(change)}{state}, {day(change.check)}", name_of(trail, change))
    known, fields = trail.commits.get(change.commit), figures(change)
    fields.append(("author", known.author.partition(" <")[0] if known and not change.dropped else ""))
    fields.append(("fixed by", labels.cite(trail, change.fixed_by) if change.fixed_by else ""))
    yield FieldList(tuple(field for field in fields if field[1]))


def open_alerts(trail: Trail) -> list[Change]:
    """The latest comes first."""
    return [one for one in reversed(trail.history.alerts) if one.state == "open"]


def cause_of(result: Result) -> str:
    """It is empty if the benchmark is accounted for."""
    is_done = result.outcome in ("measured", "flat", "moved")
    return "" if is_done else result.cause or f"it is {result.outcome}"


def left_undone(trail: Trail) -> dict[str, str]:
    """The benchmarks that the latest pass could not account for, each with the cause."""
    last, causes = trail.history.last, dict[str, str]()
    for check in reversed(trail.history.checks.values()):
        if last and check.in_pass != last.in_pass:
            break
        for name, result in check.results.items():
            if check.kind != "reference" or result.outcome == "unfinished":
                causes.setdefault(name, cause_of(result))
    return {name: cause for name, cause in causes.items() if cause}


def headline(trail: Trail) -> str:
    alerts, name = open_alerts(trail), trail.start.benchmark
    branch = trail.start.new_name + f", in {name}" * bool(name)
    return f"{branch}: {count(len(alerts), 'open alert') if alerts else 'no open alerts'}"


def latest_pass(trail: Trail) -> Iterator[Block]:
    if not (last := trail.history.last):
        return
    checks = [one for one in trail.history.checks.values() if one.in_pass == last.in_pass]
    at_tips = [one for one in checks if one.kind != "reference"]
    outcomes = {name: result.outcome for one in at_tips or checks for name, result in one.results.items()}
    tally = Counter(one.removeprefix("old-") for one in outcomes.values())
    words = labels.listing([f"{number:,} {word}" for word, number in tally.items()])
    tip = labels.cite(trail, (at_tips or checks)[-1].new)
    benchmarks = f" Benchmarks: {words}." * bool(words)
    yield Paragraph(f"The latest pass, number {last.in_pass:,}, was on {day(last)} at {tip}.{benchmarks}")
    for cause, names in by_cause(left_undone(trail)).items():
        yield Paragraph(f"It could not finish {labels.short_listing(names)}: {cause}.", caveat=True)


def by_cause(causes: Mapping[str, str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(cause.partition("\n")[0].rstrip("."), []).append(name)
    return names


def answer(trail: Trail, ended_at_most: int | None = _ENDED_AT_MOST) -> Iterator[Block]:
    yield AnswerLine(headline(trail))
    yield from latest_pass(trail)
    others = [one for one in reversed(trail.history.changes) if not one.number or one.state != "open"]
    for change in (*open_alerts(trail), *(shown := others[:ended_at_most])):
        yield from about(trail, change)
    if more := len(others) - len(shown):
        yield Paragraph(f"`bisectperf report` also has {count(more, 'earlier change')}.")


def announcement(trail: Trail, alerts: Sequence[Change], flag: str) -> Iterator[Block]:
    yield AnswerLine(f"{trail.start.new_name}: {count(len(alerts), 'new alert')}")
    for alert in alerts:
        yield from about(trail, alert)
        report = f"bisectperf report{flag} --culprit {id_of(alert)}"
        lines = (report, f"{report} --format email", f"bisectperf mark{flag} accepted {id_of(alert)}")
        yield Paragraph("These show the evidence, write the mail, and accept it as the new normal:")
        yield from (AnswerLine(f"  {line}") for line in lines)
    if older := [one for one in open_alerts(trail) if one not in alerts]:
        yield Paragraph(f"`bisectperf status{flag}` also lists {count(len(older), 'older open alert')}.")


def sections(trail: Trail) -> list[ReportSection]:
    return [ReportSection("answer", "", tuple(answer(trail, None)))]


def change_named(trail: Trail, name: str) -> Change:
    """By the start of its commit's id, or of the end of its range. Without a name, the latest open alert."""
    _, dots, wanted = name.strip().lower().rpartition("..")
    found = [
        one
        for one in (reversed(trail.history.changes) if name else open_alerts(trail))
        if (one.commit or one.range[1]).startswith(wanted)
    ]
    if not found or (name and len(wanted) < 4):
        known = ", ".join(map(id_of, trail.history.alerts[-10:]))
        what = f"alert or improvement for {name!r}" if name else "open alert"
        raise UsageError(f"{trail.start.new_name} has no {what}", known and f"Its alerts are: {known}.")
    # A commit that the branch has gained and then lost has both an alert and an improvement.
    return min(found, key=lambda one: (bool(name) and bool(one.commit) == bool(dots), not one.number))


def bisection_of(trail: Trail, change: Change) -> Trail:
    """The trail of the check that has found it."""
    if not (journal := stored_files.path(trail, f"{change.check.folder}/journal.sqlite")):
        raise UsageError(f"{change.check.folder} is gone from {trail.folder}, and it held that report")
    return State(journal.parent).read()


def part_about(bisection: Trail, change: Change, benchmark: str = "") -> Trail:
    """That of the benchmark which it moves most, without other culprits and with all that it moves."""
    names = [benchmark] if benchmark else [*by_size(change.worse), *by_size(change.better)]
    owns = [own for name in names if not (own := bisection.of(name)).start.benchmarks]
    commits = {
        labels.users_commit(own, one.commit): one.commit for own in owns for one in own.summary.culprits
    }
    moved = {own.start.benchmark: results.with_only(own, commits.get(change.commit, "")) for own in owns}
    if not (having := [own for own in moved.values() if own.summary.culprits or not change.commit]):
        raise UsageError(f"{change.check.folder} no longer has the bisection that found {id_of(change)}")
    return replace(having[0], benchmarks=moved if bisection.start.benchmarks else {})


def context(change: Change, bisection: Trail) -> Iterator[Block]:
    """Where the bisection's figures are not simply those of the change."""
    if bisection.start.swapped:
        yield Paragraph(
            "A bisection follows the order of the commits, so its figures are for putting back what was lost."
        )
    elif change.range and change.range != (change.check.old, change.check.new):
        ends = f"{change.check.old[:12]}..{change.check.new[:12]}"
        yield Paragraph(f"The details are those of the comparison that first showed it, which was of {ends}.")


def series(trail: Trail) -> Iterator[tuple[str, Metric | None, list[Check]]]:
    """The checks of each benchmark, in one list for each line and metric that it has had."""
    metrics: dict[str, list[Metric]] = {}
    for metric in trail.history.metrics:
        metrics.setdefault(metric.benchmark, []).append(metric)
    checks = trail.history.checks.values()
    for name in dict.fromkeys(name for check in checks for name in check.results):
        own = metrics.get(name, [])
        limits = [0, *(metric.check for metric in own[1:]), math.inf]
        for index, (first, end) in enumerate(itertools.pairwise(limits)):
            having = [check for check in checks if first <= check.number < end and name in check.results]
            if having:
                yield name, own[index] if own else None, having
