"""The planner of a suite. It makes the planners of the benchmarks share their boots and builds."""

from __future__ import annotations

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bisectperf.model import Culprit, Outcome, Sample, Subject, Summary
from bisectperf.planning import Evidence, Goal, Plan, Planner, Request
from bisectperf.search.decisions.code_layout import SMALL
from bisectperf.search.decisions.ends import FLAT_LAYOUTS
from bisectperf.search.decisions.false_alarms import alpha_of_other_metrics, goal_in_suite
from bisectperf.search.decisions.shortcuts import by_subject, log_gap

__all__ = ["SuitePlanner", "alpha_of_other_metrics", "goal_in_suite"]

TURN = 0.25  # of a budget; a benchmark that has used so much more than another waits for that one
EARLY_BUILD = 3  # times its cost, since it is chosen without the benchmarks that have yet to show a change
_PROBING = ("search", "scout")

Moment = tuple[float, int]
_NEVER: Moment = (math.inf, 0)


class SuitePlanner:
    """What it keeps between calls only saves time."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._latest: dict[str, list[tuple[Evidence, Plan]]] = defaultdict(list)

    def plan(
        self,
        planners: Mapping[str, Planner],
        evidence: Mapping[str, Evidence],
        pending: Sequence[Request] = (),
    ) -> Plan:
        shared = _SharedWork(evidence, pending, self._goal)
        plans = {name: self._plan_of(name, planner, shared) for name, planner in planners.items()}
        chosen = self._choose(plans, shared)
        for name in chosen:  # its planner may learn more from these requests than the evidence shows
            del self._latest[name]
        rng = random.Random(f"{self._goal.seed}/{sum(len(one.samples) for one in evidence.values())}")
        requests = share_boots({name: plans[name].requests for name in chosen}, rng)
        useless = [one for one in pending if _is_useless(one, plans.get(one.benchmark))]
        ahead = dict.fromkeys(subject for name in chosen for subject in plans[name].ahead)
        summaries = {name: replace(plan.summary, benchmark=name) for name, plan in plans.items()}
        build_s = max((one.costs.build_s for one in evidence.values()), default=0.0)
        return Plan(
            summarise_suite([*summaries.values()], build_s),
            requests,
            [*ahead],
            useless if requests or len(useless) < len(pending) else (),
            of_benchmarks=[*summaries.values()],
        )

    def _plan_of(self, name: str, planner: Planner, shared: _SharedWork) -> Plan:
        """What a benchmark has concluded at its last run stands, whatever the others have done since."""
        known, latest = self._latest[name], list[tuple[Evidence, Plan]]()
        for view in (shared.at_last_run, shared.now):
            own = view(name)
            plan = next((plan for earlier, plan in (*latest, *known) if earlier == own), None)
            latest.append((own, plan := plan or planner.plan(own)))
            if plan.summary.outcome != "unfinished":
                break
        self._latest[name] = latest
        return latest[-1][1]

    def _choose(self, plans: Mapping[str, Plan], shared: _SharedWork) -> list[str]:
        """The benchmarks whose requests are carried out next."""
        needs = {name: shared.unbuilt(name, plan.requests) for name, plan in plans.items() if plan.requests}
        needs = {name: unbuilt for name, unbuilt in needs.items() if unbuilt.isdisjoint(shared.under_way)}
        turns = {name: shared.turn(name) for name in needs}
        lowest = min(turns.values(), default=0)
        first = [name for name in needs if turns[name] == lowest]
        undecided = {name: plans[name].requests for name in needs if plans[name].summary.improved is None}
        if self._goal.slots == 1 and not undecided.keys() >= {*first} and not shared.is_due(undecided):
            needs = {name: unbuilt for name, unbuilt in needs.items() if name not in undecided}
        building = [name for name in first if needs.get(name)]
        # What a search can still learn from the kernels that are there may change which one it wants next.
        if any(plans[name].teaches and needs.get(name) == set() for name in first):
            building = []

        def worth(name: str) -> tuple[bool, bool, float]:
            """The builds of a check are needed in any case, and may bring the others a suspect."""
            last = plans[name].requests[-1]
            is_probe = last.purpose in _PROBING
            # Ends that may differ only by layout take many builds, which must not hold up a search.
            may_wait = not plans[name].teaches and any(one.layout > FLAT_LAYOUTS for one in needs[name])
            taught = (plan.teaches(last.subject) for plan in plans.values() if plan.teaches and is_probe)
            return not may_wait, not is_probe, sum(taught)

        builder = max(building, key=worth, default="")
        ready = [name for name in needs if needs[name] <= needs.get(builder, set())]
        ready.sort(key=lambda name: (name != builder, len(shared.pending[name])))
        going = sum(plan.summary.outcome == "unfinished" for plan in plans.values())
        return ready[: math.ceil(going / self._goal.slots)]


class _SharedWork:
    """What each benchmark's planner is told of the work of the others."""

    def __init__(self, evidence: Mapping[str, Evidence], pending: Sequence[Request], goal: Goal) -> None:
        self._evidence, self._goal = evidence, goal
        self.under_way = {request.subject for request in pending}
        self.pending: dict[str, list[Request]] = defaultdict(list)
        for request in pending:
            self.pending[request.benchmark].append(_as_asked(request))
        self._probes = {one.subject: _as_asked(one) for one in pending if one.purpose in _PROBING}
        spent_s = max((one.spent_s for one in evidence.values()), default=0.0)
        limit_s = goal.max_seconds or math.inf
        self._spent_s = limit_s if spent_s >= limit_s else 0.0  # time that passes changes no plan until then
        self._first_runs: dict[str, Moment] = {}  # by kernel
        checks: dict[tuple[str, str], list[Sample]] = defaultdict(list)  # by suspect and benchmark
        for name, own in evidence.items():
            for run in own.samples:
                self._first_runs[run.kernel] = min(self._first_runs.get(run.kernel, _NEVER), _moment(run))
                if run.purpose == "confirm":
                    checks[run.about, name].append(run)
        self._suspects: dict[str, tuple[Moment, str]] = {}  # when each was first checked, and by whom
        self._large: dict[str, Moment] = {}  # since when each has shown a large step
        for (commit, name), runs in sorted(checks.items(), key=lambda item: _moment(item[1][0])):
            self._suspects.setdefault(commit, (_moment(runs[0]), name))
            self._large[commit] = min(self._large.get(commit, _NEVER), _large_step_since(runs))

    def at_last_run(self, name: str) -> Evidence:
        given, first = self._evidence[name], self._first_runs
        last = max(map(_moment, given.samples), default=(-math.inf, 0))
        built = {one: kernel for one, kernel in given.built.items() if first.get(kernel, _NEVER) <= last}
        spent = max(given.spent_builds - len(given.built) + len(built), 0)
        return replace(self._own(name, last), built=built, spent_builds=spent, spent_s=0.0)

    def now(self, name: str) -> Evidence:
        """A probe that is being built for another benchmark will be free for this one too."""
        own = self._own(name, _NEVER)
        known = {*own.built, *(request.subject for request in own.pending)}
        coming = [request for subject, request in self._probes.items() if subject not in known]
        return replace(own, pending=[*own.pending, *coming], spent_s=self._spent_s)

    def _own(self, name: str, until: Moment) -> Evidence:
        """A suspect does not count for the benchmark that has brought it up, as it rests on the same runs."""
        given = self._evidence[name]
        # A boot is shared by all benchmarks at first, and by few in the end.
        boot_s = given.costs.boot_s / math.sqrt(len(self._evidence))
        return replace(
            given,
            pending=self.pending[name],
            suspects=sorted(
                one for one, (since, by) in self._suspects.items() if by != name and since < until
            ),
            large_steps=sorted(one for one, since in self._large.items() if since < until),
            costs=replace(given.costs, build_s=_rounded(given.costs.build_s), boot_s=_rounded(boot_s)),
        )

    def unbuilt(self, name: str, requests: Iterable[Request]) -> set[Subject]:
        return {request.subject for request in requests} - self._evidence[name].built.keys()

    def is_due(self, undecided: Mapping[str, Sequence[Request]]) -> bool:
        """Whether the searches have had as much time, since the last run of these, as these now ask for.

        Or each probe would wait for further rounds of all benchmarks that have not moved.
        """
        evidence = self._evidence
        last = max((_moment(run) for name in undecided for run in evidence[name].samples), default=_NEVER)
        spent_s = 0.0
        for own in evidence.values():
            for run in (run for run in own.samples if _moment(run) > last):
                is_new = self._first_runs[run.kernel] == _moment(run)
                spent_s += own.costs.run_s + own.costs.boot_s + EARLY_BUILD * own.costs.build_s * is_new
        runs = {name: sum(request.runs for request in requests) for name, requests in undecided.items()}
        return last == _NEVER or spent_s >= sum(runs[name] * evidence[name].costs.run_s for name in runs)

    def turn(self, name: str) -> int:
        """It rises with what the benchmark has used, so that a search that goes astray comes last."""
        goal, samples = self._goal, self._evidence[name].samples
        own_builds = sum(self._first_runs[run.kernel] == _moment(run) for run in samples)
        return int(max(own_builds / goal.max_builds, len(samples) / goal.max_runs) / TURN)


