"""What a search has to tell the user beyond its figures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bisectperf.model import Culprit, Side
from bisectperf.search.belief.ancestry import Graph
from bisectperf.search.belief.causes import ODD_BUILD, OLDER_CHANGE
from bisectperf.search.belief.commit_probability import Belief
from bisectperf.search.belief.priors import MARKED_OUT, OFF_PATH
from bisectperf.search.decisions.code_layout import SMALL
from bisectperf.search.decisions.confirm import SuspectCommit
from bisectperf.search.decisions.decide import Decision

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


def on_culprits(belief: Belief, decision: Decision, blamed: dict[int, Culprit]) -> Iterator[str]:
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


def on_imports(belief: Belief, verdicts: dict[str, Side]) -> Iterator[str]:
    for commit, side in belief.commit_groups.priors.imported.items():
        verdict = verdicts.get(belief.graph.ids[commit], side)
        if verdict != side:
            yield (
                f"The imported verdict on {belief.graph.short(commit)} is wrong: the log puts it with the "
                f"{side} end, but the evidence puts it with the {verdict} end."
            )


def on_ending(belief: Belief, decision: Decision, blamed: dict[int, Culprit]) -> Iterator[str]:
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
