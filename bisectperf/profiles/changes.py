"""Finds the functions, waits and counters whose change between two sides stands out from their noise."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median, stdev, variance

from bisectperf.model import Sample
from bisectperf.profile_records import CounterChange, Share
from bisectperf.profiles.folded import Stack, Stacks

# These only carry out a sleep that their caller has asked for.
_WAYS_TO_SLEEP = re.compile(
    r"""_*(
        (io_)?schedule\w* | context_switch | switch_to\w* | (finish|prepare)_task_switch | perf_\w+
        | (do_)?wait_for_(common|completion)\w* | (out_of_line_)?wait_on_bit\w* | bit_wait\w* | wait_woken
        | msleep\w* | usleep_range\w* | fsleep
        | (cond_)?synchronize_(s?rcu|sched|net|irq)\w* | wait_rcu_gp | s?rcu_barrier\w* | rcu_sync_enter
        | (ww_|rt_)?mutex_(lock|slowlock)\w* | (percpu_)?down(_(read|write|common|killable|inter|timeout)\w*)?
        | (call_|percpu_)?rwsem_\w+ | flush_(delayed_)?work\w* | cancel_(delayed_)?work_(sync|timer)
        | folio_(wait_bit|lock)\w* | wait_on_page_bit\w* | lock_page\w* | wait_on_buffer | lock_buffer
        | submit_bio_wait | blk_(wait_io|io_schedule)
    )""",
    re.VERBOSE,
)
_PREEMPTION = re.compile(
    r"_*(preempt_schedule|cond_resched|\w*exit_to_user|prepare_exit_to_usermode|irqentry_exit|retint_"
    r"|do_notify_resume|do_sched_yield|sys_sched_yield)\w*"
)
# A shell or `make` sleeps in these for as long as its children work.
_WAIT_FOR_CHILD = re.compile(r"_*(do_wait|kernel_wait4|kernel_waitid|sigsuspend|\w*sys_(wait4|waitid|vfork))")


def is_wait_for_child(stack: Stack) -> bool:
    return any(map(_WAIT_FOR_CHILD.fullmatch, stack[1:]))


def waiter_in(stack: Stack) -> tuple[str, str] | None:
    """The function that waits, and the one that it calls to do so. None if the task was only preempted."""
    through = ""
    for function in reversed(stack[1:]):
        if _PREEMPTION.fullmatch(function):
            return None
        if not _WAYS_TO_SLEEP.fullmatch(function):
            return function, through
        through = function
    return through, ""


_MICROSECONDS = 1e6
SAMPLE_US = 1000
_LEAST_SHARE = 0.01  # of a side's time
_SHARE_NOISE = 0.1  # this and the next are relative; a few runs that agree better than that do so by chance
_COUNTER_NOISE = 0.03
_LEAST_CHANGE = 0.2  # of a count or a time, for the same work
_LEAST_COUNT = 100
_EVENT_SIZES = {r"\.sectors_": 8, r"\.pgpg": 4, r"_ns$": 1e6}
_SAME_LENGTH = 0.2  # runs have a fixed length if that changes by less than this part of their rate's change


@dataclass(frozen=True)
class Run:
    """One run with its stacks. Times are in microseconds."""

    record: Sample
    cpu: Stacks
    sleep: Stacks

    @cached_property
    def cpu_time(self) -> float:
        """Idle time counts up to that of one CPU, or a benchmark that only waits would seem to burn it.

        Time in which other programs kept the benchmark from running was not idle.
        """
        preempted = self.sleep.total() - self.waits.total()
        return max(self.record.recording.elapsed_s * _MICROSECONDS - preempted, self.cpu.total(), 1)

    @cached_property
    def task_time(self) -> float:
        return max(self.record.recording.task_cpu_s * _MICROSECONDS + self.sleep.total(), 1)

    @cached_property
    def functions(self) -> Counter[str]:
        found = Counter[str]()
        for stack, time in self.cpu.items():
            found[stack[-1]] += time
        return found

    @cached_property
    def waits(self) -> Counter[tuple[str, str]]:
        found = Counter[tuple[str, str]]()
        for stack, time in self.sleep.items():
            if waiter := waiter_in(stack):
                found[waiter] += time
        return found

    @cached_property
    def waiters(self) -> Counter[str]:
        found = Counter[str]()
        for (name, _), time in self.waits.items():
            found[name] += time
        return found


def work_of(old: Sequence[Sample], new: Sequence[Sample]) -> list[list[float]]:
    """How much work each run has done, where the mean of the old side is 1.

    Runs that end after a fixed time do more of it the faster they are. Others all do the same.
    """
    sides = (old, new)
    if all(run.rate > 0 and run.recording.elapsed_s > 0 for runs in sides for run in runs):
        rates = [fmean(math.log(run.rate) for run in runs) for runs in sides]
        lengths = [fmean(math.log(run.recording.elapsed_s) for run in runs) for runs in sides]
        if abs(lengths[1] - lengths[0]) < _SAME_LENGTH * abs(rates[1] - rates[0]):
            work = [[run.rate * run.recording.elapsed_s for run in runs] for runs in sides]
            return [[amount / fmean(work[0]) for amount in side] for side in work]
    return [[1.0] * len(runs) for runs in sides]


class Sides:
    def __init__(self, old: Sequence[Run], new: Sequence[Run], touched: Collection[str]) -> None:
        self._sides, self._runs = (old, new), [*old, *new]
        self._touched = touched
        self._work = work_of([run.record for run in old], [run.record for run in new])

    def functions(self) -> tuple[Share, ...]:
        return self._shares(lambda run: run.functions, lambda run: run.cpu_time)

    def waits(self) -> tuple[Share, ...]:
        pairs = sum((run.waits for run in self._runs), Counter[tuple[str, str]]())
        usual = dict(pair for pair, _ in reversed(pairs.most_common()))
        shares = self._shares(lambda run: run.waiters, lambda run: run.task_time)
        return tuple(replace(share, through=usual[share.name]) for share in shares)

    def counters(self) -> tuple[CounterChange, ...]:
        def size(one: CounterChange) -> tuple[float, float]:
            larger = max(one.old, one.new)
            return round(abs(one.new - one.old) / larger, 2), larger

        return tuple(sorted(self._counters(), key=size, reverse=True))

    def _counters(self) -> Iterator[CounterChange]:
        """A counter may count the benchmark's work, or what happens in every run however much it gets done.

        Where runs do different amounts of work, it has changed only if it has under both readings.
        """
        names = sorted({name for run in self._runs for name in run.record.counters})
        per_work = {name: self._per_work(name, _events) for name in names}
        large = (side for sides in per_work.values() for side in sides if fmean(side) >= _LEAST_COUNT)
        noise = max(median([stdev(side) / fmean(side) for side in large] or [0.0]), _COUNTER_NOISE)
        old_s, new_s = (fmean(run.record.recording.elapsed_s for run in runs) for runs in self._sides)
        for name, counts in per_work.items():
            per_run = [[_events(run)[name] for run in runs] for runs in self._sides]
            if _direction(counts, noise) * _direction(per_run, noise) > 0:
                old, new = (fmean(side) * _per_event(name) for side in counts)
                before, after = fmean(per_run[0]) * new_s, fmean(per_run[1]) * old_s
                yield CounterChange(name, old, new, abs(after - before) < _LEAST_CHANGE * max(before, after))

    def _shares(
        self, times: Callable[[Run], Counter[str]], whole: Callable[[Run], float]
    ) -> tuple[Share, ...]:
        samples = min(whole(run) for run in self._runs) / SAMPLE_US

        def least_variance(share: float) -> float:
            return share * (1 - share) / samples + (_SHARE_NOISE * share * (1 - share)) ** 2

        found = []
        for name in {name for run in self._runs for name in times(run)}:
            old, new = ([times(run)[name] / whole(run) for run in runs] for runs in self._sides)
            growth = fmean(new) - fmean(old)
            if abs(growth) < _LEAST_SHARE or not _stands_out(old, new, least_variance):
                continue
            # When one function grows, the shares of all others fall though they take as long as before.
            before, after = map(fmean, self._per_work(name, times))
            if (after - before) * math.copysign(1, growth) >= _LEAST_CHANGE * max(before, after):
                found.append(Share(name, fmean(old), fmean(new), name in self._touched))
        return tuple(sorted(found, key=lambda share: (share.old - share.new, share.name)))

    def _per_work(self, name: str, amounts: Callable[[Run], Mapping[str, float]]) -> list[list[float]]:
        return [
            [amounts(run)[name] / work for run, work in zip(runs, works, strict=True)]
            for runs, works in zip(self._sides, self._work, strict=True)
        ]


def _direction(counts: Sequence[Sequence[float]], noise: float) -> float:
    """1 if the second side's counts are clearly higher, -1 if they are clearly lower, and else 0."""
    old, new = counts
    larger, growth = max(fmean(old), fmean(new)), fmean(new) - fmean(old)
    matters = larger >= _LEAST_COUNT and abs(growth) >= _LEAST_CHANGE * larger
    is_clear = matters and _stands_out(old, new, lambda mean: abs(mean) + (noise * mean) ** 2)
    return math.copysign(is_clear, growth)


def _events(run: Run) -> Mapping[str, float]:
    counters = run.record.counters
    return defaultdict(float, {name: count / _per_event(name) for name, count in counters.items()})


def _per_event(counter: str) -> float:
    """One page is 8 sectors or 4 KiB, and chance works on whole pages. A millisecond counts as an event."""
    return next((size for pattern, size in _EVENT_SIZES.items() if re.search(pattern, counter)), 1)


def _stands_out(old: Sequence[float], new: Sequence[float], least_variance: Callable[[float], float]) -> bool:
    """The spread of a few runs is itself uncertain, so they need more standard errors."""
    runs = min(len(old), len(new))
    error = math.sqrt(
        sum(max(variance(side), least_variance(fmean(side))) / len(side) for side in (old, new))
    )
    return abs(fmean(new) - fmean(old)) > (3 + 4 / (runs - 1)) * error