def _moment(run: Sample) -> Moment:
    """It orders the runs of all benchmarks together."""
    return run.time, run.order


def _large_step_since(runs: Sequence[Sample]) -> Moment:
    """When the first two pairs had shown more than layout can do."""
    sides = [own[:2] for own in by_subject(runs).values()]
    if len(sides) != 2 or min(map(len, sides)) < 2:
        return _NEVER
    gaps = [log_gap([one], [other]) for one in sides[0] for other in sides[1]]
    return max(_moment(own[1]) for own in sides) if min(gaps) > SMALL or max(gaps) < -SMALL else _NEVER


def _rounded(seconds: float) -> float:
    """To a power of the root of two, so that it does not change with each build and boot of the others."""
    return seconds and 2 ** (round(2 * math.log2(seconds)) / 2)


def _as_asked(request: Request) -> Request:
    return replace(request, benchmark="", alone=False)


def _is_useless(request: Request, plan: Plan | None) -> bool:
    return not plan or plan.summary.outcome != "unfinished" or _as_asked(request) in plan.useless


def share_boots(wanted: Mapping[str, Sequence[Request]], rng: random.Random) -> list[Request]:
    """Each benchmark keeps the order of its own requests. Within a boot, the benchmarks come in any order."""
    queues = {name: deque(requests) for name, requests in wanted.items()}
    merged: list[Request] = []
    while queues := {name: queue for name, queue in queues.items() if queue}:
        heads: dict[Subject, list[str]] = defaultdict(list)
        for name, queue in queues.items():
            heads[queue[0].subject].append(name)
        names = max(heads.values(), key=len)
        boot = [replace(queues[name].popleft(), benchmark=name) for name in rng.sample(names, len(names))]
        merged += [one for one in boot if one.purpose != "confirm"]
        merged += [replace(one, alone=True) for one in boot if one.purpose == "confirm"]
    return merged


