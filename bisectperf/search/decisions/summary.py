"""The state of a search as a summary for the user: figures, verdicts and notes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from bisectperf.model import Candidate, Culprit, Side, Summary, Transient
from bisectperf.search.arrays import Floats, Ints
from bisectperf.search.belief.causes import ODD_BUILD, OLDER_CHANGE
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.posterior import Belief, effective_count
from bisectperf.search.belief.priors import BLAMABLE, MARKED_OUT, OFF_PATH
from bisectperf.search.decisions.checks import count_slow_boots
from bisectperf.search.decisions.code_layout import SMALL
from bisectperf.search.decisions.decide import Decision
from bisectperf.search.decisions.suspect_commit import SuspectCommit
from bisectperf.search.noise.analysis import Analysis

CLEAR = 0.95
MOST_CANDIDATES = 200
UNLISTED = 0.01  # of the probability; the commits that have no more together are no candidates
RUNNING_CANDIDATES = 10  # a summary is stored at every decision


def summarise(ends: Summary, belief: Belief, decision: Decision, over: bool) -> Summary:
    """`ends` is the summary of the ends alone."""
    graph, analysis, priors = belief.graph, belief.analysis, belief.commit_groups.priors
    blamed = {found.suspect: _culprit(belief, found) for found in decision.culprits}
    if over and not blamed and priors.pinned is not None and not _changes_nothing(belief, priors.pinned):
        blamed = {priors.pinned: _marked_culprit(belief, priors.pinned)}
    verdicts = _verdicts(belief, next(iter(blamed), None))

    chance = belief.chance * (priors.eligibility == BLAMABLE)
    chance[
        [*blamed, *decision.overlaps, *(one.suspect for pair in decision.steps.undone for one in pair)]
    ] = 0
    if over and blamed and not (decision.hidden or decision.stalled or decision.requests):
        chance[:] = 0
    elif over and decision.hidden and not (decision.stalled or decision.requests or decision.refuted):
        chance *= np.isin(belief.commit_groups.label, decision.hidden)
    left = effective_count(priors.without_inert(chance)) if chance.sum() > 0.01 else 0
    summary = replace(
        ends,
        phase=decision.requests[-1].purpose if decision.requests else "search",
        culprits=tuple(blamed.values()),
        candidates=candidates(graph, chance, MOST_CANDIDATES if over else RUNNING_CANDIDATES),
        commits_left=left,
        range_left=() if blamed else _range_of_change(belief, decision, chance, verdicts),
        verdicts=verdicts,
        transient=tuple(
            Transient(step.id, undo.id, analysis.change(step.subject, step.differing()[0]))
            for step, undo in decision.steps.undone
        ),
    )
    told = [*ends.notes, *notes_on_culprits(belief, decision, blamed), *notes_on_imports(belief, verdicts)]
    if not over:
        return replace(forecast(summary, analysis), notes=tuple(told))
    told += notes_on_ending(belief, decision, blamed)
    return replace(summary, outcome="found" if blamed else "inconclusive", phase="done", notes=tuple(told))


def candidates(graph: Graph, chance: Floats, most: int) -> tuple[Candidate, ...]:
    worth = _worth_listing(chance)
    best = worth[np.argsort(-chance[worth], kind="stable")[:most]]
    return tuple(Candidate(graph.ids[commit], float(chance[commit])) for commit in best.tolist())


def range_left(graph: Graph, chance: Floats, known: Iterable[int]) -> tuple[str, ...]:
    """Two of the known commits: the latest that has no candidate, and the earliest that has them all.

    Where branches meet, that range also holds commits that are cleared, since git cannot name less.
    """
    left, commits = _worth_listing(chance), [graph.old, graph.new, *known]
    if not len(left):
        return ()
    having = (commit for commit in commits if graph.ancestors(commit)[left].all())
    last = min(having, key=lambda commit: np.count_nonzero(graph.ancestors(commit)), default=graph.new)
    lacking = (commit for commit in commits if not graph.ancestors(commit)[left].any())
    ancestors = graph.ancestors(last)
    first = max(
        (commit for commit in lacking if ancestors[commit]),
        key=lambda commit: np.count_nonzero(graph.ancestors(commit)),
        default=graph.old,
    )
    return graph.ids[first], graph.ids[last]


def _worth_listing(chance: Floats) -> Ints:
    """All but the least likely commits. Equally likely ones stay or go together."""
    rising = np.sort(chance)
    least = rising[np.searchsorted(np.cumsum(rising), UNLISTED * chance.sum())]
    return np.flatnonzero((chance >= least) & (chance > 0))


def forecast(summary: Summary, analysis: Analysis) -> Summary:
    """Add the builds and the time that the commits left should take, the confirmation included."""
    halvings = math.log2(max(summary.commits_left, 1))
    builds = math.ceil(1.1 * halvings) + 1
    if summary.improved is None:
        return replace(summary, builds_left=builds)
    costs = analysis.costs
    noise = analysis.fit.visit_variance(1) / max(analysis.whole.value**2, 1e-12)
    least = 1 if analysis.long_runs or analysis.few_runs_suffice(analysis.whole.value) else 2
    runs = halvings * max(least, 16 * noise) + 4 * max(1.3 * least, 12 * noise)
    runs = min(runs, max(analysis.goal.max_runs - len(analysis.samples), 0))
    boots = builds + runs / max(analysis.runs_per_visit, 3)
    seconds = builds * costs.build_s + boots * costs.boot_s + runs * costs.run_s
    return replace(summary, builds_left=builds, seconds_left=seconds)


def _range_of_change(
    belief: Belief, decision: Decision, chance: Floats, verdicts: dict[str, Side]
) -> tuple[str, ...]:
    """All of the range if the candidates are no answer, as where marks or paths exclude the change."""
    graph = belief.graph
    if decision.gradual or decision.refuted or chance.sum() < CLEAR:
        return graph.ids[graph.old], graph.ids[graph.new]
    return range_left(graph, chance, map(graph.index.__getitem__, verdicts))


def _culprit(belief: Belief, found: SuspectCommit) -> Culprit:
    analysis = belief.analysis
    differing, is_reverted = found.differing(), found.reverted in analysis.measured[0].subjects
    if analysis.goal.threshold is None:
        share = 1.0 if abs(found.share - 1) < 0.05 else found.share  # the rest would be noise
    else:
        share = analysis.part(found.subject, differing[0]).value
    return Culprit(
        commit=found.id,
        probability=float(belief.chance[found.suspect]),
        change=analysis.change(found.subject, differing[0]),
        share=float(share),
        parents={parent.commit: analysis.change(found.subject, parent) for parent in found.baselines},
        revert=analysis.part(analysis.new, found.reverted) if is_reverted else None,
        interaction=len(differing) == len(belief.graph.parents[found.suspect]) > 1,
        layouts=analysis.seen.count(found.subject) if analysis.over_layouts else found.layouts_passed,
        slow_boots=count_slow_boots(analysis, found.subject, differing[0]),
    )


def _changes_nothing(belief: Belief, commit: int) -> bool:
    graph = belief.graph
    parents = map(graph.subject, graph.parents[commit])
    return any(belief.analysis.same_kernel(graph.subject(commit), parent) for parent in parents)


def _marked_culprit(belief: Belief, commit: int) -> Culprit:
    """The one commit that the user's marks leave, with whatever was measured of it."""
    analysis, graph = belief.analysis, belief.graph
    subject, measured = graph.subject(commit), analysis.seen.subjects
    parents = {
        parent.commit: analysis.change(subject, parent)
        for parent in map(graph.subject, graph.parents[commit])
        if subject in measured and parent in measured
    }
    change = next(iter(parents.values()), analysis.change(analysis.new, analysis.old))
    return Culprit(subject.commit, float(belief.chance[commit]) if parents else 1.0, change, parents=parents)


