"""Writes the report as JSON, for programs. docs/reports.md describes the keys."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bisectperf.hunk_records import Hunk, Narrowed
from bisectperf.journal import Trail
from bisectperf.model import (
    Boot,
    Build,
    CulpritInfo,
    Estimate,
    Option,
    OptionCulprit,
    Origin,
    Sample,
    Start,
    Subject,
    TriedGuest,
)
from bisectperf.patch_records import PatchTest
from bisectperf.profile_records import Profile
from bisectperf.report import labels, subject_runs
from bisectperf.report.content import (
    comparison,
    environment,
    kernel_answer,
    metric_table,
    outline,
    patch_tests,
    reproduce,
    results,
    suite,
    system_differences,
    tried_guests,
)
from bisectperf.report.content import profile as profile_content
from bisectperf.report.content.results import Result
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.report.redaction import Redactor

FORMAT = 1

_OF_OTHER_RUNS = ("length_s", "recording", "cpu_stacks", "sleep_stacks", "rate", "has_symbols")
# These have a value only for one benchmark.
_NULL_IN_A_SUITE = ("metric", "candidates", "transient", "trail", "tried", "moved", "first_metric")


def render(trail: Trail, redactor: Redactor) -> str:
    return as_text(document(trail, redactor))


def as_text(document: dict[str, Any]) -> str:
    return json.dumps(_as_strict_json(document), indent=2) + "\n"


def _as_strict_json(value: Any) -> Any:
    """Replaces what Python would write and other parsers refuse: infinity, and bytes that were not UTF-8."""
    if isinstance(value, dict):
        return {_as_strict_json(key): _as_strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_strict_json(inner) for inner in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def document(trail: Trail, redactor: Redactor) -> dict[str, Any]:
    start, summary = trail.start, trail.summary
    found = redactor.data(system_differences.find(trail, subject_runs.main_subjects(trail)))
    standing = {sample.order for sample in trail.standing_samples}
    owns = results.trails(trail)
    profiles = [_profile(own, one) for own in owns for one in own.profiles.values()]
    samples = sorted((sample for own in owns for sample in own.samples), key=lambda sample: sample.order)
    whole = {
        "format": FORMAT,
        "outcome": summary.outcome,
        "headline": outline.headline(trail),
        "terms": trail.terms._asdict(),
        "ends": {
            "old": {**_commit(trail, start.old), "name": start.old_name},
            "new": {**_commit(trail, start.new), "name": start.new_name},
        },
        "also_old": [{**_commit(trail, commit), "name": start.also_old[commit]} for commit in trail.also_old],
        "metric": _metric(start),
        **_estimate("change", summary.change),
        "noise": summary.noise,
        "detectable": summary.detectable,
        "culprits": [_culprit(effects) for effects in results.by_culprit(trail).values()],
        "benchmarks": [_benchmark(own, start.benchmarks.get(own.start.benchmark)) for own in owns],
        "options": [_option_culprit(one) for one in summary.options],
        "options_left": () if summary.outcome == "found" else summary.options_left,
        "differing_options": [_option(option) for option in start.differences.options],
        **_estimate("commit_share", summary.commit_share),
        "tried": [_tried(one) for one in tried_guests.guests(trail)],
        "shown_with": start.shown_with,
        "first_metric": start.first_metric or None,
        "moved": _moved(trail.tried.get("", TriedGuest())),
        **_kernels(trail, redactor),
        "packages": start.packages,
        **_estimate("package_change", summary.package_change),
        "transient": [
            {**_commit(trail, one.commit), "undone_by": one.undone_by, **_estimate("change", one.change)}
            for one in summary.transient
        ],
        "candidates": _candidates(trail),
        "subjects": None if start.benchmarks else _subjects(trail),
        "profile": profiles[-1] if profiles else None,
        "profiles": profiles,
        "patch_tests": [
            _patch_test(own, test, redactor) for own in owns for test in own.patch_tests.values()
        ],
        "notes": _notes(trail),
        "caveats": suite.shared(owns, environment.caveats),
        "environment": environment.facts(trail),
        "differences": [asdict(difference) for difference in found.differences],
        "repeat": reproduce.commands(trail),
        "trail": [
            {
                **_commit(trail, row.subject.commit),
                "reverts": row.subject.reverts,
                "image": row.subject.image,
                "mixture": _mixture(row.subject),
                "switched": [one.name for one in start.differences.switched_in(row.subject.settings)],
                "layouts": sorted(row.layouts),
                "verdict": row.verdict(trail) or None,
                "runs": len(row.values),
                "median": row.median,
                "cause": row.failure.cause if row.failure else None,
            }
            for row in trail_rows(trail)
        ],
        "builds": [_record_fields(build) for build in trail.builds],
        "boots": [_record_fields(boot) for boot in trail.boots],
        "samples": [{**_record_fields(one), "withdrawn": one.order not in standing} for one in samples],
        "short_runs": [{**_record_fields(run), "length_s": run.length_s} for run in trail.short_samples],
    }
    whole |= dict.fromkeys(_NULL_IN_A_SUITE if start.benchmarks else ())
    own = {one.id: labels.users_commit(trail, one.id) for one in trail.commits.values() if one.origin}
    return {key: _renamed(value, own) for key, value in whole.items()} if own else whole


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(inner, names) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_renamed(inner, names) for inner in value]
    return names.get(value, value) if isinstance(value, str) else value


def _metric(start: Start) -> dict[str, Any]:
    better = labels.better(start)
    return {"name": start.metric, "unit": start.unit, "better": better, "assumed": bool(start.assumed)}


def _notes(trail: Trail) -> list[str]:
    return [note.replace("\n", " ") for note in labels.notes(trail, advice=True)]


def _candidates(trail: Trail) -> list[dict[str, Any]]:
    left = () if trail.summary.outcome == "found" else trail.summary.candidates
    return [{**_commit(trail, one.commit), "probability": one.probability} for one in left]


def _benchmark(trail: Trail, line: str | None) -> dict[str, Any]:
    summary, found = trail.summary, results.of(trail)
    first, failed = found[0], next((one for one in found if one.state == "failed"), None)
    return {
        "name": first.name,
        "line": line or trail.invocations[-1].facts.get("benchmark", ""),
        "outcome": "failed" if failed else summary.outcome,
        "state": first.state,
        "way": first.way or None,
        **_estimate("change", first.change),
        "culprits": [one.commit for one in summary.culprits],
        "options": [one.option.name for one in summary.options],
        "metric": _metric(trail.start),
        "noise": summary.noise,
        "detectable": summary.detectable,
        "candidates": _candidates(trail),
        "subjects": _subjects(trail),
        "cause": failed.cause if failed else None,
        "notes": _notes(trail),
    }


def _kernels(trail: Trail, redactor: Redactor) -> dict[str, Any]:
    if not (stage := kernel_answer.stage_of(trail)):
        return {"kernels": None, "kernel_steps": [], "changelog": [], "first_stage": None}
    steps = stage.summary.kernels
    return {
        "kernels": kernel_answer.last_good_and_first_bad(stage, steps[0]),
        "kernel_steps": [
            {
                **kernel_answer.last_good_and_first_bad(stage, step),
                **_estimate("change", step.change),
                "probability": step.probability,
                "share": step.share,
                "skipped": [stage.start.kernels[path] for path in step.skipped],
            }
            for step in steps
        ],
        "changelog": kernel_answer.changelog(stage)[:1000],
        "first_stage": None if stage is trail else document(stage, redactor) | {"changelog": []},
    }


def _tried(guest: TriedGuest) -> dict[str, Any]:
    return {
        "settings": guest.settings,
        **_estimate("change", guest.change),
        "moved": _moved(guest),
        "runs": guest.runs,
        "cause": guest.cause or None,
    }


def _moved(guest: TriedGuest) -> list[dict[str, Any]]:
    return [{"name": name, **_estimate("change", change)} for name, change in guest.moved.items()]


def _subjects(trail: Trail) -> list[dict[str, Any]]:
    states = {one.revision: one.state for one in results.of(trail)}
    return [
        {
            **_commit(trail, entry.row.subject.commit),
            "name": entry.name,
            "variant": entry.row.subject.variant,
            "image": entry.row.subject.image,
            "patch": trail.start.names[entry.row.subject.patch] if entry.row.subject.patch else None,
            "runs": len(entry.row.values),
            "median": entry.row.median,
            "spread": entry.row.spread,
            "baseline": entry.is_baseline,
            **_estimate("change", entry.comparison.change if entry.comparison else None),
            "real": entry.comparison.real if entry.comparison else None,
            "verdict": entry.verdict,
            "state": states.get(entry.name),
            "layouts": entry.comparison.layouts if entry.comparison else None,
            "is_layout": entry.comparison.is_layout if entry.comparison else None,
            "within": entry.comparison.within if entry.comparison else None,
            "same_binary": entry.comparison.same_binary if entry.comparison else None,
            "cause": entry.row.failure.cause if entry.row.failure else None,
        }
        for entry in comparison.compared_subjects(trail)
    ]


def _profile(trail: Trail, profile: Profile) -> dict[str, Any]:
    names = profile_content.names(trail, profile)
    sides = zip(
        ("old", "new"), names, (profile.old, profile.new), (profile.old_runs, profile.new_runs), strict=True
    )
    return {
        **{
            side: {"name": name, "commit": subject.commit, "image": subject.image, "runs": len(runs)}
            for side, name, subject, runs in sides
        },
        "benchmark": trail.start.benchmark,
        "functions": [
            {"name": one.name, "old": one.old, "new": one.new, "touched": one.touched}
            for one in profile.functions
        ],
        "waits": [asdict(one) for one in profile.waits],
        "counters": [asdict(one) for one in profile.counters],
        "event": profile.new_runs[0].recording.event,
        "added_options": profile.options,
        **_estimate("change", profile.change),
        "shows_change": profile_content.shows_change(trail, profile),
        "caveats": list(profile_content.caveats(trail, profile)),
    }


def _patch_test(trail: Trail, test: PatchTest, redactor: Redactor) -> dict[str, Any]:
    sides = zip(("good", "unpatched", "patched"), patch_tests.runs_of(trail, test), strict=True)
    return {
        "name": test.name,
        "benchmark": trail.start.benchmark,
        "verdict": test.verdict or "undecided",
        "finished": bool(test.verdict),
        **_estimate("recovered", Estimate(0.0, 0.0, 0.0) if test.same_binary else test.recovered),
        **_estimate("change", test.change),
        "base": {**_commit(trail, test.unpatched.commit), "name": test.base},
        "subject": test.mail.subject,
        "message_id": test.mail.message_id or None,
        "same_binary": test.same_binary,
        "failure": {"stage": test.failure.stage, "cause": test.failure.cause} if test.failure else None,
        "worse_metrics": [
            {"name": one.name, "change": one.change} for one in patch_tests.worse_metrics(trail, test)
        ],
        "warnings": redactor.data(patch_tests.new_warnings(trail, test)),
        "values": {name: runs.values for name, runs in sides},
    }


def _commit(trail: Trail, commit: str) -> dict[str, str]:
    return {"commit": commit, "subject": trail.commits[commit].subject if commit in trail.commits else ""}


def _estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {
        name: estimate.value if estimate else None,
        f"{name}_interval": (estimate.low, estimate.high) if estimate else None,
    }


def _culprit(effects: list[Result]) -> dict[str, Any]:
    """Its figures are those of the first benchmark."""
    trail, culprit = effects[0].trail, effects[0].culprit
    info = trail.culprit_info.get(culprit.commit, CulpritInfo(culprit.commit))
    changes = metric_table.changes(trail, *subject_runs.parent_and_culprit(trail, culprit))
    origin = labels.origin(trail, culprit.commit) or Origin()
    return {
        **_commit(trail, culprit.commit),
        "patch": origin.patch or None,
        "dropped": origin.change == "dropped",
        "earlier": origin.earlier or None,
        **_hunks(trail.narrowed.get(culprit.commit)),
        "probability": culprit.probability,
        **_estimate("change", culprit.change),
        "share": culprit.share,
        **_estimate("revert", culprit.revert),
        "interaction": culprit.interaction,
        "needs": [_option(option) for option in culprit.needs],
        "layouts": culprit.layouts,
        "slow_boots": asdict(culprit.slow_boots) if culprit.slow_boots else None,
        "parents": [
            {"commit": parent, **_estimate("change", change)} for parent, change in culprit.parents.items()
        ],
        "moved": [
            {"name": one.name, "before": one.medians[0], "after": one.medians[1], "change": one.change}
            for one in (changes.every if changes else ())
        ],
        "benchmarks": [
            {
                "name": one.name,
                "way": one.way,
                "probability": one.culprit.probability,
                **_estimate("change", one.change),
                **_hunks(one.trail.narrowed.get(culprit.commit)),
            }
            for one in effects
        ],
        "author": trail.commits[culprit.commit].author,
        "release": info.release or None,
        "files": info.files,
        "maintainers": info.maintainers,
        "follow_ups": [{"commit": one, "subject": subject} for one, subject in info.follow_ups.items()],
    }


def _hunks(narrowed: Narrowed | None) -> dict[str, Any]:
    def places(hunks: Sequence[Hunk]) -> list[dict[str, Any]]:
        return [{"file": one.file, "line": one.line, "function": one.function or None} for one in hunks]

    if not narrowed:
        return {"hunks": [], "narrowing": None}
    summary, found = narrowed.summary, narrowed.summary.hunks
    return {
        "hunks": places(narrowed.hunks),
        "narrowing": {
            "outcome": summary.outcome,
            "all_hunks": narrowed.count,
            "undone_with": places(narrowed.others),
            "probability": found.probability if found else None,
            **_estimate("revert", found.revert if found else None),
            **_estimate("alone", found.alone if found else None),
            "notes": [note.replace("\n", " ") for note in summary.notes],
        },
    }


def _option(option: Option) -> dict[str, Any]:
    return {"kind": option.kind, "name": option.name, "old": option.old, "new": option.new}


def _option_culprit(one: OptionCulprit) -> dict[str, Any]:
    return {
        **_option(one.option),
        "probability": one.probability,
        **_estimate("change", one.change),
        "share": one.share,
        **_estimate("alone", one.alone),
        **_estimate("revert", one.revert),
        "needs": [_option(option) for option in one.needs],
        "layouts": one.layouts,
        "default_from": one.default_from or None,
    }


def _mixture(subject: Subject) -> str | None:
    return subject.id if subject.settings else None


def _record_fields(record: Build | Boot | Sample) -> dict[str, Any]:
    fields = {name: value for name, value in vars(record).items() if name not in _OF_OTHER_RUNS}
    if load := fields.get("qemu_load"):
        fields["qemu_load"] = asdict(load)
    subject = {
        name: value
        for name, value in vars(fields.pop("subject")).items()
        if name not in ("settings", "hunks")
    }
    return {**subject, "mixture": _mixture(record.subject), **fields}