def summarise_suite(summaries: Sequence[Summary], build_s: float) -> Summary:
    going = [one for one in summaries if one.outcome == "unfinished"]
    culprits: dict[str, Culprit] = {}
    for _, culprit in sorted(((one, culprit) for one in summaries for culprit in one.culprits), key=_rank):
        culprits.setdefault(culprit.commit, culprit)
    options = {found.option.name: found for one in reversed(summaries) for found in one.options}
    builds: dict[tuple[str, ...], int] = defaultdict(int)  # searches of the same range share them
    for one in (one for one in going if one.improved is not None or not one.commits_left):
        builds[one.range_left] = max(builds[one.range_left], one.builds_left)
    runs_s = [max(one.seconds_left - one.builds_left * build_s, 0) for one in going if one.seconds_left]
    notes = (note for one in summaries for note in one.notes if note.startswith("The budget of"))
    return Summary(
        outcome=_outcome(one.outcome for one in summaries),
        phase=max(going, key=lambda one: one.improved is not None).phase if going else "done",
        culprits=tuple(culprits.values()),
        options=tuple(options.values()),
        builds_left=sum(builds.values()),
        seconds_left=sum(runs_s) + sum(builds.values()) * build_s if 0 < len(runs_s) == len(going) else None,
        notes=tuple(dict.fromkeys(notes)),
    )


def _rank(pair: tuple[Summary, Culprit]) -> tuple[bool, float]:
    """Regressions first, and the largest first."""
    summary, change = pair[0], pair[1].change.value
    is_with_whole = not summary.change or summary.change.value * change > 0
    return bool(summary.improved) == is_with_whole, -abs(math.log(max(1 + change, 1e-9)))


def _outcome(outcomes: Iterable[Outcome]) -> Outcome:
    present = set(outcomes)
    order: tuple[Outcome, ...] = ("unfinished", "inconclusive", "found", "compared", "no-difference")
    return next((one for one in order if one in present), "inconclusive")
