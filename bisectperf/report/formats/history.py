"""Writes the history of a watched branch."""

from __future__ import annotations

from typing import Any

from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.journal.history import Change
from bisectperf.report.content import watched
from bisectperf.report.formats import json, markdown, text


def render(name: str, trail: Trail) -> str:
    """The trail must be redacted already."""
    match name:
        case "text":
            return text.TextLayout(text.WIDTH).sections(watched.sections(trail)) + "\n"
        case "markdown":
            return markdown.of_sections(watched.sections(trail))
        case "json":
            return json.as_text(_document(trail))
    raise UsageError(f"the history of a branch has no format {name}", "Name a commit with --culprit.")


def _document(trail: Trail) -> dict[str, Any]:
    history = trail.history
    return {
        "format": json.FORMAT,
        "headline": watched.headline(trail),
        "branch": trail.start.new_name,
        "alerts": [_change(trail, one) for one in history.alerts],
        "improvements": [_change(trail, one) for one in history.changes if not one.number],
        "left_undone": watched.left_undone(trail),
        "checks": [
            {
                "pass": check.in_pass,
                "time": check.time,
                "kind": check.kind,
                "old": check.old or None,
                "new": check.new,
                "runs": check.runs,
                "benchmarks": [
                    {
                        "name": name,
                        "outcome": one.outcome,
                        "value": one.value,
                        "change": one.change.value if one.change else None,
                        "cause": one.cause or None,
                    }
                    for name, one in check.results.items()
                ],
            }
            for check in history.checks.values()
        ],
    }


def _change(trail: Trail, change: Change) -> dict[str, Any]:
    def listed(changes: dict[str, float]) -> list[dict[str, Any]]:
        return [{"name": name, "change": one} for name, one in changes.items()]

    known = trail.commits.get(change.commit)
    about = {
        "commit": change.commit or None,
        "subject": known.subject if known else None,
        "range": change.range or None,
        "dropped": change.dropped,
        "pass": change.check.in_pass,
        "benchmarks": listed(change.worse or change.better),
    }
    if not change.number:
        return about
    return {**about, "state": change.state, "fixed_by": change.fixed_by, "better": listed(change.better)}
