"""What a report, a reply and the end of `test-patch` say about the test of a patch."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bisectperf.journal import Trail
from bisectperf.model import Failure
from bisectperf.patch_records import PatchTest
from bisectperf.report import labels, number_format
from bisectperf.report.blocks import AnswerLine, Block, Paragraph, ReportSection, Table, TableRow, Verbatim
from bisectperf.report.content import metric_table, system_differences
from bisectperf.report.content.metric_table import MetricChange
from bisectperf.report.number_format import percent
from bisectperf.report.redaction import Redactor
from bisectperf.report.subject_runs import SubjectRuns, boots_of
from bisectperf.system import error_lines

_WARNING = re.compile(
    r"WARNING\b|\bBUG\b|\b(UBSAN|K[ACM]?SAN)\b|INFO: (task|rcu|possible|trying)|detected stall|soft lockup"
)
_LINES_AT_MOST = 5
_METRICS_AT_MOST = 3


def sections(trail: Trail, redactor: Redactor) -> list[ReportSection]:
    blocks = [block for test in trail.patch_tests.values() for block in answer(trail, test, redactor)]
    if name := trail.start.benchmark:
        return [ReportSection("other", f"Patches that were tested with {name}", tuple(blocks))]
    return [ReportSection("patches", "Patches that were tested", tuple(blocks))]


def answer(trail: Trail, test: PatchTest, redactor: Redactor) -> Iterator[Block]:
    yield AnswerLine(f"{test.name} on {test.base}: {test.verdict or 'unfinished'}", test.mail.subject)
    if test.verdict:
        yield Paragraph(" ".join([finding(trail, test), *test.note.split("\n")[1:]]))
    yield from evidence(trail, test, redactor)


def finding(trail: Trail, test: PatchTest) -> str:
    """The verdict in sentences, which speak of the patch as "it"."""
    metric, what = trail.start.metric, "the change" if trail.start.assumed else "the regression"
    if test.failure:
        return f"With it, the kernel {labels.FAILURE_VERBS[test.failure.stage]}."
    if test.same_binary:
        return "It changes no byte of the kernel under this config, so it can have no effect here."
    change = f"{metric} changes by {number_format.change_with_interval(test.change)}" if test.change else ""
    share = ""
    if part := test.recovered:
        interval = f"95% interval {percent(part.low, 0)} to {percent(part.high, 0)}"
        share = f"takes back {percent(part.value, 0)} of {what} ({interval})"
    match test.verdict:
        case "fixed":
            return f"It fixes the problem: it {share}."
        case "partly":
            return f"It helps only in part: it {share}."
        case "no-effect":
            return f"It makes no difference that matters: {change or f'it {share}'}."
        case "worse":
            return f"It adds to {what}: {change}." if change else f"It adds to {what}."
    return " ".join(filter(None, [test.note.partition("\n")[0], share and f"It {share}."]))


def evidence(trail: Trail, test: PatchTest, redactor: Redactor) -> Iterator[Block]:
    if test.failure:
        yield Verbatim(tuple(test.failure.cause.split("\n")[:_LINES_AT_MOST]))
    elif failures := own_failures(test):
        verb, tries = labels.FAILURE_VERBS[failures[0].stage], number_format.count(len(failures), "run")
        cause = tuple(failures[0].cause.split("\n")[:_LINES_AT_MOST])
        yield Verbatim(cause, f"In {tries}, the patched kernel {verb}, more often than the good one:")
    sides = runs_of(trail, test)
    if all(runs.samples for runs in sides):
        header = (f"{trail.start.metric} ({labels.direction(trail.start)})", "median", "runs", "spread")
        yield Table(header, "lrrr", tuple(_row(trail, runs) for runs in sides))
    if worse := worse_metrics(trail, test)[:_METRICS_AT_MOST]:
        figures = [f"{one.name} ({number_format.change(one.change or 0)})" for one in worse]
        yield Paragraph(f"With the patch, {labels.listing(figures)} got worse.")
    if test.verdict == "fixed" and lacks_dmesg(trail, test):
        yield Paragraph(
            "The patched kernel's dmesg is missing, so it may have new warnings, and the patch gets no tag. "
            "If `dmesg` works in the guest, `test-patch` with --restart collects it again."
        )
    if warnings := redactor.data(new_warnings(trail, test)):
        yield Verbatim(tuple(warnings[:_LINES_AT_MOST]), "Only with the patch, dmesg has this warning:")
    found = system_differences.find(trail, sides[1:], [system_differences.DMESG]).differences
    lines = [line for one in found if one.only_in == (sides[2].label,) for line in one.lines]
    if lines and not warnings:
        yield Verbatim(tuple(redactor.data(lines[:_LINES_AT_MOST])), "Only with the patch, dmesg says:")


def result(trail: Trail, value: float) -> str:
    return number_format.quantity(value, trail.start.unit) if math.isfinite(value) else "counts as slow"


def _row(trail: Trail, runs: SubjectRuns) -> TableRow:
    median = result(trail, runs.median)
    return TableRow((runs.label, median, str(len(runs.samples)), percent(number_format.spread(runs.values))))


def runs_of(trail: Trail, test: PatchTest) -> list[SubjectRuns]:
    """Those of the good, the unpatched and the patched kernel."""
    names = (f"{labels.name(trail, test.good)} (good)", test.base, f"{test.base} with the patch")
    own, found = trail.follow_ups[test.id], []
    for name, subject in zip(names, (test.good, test.unpatched, test.patched), strict=True):
        runs = tuple(run for run in own.runs if replace(run.subject, layout=0) == subject)
        found.append(SubjectRuns(name, subject, runs, boots_of(runs, own.boots), None))
    return found


def worse_metrics(trail: Trail, test: PatchTest) -> list[MetricChange]:
    """One that the patch only brings back to where the good kernel has it is not its fault."""
    good, unpatched, patched = runs_of(trail, test)

    def worse_than(other: SubjectRuns) -> list[MetricChange]:
        changes = metric_table.changes(trail, other, patched)
        return [
            one
            for one in (changes.metrics if changes else ())
            if one.change and test.directions.get(one.name) == ("lower" if one.change > 0 else "higher")
        ]

    if test.verdict == "worse":
        return []  # the others follow the deciding one
    beyond_good = {one.name for one in worse_than(good)}
    return sorted(
        (one for one in worse_than(unpatched) if one.name in beyond_good), key=lambda one: -one.size
    )


def own_failures(test: PatchTest) -> list[Failure]:
    """Those of the patched kernel, unless the good one has failed in the same way at least as often."""

    def way(failure: Failure) -> tuple[str, str]:
        return failure.stage, error_lines.signature(failure.cause)

    patched, good = (
        [one for one in test.failed_tries if replace(one.subject, layout=0) == subject]
        for subject in (test.patched, test.good)
    )
    excess = Counter(map(way, patched)) - Counter(map(way, good))
    return [one for one in patched if way(one) in excess]


def lacks_dmesg(trail: Trail, test: PatchTest) -> bool:
    """A local guest has no dmesg, although each of its set-ups counts as a boot."""
    patched = runs_of(trail, test)[2]
    is_booted = patched.boots and trail.invocations[-1].settings.get("guest", {}).get("kind") != "local"
    return bool(is_booted) and not system_differences.dmesg_by_boot(trail, patched)


def new_warnings(trail: Trail, test: PatchTest) -> list[str]:
    """A warning counts even if only one boot had it."""

    def warnings(runs: SubjectRuns) -> dict[str, str]:
        lines = (line for boot in system_differences.dmesg_by_boot(trail, runs) for line in boot)
        # A patch moves line numbers and offsets, and the task that meets a warning varies.
        return {
            re.sub(r"0x\w+|\d+", "", line.rpartition(" at ")[2]): line
            for line in lines
            if _WARNING.search(line)
        }

    _, known, found = map(warnings, runs_of(trail, test))
    return [line for key, line in found.items() if key not in known]