def _verdicts(belief: Belief, culprit: int | None) -> dict[str, Side]:
    graph, commit_groups = belief.graph, belief.commit_groups
    if culprit is None:
        chances = belief.main_step_chances()
        having, lacking = chances @ commit_groups.within, chances @ ~commit_groups.within
    else:
        having = commit_groups.within[belief.step(culprit)].astype(np.float64)
        lacking = 1 - having
    marks = list(commit_groups.priors.user.items())[-MOST_CANDIDATES:]
    verdicts = {graph.ids[commit]: side for commit, side in marks}
    for probe, has, lacks in zip(commit_groups.probes, having.tolist(), lacking.tolist(), strict=True):
        if probe.plain:
            side = commit_groups.priors.side(graph.index[probe.commit])
            if side is None and max(has, lacks) >= CLEAR:
                side = "new" if has > lacks else "old"
            if side:
                verdicts[probe.commit] = side
    return {**verdicts, graph.ids[graph.old]: "old", graph.ids[graph.new]: "new"}


UNEXPLAINED = 0.15  # of the whole change
CURVE_POINTS = 7
MOST_REVISIONS = 12  # in one command

WITHDRAW_MARK = "If a mark is wrong, withdraw it with `bisectperf mark unknown REV` and resume."
DROP_PATHS = "`bisectperf resume --set 'search.paths=[]'` searches all commits."


