"""The planner of `run`. It finds out where the change lies, and hands over to the search that fits.

the ends as packages  ->  own builds of them  ->  the new commit with the old options
                                                  |-> the commits, with the old options
                                                  `-> the options, on the new commit
                                                       `-> the commits again, if the options that were
                                                           found do less on the old commit
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from bisectperf.model import IN_THE_DISTRIBUTION, Estimate, Option, Setting, Start, Subject, Summary
from bisectperf.planning import Evidence, Goal, History, Plan, Planner, Request
from bisectperf.search.decisions.ends import compare_ends, describe_ends
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.planners.bisect import Search
from bisectperf.search.planners.set_search import OptionSearch
from bisectperf.search.sets.levels import Levels, NeedsRuns, ask_for
from bisectperf.search.sets.suspect_in_set import analysis_of_step, find_changed_default

LEAST_PART = 0.15  # of the whole change; a smaller one gets no search of its own
_BOTH = "both"  # the purpose of the runs of both commits, each with and without the options that were found
_COMMIT_NOT_FOUND = "The options do less on the old commit, so a commit has a part too. It was not found."
_PARTLY_IN_THE_DISTRIBUTION = (
    "Own builds show only a part of the change. The rest lies in the distribution's patches or compiler."
)
_IN_PATCHES_OR_COMPILER = (
    "Own builds of the nearest tags, with the same configs, {}. So the change lies in the distribution's "
    "patches or in its compiler. Any stable updates after those tags count among its patches."
)
_IN_THE_COMPILER = (
    "Own builds of the nearest tags, with the same configs and with the patches, {}. So the change lies in "
    "the distribution's compiler, or in what these builds lack, such as stable updates after those tags."
)


class CommitOrOption:
    """What it keeps between calls only saves time. `history` is None if both ends have the same commit."""

    def __init__(self, start: Start, history: History | None, goal: Goal) -> None:
        self._start, self._history, self._goal = start, history, goal
        self._searches: dict[tuple[object, Goal], Planner] = {}

    def plan(self, evidence: Evidence) -> Plan:
        if not (packages := self._start.ready_built):
            return self._plan_own_builds(evidence, self._goal)
        if evidence.unusable.intersection(packages):
            note = "A ready-built kernel did not run in the guest, so only own builds were measured."
            return _with_notes(self._plan_own_builds(evidence, self._goal), note)
        phase = _Phase((packages[0], packages[1]), "packages", evidence, self._goal)
        if phase.plan:
            waiting = replace(phase.plan.summary, package_change=phase.summary.change, change=None)
            return replace(phase.plan, summary=waiting)
        plan = self._plan_own_builds(evidence, phase.goal_for(1 / 5))
        return _against_packages(plan, phase.summary, bool(self._start.queues))

    def _plan_own_builds(self, evidence: Evidence, goal: Goal) -> Plan:
        has_options = bool(self._start.differences.options)
        if self._history and has_options:
            return self._plan_both(evidence, goal)
        if self._history or has_options:
            return (self._plan_commits if self._history else self._plan_options)(evidence, goal)
        return Plan(Summary("no-difference", "done", notes=("Both ends have one commit and one config.",)))

    def _plan_both(self, evidence: Evidence, goal: Goal) -> Plan:
        old, new = self._start.given
        phase, crossed = _Phase((old, new), "cross", evidence, goal), Subject(new.commit)
        if phase.plan:
            return phase.plan
        if crossed in evidence.unusable:
            note = (
                "The new commit does not work with the old options, so the two cannot be told apart.\n"
                "Give both ends one config to search the commits, or one commit to search the options."
            )
            return _with_notes(Plan(replace(phase.summary, outcome="inconclusive", phase="done")), note)
        try:
            share = _share_of_commits(Levels(phase.analysis), crossed)
        except NeedsRuns as needs:
            return phase.asking(needs)
        parts: list[tuple[float, Callable[[Evidence, Goal], Plan]]] = [
            (share.value, self._plan_commits),
            (1 - share.value, self._plan_options),
        ]
        summary = replace(phase.summary, commit_share=share, notes=())
        for part, plan_part in sorted(parts, key=lambda one: -one[0]):
            if part >= LEAST_PART:
                plan = plan_part(evidence, phase.goal_for(LEAST_PART / 2))
                summary = _merged(summary, plan.summary, 1.0 if abs(part - 1) < LEAST_PART else part)
                if plan.summary.outcome == "unfinished":
                    return replace(plan, summary=summary)
        summary = replace(summary, outcome="found" if summary.culprits or summary.options else "inconclusive")
        return self._plan_commits_with_options(evidence, phase.goal_for(LEAST_PART / 2), summary)

    def _plan_commits_with_options(self, evidence: Evidence, goal: Goal, summary: Summary) -> Plan:
        """The options were found on the new commit. If they do less on the old one, a commit has a part."""
        start, found = self._start, [one for one in summary.options if not one.default_from]
        if not found:
            return Plan(summary)
        needed = {option for one in found for option in (*one.needs, one.option)}
        options = tuple(option for option in start.differences.options if option in needed)
        # If the new commit does not work with these alone, the mixtures in which they were found may do.
        mixtures = (start.differences.settings_for(options), *(one.after.settings for one in found))
        settings = next(
            (one for one in mixtures if Subject(start.new, settings=one) not in evidence.unusable),
            mixtures[0],
        )
        old, new = (Subject(commit, settings=settings) for commit in (start.old, start.new))
        if evidence.unusable & {old, new}:
            note = "The options that were found do not work on both commits, so a commit may also be needed."
            return _with_notes(Plan(summary), note)
        # Only the runs that were made for this question count, so that the later search cannot undo it.
        samples = [run for run in evidence.samples if run.purpose == _BOTH]
        corners = [Subject(start.old), old, Subject(start.new), new]
        given = [run for run in evidence.samples if run.purpose in (_BOTH, "cross")]
        analysis = Analysis((start.given[0], start.given[1]), goal, evidence, given, evidence.built)
        try:
            if not {run.subject for run in samples} >= set(corners):
                raise NeedsRuns(analysis.rounds_unbuilt_first(corners, 1, _BOTH, ""))
            part, whole = _share_of_both(Levels(analysis), corners)
        except NeedsRuns as needs:
            return ask_for(analysis, replace(summary, outcome="unfinished"), needs)
        if part < LEAST_PART:
            return Plan(summary)
        plan = self._search_commits(evidence, goal, settings)
        if plan.summary.outcome == "no-difference":
            return Plan(summary)
        own = _with_options(plan.summary, options, settings, summary)
        merged = _merged(summary, own, 1.0 if abs(whole - 1) < LEAST_PART else whole)
        if own.outcome == "unfinished":
            return replace(plan, summary=replace(merged, outcome="unfinished"))
        return _with_notes(Plan(merged), *[_COMMIT_NOT_FOUND] * (not plan.summary.culprits))

    def _plan_options(self, evidence: Evidence, goal: Goal) -> Plan:
        if ("options", goal) not in self._searches:
            self._searches["options", goal] = OptionSearch(self._start.new, self._start.differences, goal)
        return self._searches["options", goal].plan(evidence)

    def _search_commits(self, evidence: Evidence, goal: Goal, settings: tuple[Setting, ...]) -> Plan:
        """Every kernel of that search has these settings."""
        assert self._history
        if (settings, goal) not in self._searches:
            self._searches[settings, goal] = Search(self._history, goal)
        options = {option.name for option in self._start.differences.options}
        plan = self._searches[settings, goal].plan(_of_commits(evidence, settings, options))

        def real(requests: Sequence[Request]) -> list[Request]:
            return [replace(one, subject=replace(one.subject, settings=settings)) for one in requests]

        ahead = [replace(subject, settings=settings) for subject in plan.ahead]
        return replace(plan, requests=real(plan.requests), ahead=ahead, useless=real(plan.useless))

    def _plan_commits(self, evidence: Evidence, goal: Goal) -> Plan:
        plan = self._search_commits(evidence, goal, ())
        summary = plan.summary
        for culprit in summary.culprits if summary.outcome == "found" else ():
            if analysis := analysis_of_step(culprit, goal, evidence):
                try:
                    found = find_changed_default(culprit, analysis)
                except NeedsRuns as needs:
                    return ask_for(analysis, replace(summary, outcome="unfinished"), needs)
                summary = replace(summary, options=summary.options + ((found,) if found else ()))
        return replace(plan, summary=summary)


class _Phase:
    """Compares two subjects by runs of one purpose alone, so that later runs cannot undo its result."""

    def __init__(self, ends: tuple[Subject, Subject], purpose: str, evidence: Evidence, goal: Goal) -> None:
        self._purpose, self._goal = purpose, goal
        samples = [replace(run, purpose="ends") for run in evidence.samples if run.purpose == purpose]
        pending = [
            replace(one, purpose="ends") if one.purpose == purpose else one for one in evidence.pending
        ]
        self.analysis = Analysis(ends, goal, replace(evidence, pending=pending), samples, evidence.built)
        verdict = compare_ends(self.analysis, any(run.subject not in ends for run in samples))
        self.summary = describe_ends(self.analysis, verdict.state == "differ")
        self.plan: Plan | None = None  # None once the two are known to differ
        if verdict.state == "open":
            self.plan = self.asking(NeedsRuns(verdict.requests))
        elif verdict.state == "equal":
            self.plan = _with_notes(
                Plan(replace(self.summary, outcome=verdict.outcome, phase="done")), *verdict.notes
            )

    def asking(self, needs: NeedsRuns) -> Plan:
        plan = ask_for(self.analysis, self.summary, needs)
        summary = replace(plan.summary, phase=self._purpose) if plan.summary.phase != "done" else plan.summary
        return Plan(summary, [replace(request, purpose=self._purpose) for request in plan.requests])

    def goal_for(self, part: float) -> Goal:
        """The goal of a search to which less than this part of the change does not matter."""
        change = self.summary.change.value if self.summary.change else 0.0
        least = math.expm1(part * min(abs(math.log(max(1 + change, 1e-9))), 1.0))
        return replace(self._goal, min_change=max(self._goal.min_change, least))


def _share_of_commits(levels: Levels, crossed: Subject) -> Estimate:
    old, new = levels.analysis.old, levels.analysis.new
    levels.measure(crossed, [old, new], "ends")
    part = levels.step(old, crossed)
    is_none = part.value < LEAST_PART and part.below(2 * LEAST_PART) > 0.99
    is_all = part.value > 1 - LEAST_PART and part.below(1 - 2 * LEAST_PART) < 0.01
    if is_none or is_all or part.error < LEAST_PART / 3 or levels.has_had_enough(crossed):
        return levels.analysis.part(crossed, old)
    raise levels.more([crossed, old, new], "ends")


def _share_of_both(levels: Levels, corners: list[Subject]) -> tuple[float, float]:
    """What the options do on the new commit and not on the old, and what the commits do with those options.

    `corners` are the old commit without and with the options, and then the new commit likewise.
    """
    part = levels.sum_of(zip(corners, (1, -1, -1, 1), strict=True))
    is_clear = part.below(0) < 0.001 if part.value >= LEAST_PART else part.below(2 * LEAST_PART) > 0.99
    visits = min(levels.analysis.visits[one] for one in corners)
    is_repeated = visits > 1 or levels.analysis.long_runs or levels.analysis.few_runs_suffice(levels.whole)
    if (is_clear and is_repeated) or part.error < LEAST_PART / 4 or levels.has_had_enough(*corners):
        return part.value, levels.step(corners[1], corners[3]).value
    raise levels.more(corners, _BOTH)


def _of_commits(evidence: Evidence, settings: tuple[Setting, ...], options: Collection[str]) -> Evidence:
    """The subjects with these settings, as if they had none."""

    def counts(subject: Subject) -> bool:
        return subject.settings == settings and not subject.image

    def seen(subject: Subject) -> Subject:
        return replace(subject, settings=()) if settings else subject

    if settings:  # what the builds and profiles of the ends have shown does not hold for other options
        evidence = replace(
            evidence,
            costs=replace(evidence.costs, length_s=0.0),
            inert=frozenset(),
            cached=frozenset(),
            weights={},
            can_profile=frozenset(),
            short_runs=(),
            revertible=None,
        )
    samples = (
        replace(run, purpose="switch", about="") if run.about in options else run
        for run in evidence.samples
        if counts(run.subject)
    )
    return replace(
        evidence,
        samples=[replace(run, subject=seen(run.subject)) if settings else run for run in samples],
        built={seen(subject): kernel for subject, kernel in evidence.built.items() if counts(subject)},
        unusable=frozenset(seen(one) for one in evidence.unusable if counts(one) or one.plain),
        pending=[replace(one, subject=seen(one.subject)) for one in evidence.pending if counts(one.subject)],
        marks=[mark for mark in evidence.marks if mark.kind == "commit"],
    )


def _with_options(
    own: Summary, options: tuple[Option, ...], settings: tuple[Setting, ...], earlier: Summary
) -> Summary:
    """The summary of a search with these options, less the culprits that were found without them."""
    known = {culprit.commit for culprit in earlier.culprits}
    culprits = (one for one in own.culprits if one.commit not in known)
    verdicts = {Subject(commit, settings=settings).id: side for commit, side in own.verdicts.items()}
    return replace(
        own,
        culprits=tuple(replace(one, needs=options, settings=settings) for one in culprits),
        verdicts=verdicts,
        transient=() if earlier.transient else own.transient,
    )


def _merged(whole: Summary, own: Summary, part: float) -> Summary:
    """Adds the summary of a search that had this part of the whole change between its ends."""

    def scaled(one: Estimate | None) -> Estimate | None:
        return one and Estimate(one.value * part, one.low * part, one.high * part)

    culprits = (replace(one, share=one.share * part, revert=scaled(one.revert)) for one in own.culprits)
    options = (
        replace(one, share=one.share * part, alone=scaled(one.alone), revert=scaled(one.revert))
        for one in own.options
    )
    return replace(
        whole,
        phase=own.phase,
        culprits=(*whole.culprits, *culprits),
        options=(*whole.options, *options),
        candidates=whole.candidates or own.candidates,
        commits_left=whole.commits_left or own.commits_left,
        range_left=whole.range_left or own.range_left,
        options_left=whole.options_left or own.options_left,
        builds_left=own.builds_left,
        seconds_left=own.seconds_left,
        verdicts=whole.verdicts | own.verdicts,
        notes=tuple(dict.fromkeys(whole.notes + own.notes)),
        transient=whole.transient + own.transient,
    )


def _against_packages(plan: Plan, packages: Summary, is_patched: bool) -> Plan:
    own = replace(plan.summary, package_change=packages.change)
    if own.outcome == "no-difference" or own.improved == (not packages.improved):
        how = "do not show that change" if own.improved is None else "change the other way"
        note = (_IN_THE_COMPILER if is_patched else _IN_PATCHES_OR_COMPILER).format(how)
        return Plan(
            Summary(
                outcome="inconclusive",
                phase=IN_THE_DISTRIBUTION,
                change=own.change,
                noise=packages.noise,
                notes=(note,),
                package_change=packages.change,
            )
        )
    largest = max(-own.change.low, own.change.high) if own.change and own.improved is not None else math.inf
    if packages.change and largest < 0.7 * abs(packages.change.value):
        own = replace(own, notes=(*own.notes, _PARTLY_IN_THE_DISTRIBUTION))
    return replace(plan, summary=own)


def _with_notes(plan: Plan, *notes: str) -> Plan:
    return replace(plan, summary=replace(plan.summary, notes=(*plan.summary.notes, *notes)))
