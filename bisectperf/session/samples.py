"""Turns the result of a run into the journal's next sample, and tells which of a line's metrics decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.bench.base import UNNAMED, WHOLE_RUN
from bisectperf.bench.quantities import rounded
from bisectperf.errors import SetupChanged
from bisectperf.journal import Trail, assumed_direction
from bisectperf.measure.executor import Fault
from bisectperf.measure.runs import RunResult
from bisectperf.model import ELAPSED, Outcome, PrintedResult, Sample, Start, Subject

_TIME = PrintedResult(ELAPSED, "lower", "s")
_PLAIN_CHANGE = 0.1
_FEWEST_RUNS = 3  # at each of two subjects, for a metric to take over from one that varies
_LEAST_SECONDS = 0.02  # by which a time must change for that


def after_first_run(result: RunResult, trail: Trail) -> Start | None:
    """The question, once a line has shown what it prints. None if it stays as it is."""
    start, results = trail.start, [*result.results]
    if trail.samples or start.follows is not None or not (start.may_be_timed or results):
        return None
    if start.may_be_timed and not any(one.tool for one in results):  # a tool may run for a set time
        results.append(_TIME)
    chosen = decided_by(start, results[0], results[1:])
    # In a suite, `--better` is said of all lines at once, and cannot mean a time or a known tool's result.
    if not (start.assumed or (start.benchmark and (results[0].tool or results[0] == _TIME))):
        chosen = replace(chosen, better=start.better, assumed=False)
    return chosen if chosen != start else None


def with_other_result(trail: Trail, outcome: Outcome) -> Start | None:
    """The question, if the number that was taken for a line's result has shown nothing, and another does.

    That number may be a constant, such as a count of loops, or have nothing to do with the work.
    """
    if not ((start := trail.start).other_results and start.may_be_timed):
        return None
    samples = trail.standing_samples
    is_constant, is_over = len({one.value for one in samples}) == 1, outcome == "compared"
    is_over |= is_constant and outcome == "no-difference"
    if len({one.subject for one in samples}) < 2 or not (is_constant or is_over):
        return None
    others = [one for one in start.other_results if all(one.name in run.metrics for run in trail.samples)]
    found = [one for one in others if _plainly_changes(one.name, samples, start.given)]
    if is_constant and is_over:
        found += [one for one in others if len({run.metrics[one.name] for run in samples}) > 1]
    elif start.is_comparison and not _overlap(start.metric, samples, start.given):
        return None
    return decided_by(start, found[0], [one for one in others if one != found[0]]) if found else None


def as_it_began(start: Start, earlier: Start) -> Start:
    """A resumed line keeps the metric that its runs have settled on."""
    if not (earlier.may_be_timed or (earlier.metric == start.metric and not start.unit)):
        return start
    kept = {name: getattr(earlier, name) for name in ("metric", "unit", "may_be_timed", "other_results")}
    # Unless `--better` has changed, the direction is that of the metric that was settled on.
    is_unchanged = earlier.inputs.get("metric") == start.inputs.get("metric") and not earlier.assumed
    if earlier.metric != start.metric and (is_unchanged or not start.may_be_timed):
        kept |= {"better": earlier.better, "assumed": earlier.assumed}
    return replace(start, **kept)


def with_named_metric(start: Start, earlier: Trail, is_from_command: bool) -> Start:
    """The question, after the user has named another metric. Raises SetupChanged if the samples lack that."""
    runs = [sample.metrics for sample in earlier.samples]
    if runs and is_from_command and start.metric not in (UNNAMED, *(past.metric for past in earlier.starts)):
        raise SetupChanged(
            f"{start.metric!r} would be a new name for the number that benchmark.metric_command prints",
            "To measure something else, take that key out and add --restart. The old journal is kept.",
        )
    if not all(start.metric in run for run in runs):
        held = ", ".join(name for name in runs[0] if all(name in run for run in runs))
        raise SetupChanged(
            f"the samples so far have no metric {start.metric!r}",
            f"They have: {held}. For another, add --restart to start over. The old journal is kept.",
        )
    known = {one.name: one for past in earlier.starts for one in past.other_results}
    for past in earlier.starts:
        if not past.assumed:
            known[past.metric] = PrintedResult(past.metric, past.better, past.unit, past.tool)
    return decided_by(start, known[start.metric], ()) if start.assumed and start.metric in known else start


def decided_by(start: Start, result: PrintedResult, others: Sequence[PrintedResult]) -> Start:
    return replace(
        start,
        metric=result.name,
        unit=result.unit,
        better=result.better or assumed_direction.guess(result.name),
        assumed=not result.better,
        tool=result.tool or start.tool,
        units=start.units | {one.name: one.unit for one in (result, *others)},
        other_results=tuple(others),
    )


def _pairs(metric: str, samples: Sequence[Sample], given: Sequence[Subject]) -> list[list[list[float]]]:
    """The sorted values of the first subject and of each other one, the lower of the two first."""
    first, *others = (sorted(one.metrics[metric] for one in samples if one.subject == own) for own in given)
    return [sorted([first, other]) for other in others if first and other]


def _overlap(metric: str, samples: Sequence[Sample], given: Sequence[Subject]) -> bool:
    return all(low[-1] >= high[0] for low, high in _pairs(metric, samples, given))


def _plainly_changes(metric: str, samples: Sequence[Sample], given: Sequence[Subject]) -> bool:
    """Whether two subjects lie further apart than the runs of either do."""
    least = _LEAST_SECONDS if metric == ELAPSED else 0
    return any(
        high[0] - low[-1] > max(low[-1] - low[0], high[-1] - high[0], _PLAIN_CHANGE * abs(low[-1]), least)
        for low, high in _pairs(metric, samples, given)
        if min(len(low), len(high)) >= _FEWEST_RUNS
    )


def missing_number(result: RunResult, trail: Trail) -> Fault | None:
    """A line whose first run printed a result has failed if it prints none."""
    if trail.start.metric in result.metrics:
        return None
    return Fault(
        request=result.request,
        stage="benchmark",
        cause="the last line of its output is not a number, as it was in the first run"
        if trail.start.metric == UNNAMED
        else f"its output lacks {trail.start.metric}, which the first run printed",
        log=result.output,
        kernel=result.kernel,
        machine=result.machine,
        seconds=result.seconds,
    )


def next_sample(result: RunResult, trail: Trail, earlier: Sequence[Sample], order: int) -> Sample:
    """Where `benchmark.pattern` leaves the unit open, 1.1 GB/s after an earlier 800 MB/s becomes 1100."""
    if earlier and WHOLE_RUN + ELAPSED not in earlier[0].metrics:  # they timed all of the line
        whole = (name for name in result.metrics if name.startswith(f"{WHOLE_RUN}time."))
        times = {name.removeprefix(WHOLE_RUN): result.metrics[name] for name in whole}
        result = replace(result, metrics=result.metrics | times)
    result = replace(result, value=result.metrics[trail.start.metric])
    unit = next((one.unit for one in earlier if one.unit), result.printed_unit)
    if unit != 1:
        value = rounded(result.value / unit)
        result = replace(result, value=value, metrics=result.metrics | {trail.start.metric: value})
    return result.as_sample(order, unit)