def unchecked_layout(culprit: str) -> str:
    return (
        f"The change by {culprit} was not checked under other code layouts. It is small enough to come from "
        "how the code is laid out, and not from what it does."
    )


def notes_on_culprits(belief: Belief, decision: Decision, blamed: dict[int, Culprit]) -> Iterator[str]:
    graph = belief.graph
    for found in decision.culprits:
        culprit, name = blamed[found.suspect], graph.short(found.suspect)
        alike = [parent.commit[:12] for parent in found.baselines if parent not in found.differing()]
        if culprit.interaction:
            yield (
                f"{name} is a merge, and none of its parents shows the change. It is an interaction between "
                "the branches, or comes from how the merge was resolved."
            )
        elif alike:
            yield (
                f"The merge {name} brings the change, but its parent {alike[0]} behaves like it already. "
                "The commit behind it may be on that branch, and show only together with the other."
            )
        if found.suspect == graph.new:
            yield f"{name} is the new end itself, so neither a revert nor a later build could back it up."
        elif not belief.analysis.usable(found.reverted):
            yield f"{name} could not be reverted on the new end, so no revert was measured."
        elif culprit.revert and culprit.revert.high / culprit.share < 0.7 and culprit.share > 0:
            yield (
                f"Reverting {name} on the new end takes back only {max(culprit.revert.value, 0):.0%} of the "
                "whole change. Later commits may have the same effect, or build on it."
            )
        if abs(found.size) < SMALL and not culprit.layouts:
            yield unchecked_layout(name)
    for merge in decision.overlaps:
        yield (
            f"The branches that {graph.short(merge)} merges each have the change, and it does not add up. "
            "They may carry the same patch."
        )
    if blamed and not decision.culprits:
        yield (
            f"The marks leave only {graph.short(next(iter(blamed)))}, and the measurements do not confirm it."
            f"\n{WITHDRAW_MARK}"
        )


def notes_on_imports(belief: Belief, verdicts: dict[str, Side]) -> Iterator[str]:
    for commit, side in belief.commit_groups.priors.imported.items():
        verdict = verdicts.get(belief.graph.ids[commit], side)
        if verdict != side:
            yield (
                f"The imported verdict on {belief.graph.short(commit)} is wrong: the log puts it with the "
                f"{side} end, but the evidence puts it with the {verdict} end."
            )


def notes_on_ending(belief: Belief, decision: Decision, blamed: dict[int, Culprit]) -> Iterator[str]:
    """Why the search ends with less than a full answer, and what would help."""
    if blamed and not decision.culprits:
        return
    rest = 1 - sum(culprit.share for culprit in blamed.values())
    if blamed and abs(rest) > UNEXPLAINED and not decision.overlaps:
        full = len(blamed) >= belief.analysis.goal.max_culprits and belief.analysis.goal.threshold is None
        command = f"bisectperf resume --set search.max_culprits={len(blamed) + 2}"
        advice = f"\n`{command}` searches for the rest." if full else ""
        yield f"What was found explains {1 - rest:.0%} of the whole change; the rest is unexplained.{advice}"
    reasons = list(_obstacles(belief, decision, "Part of the change" if blamed else "The change"))
    yield from reasons
    if not (blamed or reasons or decision.requests):
        yield (
            "The ends differ, but no more than other builds differ from each other, so no commit is to "
            "blame. Accidents of code layout can do that."
        )
    yield from _set_aside(belief)


