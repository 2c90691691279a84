"""Turns a journal into a report. Nothing here needs the repository or the search."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from bisectperf.errors import UsageError
from bisectperf.journal import Trail, is_watched
from bisectperf.model import Better
from bisectperf.report.content import results, watched
from bisectperf.report.redaction import Redactor

FORMATS = ("text", "markdown", "email", "html", "json", "csv", "junit", "bundle")
ALL_FORMATS = (*FORMATS, "reply")  # a reply needs a tested patch, and any journal gives the others


def render(
    name: str, trail: Trail, better: Better | None = None, patch: str = "", culprit: str = ""
) -> bytes:
    """`better` states the direction for this one report. `patch` and `culprit` leave out all others."""
    if is_watched(trail):
        from bisectperf.report.formats import history

        if name == "email" or not (culprit or name == "bundle"):
            return history.render(name, trail, culprit)
        change = watched.change_named(trail, culprit)
        trail, culprit = watched.bisection_of(trail, change).of(trail.start.benchmark), change.commit
    if better:
        trail = _directed(trail, better)
    if culprit:
        trail = results.with_only(trail, results.culprits_named(trail, [culprit])[0].commit)
    redactor = Redactor(trail)
    if patch or name == "reply":
        trail = _with_tests_of(trail, patch)
    # All benchmarks have the same builds and boots. As one list, those are redacted only once.
    shared = {
        name: replace(own, builds=trail.builds, boots=trail.boots) for name, own in trail.benchmarks.items()
    }
    return render_redacted(name, redactor.data(replace(trail, benchmarks=shared)), redactor)


def _directed(trail: Trail, better: Better) -> Trail:
    if trail.start.benchmarks:
        assumed = {
            name: _directed(own, better) for name, own in trail.benchmarks.items() if own.start.assumed
        }
        if not assumed:
            raise UsageError(
                "the direction of every benchmark in this suite is known", "To change one, add --benchmark."
            )
        return replace(trail, benchmarks=trail.benchmarks | assumed)
    if better != trail.start.better and any(failure.action == "slow" for failure in trail.failures):
        raise UsageError(
            f"runs that count as slow were weighed as if {trail.start.better} were better",
            f"`bisectperf resume --better {better}` weighs them anew, and keeps every sample.",
        )
    return trail.directed(better)


def _with_tests_of(trail: Trail, patch: str) -> Trail:
    """In a suite, this is the trail of the benchmark with which the patch was tested."""
    having = []
    for own in results.trails(trail):
        tests = own.patch_tests.items()
        if kept := {id: one for id, one in tests if not patch or one.name in (patch, PurePath(patch).name)}:
            having.append(replace(own, patch_tests=kept))
    if having[1:]:
        names = ", ".join(own.start.benchmark for own in having)
        raise UsageError("patches were tested with several benchmarks", f"Give --benchmark one of: {names}.")
    if patch and not having:
        tested = (one.name for own in results.trails(trail) for one in own.patch_tests.values())
        names = ", ".join(dict.fromkeys(tested))
        raise UsageError(f"no patch named {patch} has been tested here", names and f"These have: {names}.")
    return having[0] if having else trail


def render_redacted(name: str, trail: Trail, redactor: Redactor) -> bytes:
    """The trail must be redacted already. `redactor` is for the files beside the journal."""
    # Each module has `render(trail, redactor)`. It is imported on demand, since some are slow to import.
    module = importlib.import_module(f"{__name__}.formats.{'mail' if name == 'email' else name}")
    document: str | bytes = module.render(trail, redactor)
    return document if isinstance(document, bytes) else document.encode(errors="replace")


def suits(name: str, patch: str) -> Callable[[Trail], bool]:
    """Tells whether a question of the folder has what such a report is about."""
    return lambda trail: (
        any(own.patch_tests for own in results.trails(trail)) or not (patch or name == "reply")
    )
