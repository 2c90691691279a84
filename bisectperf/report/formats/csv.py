"""Writes the samples as CSV for a spreadsheet, with one row for each run."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from bisectperf.journal import Trail
from bisectperf.report import blocks, labels
from bisectperf.report.content import comparison, results
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.redaction import Redactor

COLUMNS = (
    "order",
    "commit",
    "subject",
    "reverts",
    "variant",
    "image",
    "verdict",
    "kernel",
    "machine",
    "boot",
    "purpose",
    "time",
    "seconds",
    "taint",
    "withdrawn",
    "value",
)


def _rows(trail: Trail) -> list[dict[str, Any]]:
    standing = {sample.order for sample in trail.standing_samples}
    verdicts = {row.subject: row.verdict(trail) for row in trail_rows(trail)}
    compared = {entry.row.subject: entry.verdict for entry in comparison.compared_subjects(trail)}
    return [
        {
            **vars(sample),
            **vars(sample.subject),
            "subject": known.subject if (known := trail.commits.get(sample.subject.commit)) else "",
            "commit": labels.users_commit(trail, sample.subject.commit),
            "reverts": " ".join(labels.users_commit(trail, commit) for commit in sample.subject.reverts),
            "mixture": sample.subject.id if sample.subject.settings else "",
            "options": labels.title(trail, sample.subject) if sample.subject.settings else "",
            "patch": trail.start.names.get(sample.subject.patch, "") if sample.subject.patch else "",
            "metric": trail.start.metric,
            "verdict": verdicts.get(sample.subject, ""),
            "comparison": compared.get(sample.subject),
            "withdrawn": int(sample.order not in standing),
            **{f"metrics.{name}": value for name, value in sample.metrics.items()},
            **{f"counters.{name}": value for name, value in sample.counters.items()},
        }
        for sample in trail.samples
    ]


def render(trail: Trail, redactor: Redactor) -> str:
    rows = sorted((row for own in results.trails(trail) for row in _rows(own)), key=itemgetter("order"))
    columns = [*COLUMNS, *["benchmark", "metric"] * bool(trail.start.benchmarks or trail.start.benchmark)]
    for prefix in ("metrics.", "counters."):
        columns += dict.fromkeys(name for row in rows for name in row if name.startswith(prefix))
    if trail.start.is_comparison:
        columns.append("comparison")
    if any(sample.subject.layout for sample in trail.samples):
        columns.append("layout")
    if any(sample.subject.settings for sample in trail.samples):
        columns += ["mixture", "options"]
    if any(sample.subject.patch for sample in trail.samples):
        columns.append("patch")
    return table(columns, ([row.get(name) for name in columns] for row in rows))


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in (columns, *rows))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = blocks.one_line(value)
    # A spreadsheet would take a cell that starts like this for a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