def _obstacles(belief: Belief, decision: Decision, what: str) -> Iterator[str]:
    graph, posterior = belief.graph, belief.posterior
    for group in decision.hidden:
        members = belief.commit_groups.members(group)
        failed = [commit for commit in members.tolist() if not belief.analysis.usable(graph.subject(commit))]
        yield (
            f"{what} lies among {len(members)} commits, from {graph.short(members[0])} to "
            f"{graph.short(members[-1])}, which cannot be told apart because commits there do not build or "
            "run, or were skipped.\n"
            f"To try them again, run `bisectperf mark unknown {_revisions(graph, failed)}` and resume.\n"
            "If they need a fix, apply it in build.command if you have one, or else list it in "
            "build.patches. That takes a new `bisectperf run` with `--restart`."
        )
    for commit in decision.layout_only:
        yield (
            f"{graph.short(commit)} differs from its parent as they are built, but that did not hold when "
            "their code was placed otherwise. So it is taken for code layout, and the commit is not blamed."
        )
    for step in decision.steps.unsettled:
        yield (
            f"{_change(step)}, but that does not seem to hold at the new end, and the commit that undoes it "
            "was not found.\n"
            "If you know that commit, `bisectperf run --restart` with it as --good leaves both out."
        )
    for step in (step for step in decision.steps.holding if step not in decision.culprits):
        yield f"{_change(step)}, which is against the difference between the ends and so cannot explain it."
    for commit in (commit for commit in decision.refuted if commit not in decision.layout_only):
        yield (
            f"The search points to {graph.short(commit)}, but fresh runs of it and of its neighbours do not "
            "bear that out. Its build may differ by an accident of code layout, or the host is unsteady."
        )
    if posterior.chance_of_any(belief.steps(OFF_PATH)) > 0.5:
        yield f"{what} lies in a commit that touches none of the given paths.\n{DROP_PATHS}"
    if posterior.chance_of_any(belief.steps(MARKED_OUT)) > 0.5:
        yield f"{what} lies, by the measurements, among commits that the marks rule out.\n{WITHDRAW_MARK}"
    elif belief.commit_groups.priors.user and (decision.refuted or decision.stalled):
        yield f"The marks could cause this.\n{WITHDRAW_MARK}"
    if decision.gradual:
        yield f"{what} is gradual: many commits each add a little. Against the old end: {_curve(belief)}."
    if decision.stalled:
        yield (
            "More measurements would not tell the remaining commits apart.\nA quieter host, a longer "
            "benchmark or a benchmark.metric that shows the change more strongly would help. Another "
            "benchmark or metric takes a new `bisectperf run` with `--restart`."
        )


def _change(step: SuspectCommit) -> str:
    change = step.analysis.change(step.subject, step.differing()[0])
    return f"{step.graph.short(step.suspect)} changes the metric by {change.value:+.1%}"


def _revisions(graph: Graph, commits: list[int]) -> str:
    """Arguments for `mark` that name just these commits: a wider range would withdraw good samples."""
    rows: list[list[int]] = []
    for commit in commits:
        if rows and list(graph.parents[commit]) == rows[-1][-1:]:
            rows[-1].append(commit)
        else:
            rows.append([commit])
    words = []
    for first, *rest in rows:
        if rest and len(graph.parents[first]) == 1:
            words.append(f"{graph.short(graph.parents[first][0])}..{graph.short(rest[-1])}")
        else:
            words += [
                graph.short(first),
                *(f"{graph.short(first)}..{graph.short(last)}" for last in rest[-1:]),
            ]
    return " ".join(words) if len(words) <= MOST_REVISIONS else "REV..."


def _set_aside(belief: Belief) -> Iterator[str]:
    posterior, analysis = belief.posterior, belief.analysis
    causes, subjects = posterior.causes, list(analysis.seen.subjects)
    odd = [
        subjects[int(causes.pattern[cause].argmax())]
        for cause in np.flatnonzero((causes.kind == ODD_BUILD) & (posterior.chance > 0.9))
    ]
    names = [subject.commit[:12] for subject in odd if subject.plain]
    if names:
        yield f"These builds measure unlike their neighbours, and were set aside: {', '.join(names)}."
    if posterior.chance_of_any(causes.kind == OLDER_CHANGE) > 0.9:
        yield (
            "Some side branches differ from the old end because they forked before an earlier change. "
            "They were not blamed for that."
        )


def _curve(belief: Belief) -> str:
    analysis, graph = belief.analysis, belief.graph
    commits = [graph.index[s.commit] for s in analysis.seen.subjects if s.plain and s != analysis.old]
    progress = graph.progress(commits)
    wanted = np.linspace(0, 1, CURVE_POINTS + 1)[1:]
    places = dict.fromkeys(np.abs(progress - wanted[:, None]).argmin(axis=1).tolist())
    points = [graph.subject(commits[place]) for place in places]
    return ", ".join(
        f"{analysis.change(point, analysis.old).value:+.1%} at {point.commit[:12]}" for point in points
    )
