"""Reads from the trail of a comparison what a watched branch keeps of it."""

from __future__ import annotations

import math
from dataclasses import replace

from bisectperf import config
from bisectperf.config import suite
from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.journal.history import History
from bisectperf.model import Estimate, Failure, Subject
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.redaction import Redactor
from bisectperf.system import hashing
from bisectperf.watch_records import Check, Metric, Result, Step

TIME_IS_UP = "the time is used up"
_FILES_AT_MOST = 20


def only_name(settings: config.Settings) -> str:
    """What a single benchmark is called. It has the same name if it later becomes part of a suite."""
    line = getattr(settings.benchmark, "line", "")
    return settings.only_benchmark or (suite.name_of_line(line) if line else settings.benchmark.kind)


def _stop(trail: Trail) -> Failure | None:
    """The failure of an end that has ended it. In a comparison, that is a skip."""
    last = [one for one in trail.standing[-1:] if isinstance(one, Failure)]
    failures = trail.failures if trail.start.is_comparison else [*filter(None, [trail.stopped_by]), *last]
    ended = (one for one in failures if one.action == ("skip" if trail.start.is_comparison else "stop"))
    return next((one for one in ended if one.subject in trail.start.given), None)


def has_lost_old_end(state: State) -> bool:
    """Whether the kernel that the tip is set against does not build or boot any more."""
    if not state.journal_file.exists():
        return False
    trail = state.read()
    stop, start = _stop(trail), trail.start
    old = Subject(start.new if start.swapped else start.old)
    return bool(stop and not start.is_comparison and stop.subject == old and stop.stage in ("build", "boot"))


def _flat_limit(check: Check, trail: Trail, settings: config.Settings) -> float:
    """The change that has to be ruled out. There is none if a threshold decides, or the kernels are equal."""
    search = trail.invocations[-1].settings["search"]  # with the defaults of a pass
    kernels = {one.subject: one.kernel for one in trail.builds if one.subject in trail.start.given}
    if search["threshold"] is not None or len({*kernels.values()}) == 1:
        return math.inf
    is_stated = check.kind == "reference" or "min_change" in settings.search.model_fields_set
    return float(search["min_change"] if is_stated else max(search["min_change"], search["max_flat"]))


def read(check: Check, trail: Trail, settings: config.Settings, cause: str, is_late: bool) -> Check:
    """`cause` says why the run has stopped, if it has. `is_late` says that its time was used up."""
    limit = _flat_limit(check, trail, settings)
    results = {name: _result(check, trail.of(name), limit, cause, is_late) for name in check.results}
    if any(one.cause for one in results.values()):  # only this trail knows the secrets in the user's scripts
        public = Redactor(trail).text
        results = {name: replace(one, cause=public(one.cause)) for name, one in results.items()}
    shared = {key: value for key, value in trail.start.inputs.items() if "benchmark" not in key}
    runs = len(trail.samples) + len(trail.short_samples)
    return replace(check, results=results, runs=runs, conditions=hashing.digest(repr(shared))[:12])


def _result(check: Check, trail: Trail, limit: float, cause: str, is_late: bool) -> Result:
    from bisectperf.search.planners.watch import result_of

    start, summary, runs = trail.start, trail.summary, subject_runs.runs_of(trail, Subject(check.new))
    first_metric = start.first_metric or start.metric
    values = [run.metrics[first_metric] for run in runs.samples] if start.first_metric else runs.values
    value = number_format.median(values) if values else None
    if start.assumed and runs.samples and not start.first_metric:
        raise UsageError(
            f"it is not known whether higher or lower values of {start.benchmark or start.metric} are better",
            "An alert needs that. State it with --better, or with that benchmark's key `better`.",
        )
    if stop := _stop(trail):
        text = f"{labels.name(trail, stop.subject)} {labels.FAILURE_VERBS[stop.stage]}: {stop.cause}"
        return Result("failed" if stop.subject.commit == check.new else "old-failed", value, cause=text)
    if summary.outcome == "unfinished" or (is_late and summary.outcome == "inconclusive"):
        return Result("unfinished", value, cause=cause.partition("\n")[0] or TIME_IS_UP)
    if start.is_comparison:
        return Result("measured" if values else "unfinished", value)
    result = result_of(summary, start.better, check, value, limit)
    steps = tuple(_in_users_terms(step, trail, check) for step in result.steps)
    change = None if start.first_metric else result.change
    if change and start.swapped:  # the branch was set back
        change = Estimate(*map(_inverse, (change.value, change.high, change.low)))
    return replace(result, change=change, steps=steps)


def _in_users_terms(step: Step, trail: Trail, check: Check) -> Step:
    """A commit of our own goes by the one that it stands for."""
    if trail.start.swapped:
        step = replace(step, change=_inverse(step.change), is_worse=not step.is_worse)
    if not step.commit:
        is_real = not (trail.start.swapped or any(labels.origin(trail, one) for one in step.range))
        return step if is_real else replace(step, range=(check.old, check.new))
    origin, info = labels.origin(trail, step.commit), trail.culprit_info.get(step.commit)
    return replace(
        step,
        commit=labels.users_commit(trail, step.commit),
        dropped=trail.start.swapped or bool(origin and origin.change == "dropped"),
        files=info.files[:_FILES_AT_MOST] if info else (),
    )


def _inverse(change: float) -> float:
    return 1 / max(1 + change, 1e-9) - 1


def new_metrics(history: History, check: Check, trail: Trail) -> list[Metric]:
    latest, found = {one.benchmark: one for one in history.metrics}, []
    for name in (name for name, result in check.results.items() if result.value is not None):
        start = next(one for one in reversed(trail.of(name).starts) if not one.first_metric)
        line = trail.start.benchmarks.get(name) or trail.invocations[-1].facts["benchmark"]
        own = Metric(name, check.number, line, start.metric, start.unit, start.better)
        if name not in latest or replace(latest[name], check=check.number) != own:
            found.append(own)
    return found
