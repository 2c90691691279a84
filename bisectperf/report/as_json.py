"""The report for programs. docs/reports.md has the schema."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bisectperf.journal import Trail
from bisectperf.model import Culprit, Estimate, Sample
from bisectperf.report import comparison
from bisectperf.report.rows import trail_rows

FORMAT = 1


def render(trail: Trail, folder: Path) -> str:
    return json.dumps(document(trail), indent=2) + "\n"


def document(trail: Trail) -> dict[str, Any]:
    start, summary, guest = trail.start, trail.summary, trail.guest
    standing = {record.order for record in trail.standing if isinstance(record, Sample)}
    return {
        "format": FORMAT,
        "outcome": summary.outcome,
        "terms": trail.terms._asdict(),
        "ends": {
            "old": {**_commit(trail, start.old), "name": start.old_name},
            "new": {**_commit(trail, start.new), "name": start.new_name},
        },
        "metric": {"name": start.metric, "unit": start.unit, "better": start.better},
        **_estimate("change", summary.change),
        "noise": summary.noise,
        "detectable": summary.detectable,
        "culprits": [_culprit(trail, culprit) for culprit in summary.culprits],
        "candidates": [
            {**_commit(trail, left.commit), "probability": left.probability}
            for left in (() if summary.outcome == "found" else summary.candidates)
        ],
        "subjects": _subjects(trail),
        "notes": summary.notes,
        "caveats": guest.caveats if guest else (),
        "environment": {**trail.sittings[-1].facts, **(guest.facts if guest else {})},
        "trail": [
            {
                **_commit(trail, row.subject.commit),
                "reverts": row.subject.reverts,
                "verdict": row.verdict(trail) or None,
                "runs": len(row.values),
                "median": row.median,
                "cause": row.failure.cause if row.failure else None,
            }
            for row in trail_rows(trail)
        ],
        "samples": [_sample(sample, sample.order in standing) for sample in trail.samples],
    }


def _subjects(trail: Trail) -> list[dict[str, Any]]:
    return [
        {
            **_commit(trail, entry.row.subject.commit),
            "name": entry.name,
            "variant": entry.row.subject.variant,
            "image": entry.row.subject.image,
            "runs": len(entry.row.values),
            "median": entry.row.median,
            "spread": entry.row.spread,
            "baseline": entry.is_baseline,
            **_estimate("change", entry.against.change if entry.against else None),
            "real": entry.against.real if entry.against else None,
            "cause": entry.row.failure.cause if entry.row.failure else None,
        }
        for entry in comparison.entries(trail)
    ]


def _commit(trail: Trail, commit: str) -> dict[str, str]:
    return {"commit": commit, "subject": trail.commits[commit].subject if commit in trail.commits else ""}


def _estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {
        name: estimate.value if estimate else None,
        f"{name}_interval": (estimate.low, estimate.high) if estimate else None,
    }


def _culprit(trail: Trail, culprit: Culprit) -> dict[str, Any]:
    return {
        **_commit(trail, culprit.commit),
        "probability": culprit.probability,
        **_estimate("change", culprit.change),
        "share": culprit.share,
        **_estimate("revert", culprit.revert),
        "interaction": culprit.interaction,
        "parents": [
            {"commit": parent, **_estimate("change", change)} for parent, change in culprit.parents.items()
        ],
    }


def _sample(sample: Sample, standing: bool) -> dict[str, Any]:
    fields = asdict(sample)
    return {**fields.pop("subject"), **fields, "withdrawn": not standing}
