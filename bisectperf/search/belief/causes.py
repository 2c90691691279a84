"""All that could move a subject's level. An explanation of the evidence is a set of these causes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bisectperf.model import Subject
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.graph import Graph
from bisectperf.search.belief.priors import OUTSIDE, CommitGroups
from bisectperf.search.noise.analysis import Analysis
from bisectperf.search.noise.observations import NEW, OLD, Observations

NO_TRACE = 1e-6  # for a step between a commit and a descendant with the same kernel
MANY = 5  # such commits that give enough kernels to tell a step from an accident
RATES = np.geomspace(1e-7, 12, 120)  # -log of the share of commits that leave the kernel as it is


@dataclass(frozen=True)
class KernelChanges:
    factor: Floats  # on the prior of each group
    count: float  # how many the range is expected to hold
    undone: bool = False  # a kernel came back after another, so the count leaves some out

    @property
    def accident_weight(self) -> float:
        """From 1 down to nearly 0: how well builds can differ without any one commit being the cause.

        Where a single commit changes the kernel, any difference is that commit's, be it by code layout.
        Without this weight, such a commit is not found unless it can be reverted or laid out otherwise.
        """
        return 1.0 if self.undone else float(np.clip(((self.count - 1) / (MANY - 1)) ** 4, 1e-5, 1))


def find_kernel_changes(graph: Graph, commit_groups: CommitGroups, seen: Observations) -> KernelChanges:
    """Equal kernels clear the commits between them, and unequal ones prove a commit that changes it there.

    The prior of the cleared commits goes to the others. The rarer such commits are, the less the length of a
    stretch that is known to hold one matters. That keeps a step from passing for an accident of one build.
    """
    sizes = np.bincount(commit_groups.label, commit_groups.priors.bulk).astype(np.float64)
    holds = commit_groups.within[:, [commit_groups.place[subject] for subject in seen.subjects]].T
    inside = holds & (commit_groups.eligibility != OUTSIDE)
    below = inside.astype(np.float32) @ ~inside.T == 0  # the second subject has all commits of the first
    layouts = np.array([subject.layout for subject in seen.subjects])
    below &= layouts[:, None] == layouts  # another layout is another kernel, whatever the commits are
    same = seen.kernels[:, None] == seen.kernels
    # Where each of two has commits that the other lacks, nothing follows: those may do the same thing.
    lesser, greater = np.nonzero(below & same)
    cleared = (inside[greater] & ~inside[lesser]).any(axis=0)
    if not cleared.any():
        return KernelChanges(np.ones(len(sizes)), float(sizes.sum()))

    roots = _roots(graph, commit_groups, holds)
    stretches, undone = _stretches(inside & ~cleared, sizes, below & ~same & (roots[:, None] == roots))
    lengths = stretches @ sizes
    # By rate: the chance of a commit that changes it in each stretch.
    proven = -np.expm1(-RATES[:, None] * lengths)
    likeliest = int(np.argmax(np.log(proven).sum(axis=1) - RATES * sizes[cleared].sum()))
    density = np.where(cleared, 0.0, -np.expm1(-RATES[likeliest])) * (
        1 + (1 / proven[likeliest] - 1) @ stretches
    )
    scale = commit_groups.mass.sum() / max(float(commit_groups.mass @ density), 1e-300)
    count = max(float(sizes @ density), len(stretches))
    return KernelChanges(np.where(cleared, NO_TRACE, density * scale), count, undone)


def _roots(graph: Graph, commit_groups: CommitGroups, holds: Flags) -> Ints:
    """Equal numbers for the subjects that have the same history from before the range."""
    complete = holds[:, commit_groups.label[graph.bases or [graph.old]]].all(axis=1)
    forks = np.unique(holds[:, commit_groups.eligibility == OUTSIDE], axis=0, return_inverse=True)[1]
    return np.where(complete, -1, forks.ravel())


def _stretches(holds: Flags, sizes: Floats, differing: Flags) -> tuple[Flags, bool]:
    """Disjoint sets of groups that each change the kernel, and whether only cleared groups part two kernels.

    `differing` flags the pairs of subjects with unequal kernels, of which the second contains the first.
    """
    lesser, greater = np.nonzero(differing)
    between = holds[greater] & ~holds[lesser]
    left = between[np.argsort(between @ sizes, kind="stable")]
    filled = left.any(axis=1)
    found, left = [], left[filled]
    while len(left):
        found.append(left[0])
        left = left[~left[:, left[0]].any(axis=1)]
    return np.array(found, np.bool_).reshape(-1, len(sizes)), not filled.all()


STEP = 0  # a commit of one group changed the metric
ODD_BUILD = 1  # one build is off on its own: by an accident of code layout, or because its only runs were bad
OLDER_CHANGE = 2  # a change from before the range, which branches that forked early do not have
SLOPE = 3  # many commits each changed the metric a little

ODD_BUILD_ODDS = 0.003  # for `lumpy` and `accidents`
# For a revert, which may undo too much or too little, and for an old end on a stable branch.
UNUSUAL_SUBJECT_ODDS = 0.05
OLDER_CHANGE_ODDS = 0.03  # shared among its forms
SLOPE_ODDS = 0.01  # for `creep`
# Two kinds of commit have a reason for a step besides their own runs: one that says that it undoes a
# confirmed step, and one that was found with such a step reverted. These are the purposes of their runs.
BACKING = ("undo", "reland")
BACKED_ODDS = 30.0  # such a step implies a further one, whose low prior this must outweigh (`relanded`)
NO_ACCIDENT = 0.25  # as a difference of logarithms; code layout rarely does more
IMPORT_ERROR = 0.01  # the chance that an imported verdict is wrong
SERIES = 0.4  # the chance that two steps belong to one series
SERIES_LENGTH = 6
MINOR_SHARE = 0.1  # of the whole change; smaller steps are not searched for


@dataclass(frozen=True)
class Causes:
    """Arrays run over the causes. The steps come first, numbered like their groups."""

    kind: Ints
    pattern: Floats  # cause by subject: how much of the cause's size the subject shows
    log_odds: Floats
    log_agreement: Floats  # of a step with the imported marks; -inf for other causes
    log_closeness: Floats  # step by step: how much likelier they are together than apart
    accident: Flags  # odd builds of ordinary builds
    lasting: Flags  # odd builds of builds that were run at different times, so that bad runs are no excuse
    sources: dict[int, Ints]  # for each older change, the commits outside the range that have it
    log_one_commit: float  # the prior of a commit like the new end
    spread: float  # of the prior on a size
    smallest: float  # size that counts
    whole: float  # the change between the ends
    kernel_changes: KernelChanges
    checked: list[int]  # the steps of single commits that have been put to a check


def list_causes(graph: Graph, commit_groups: CommitGroups, analysis: Analysis) -> Causes:
    seen = analysis.seen
    subjects = list(seen.subjects)
    commits = [graph.index[subject.commit] for subject in subjects]
    steps = commit_groups.within[:, [commit_groups.place[subject] for subject in subjects]]
    for subject, commit in _reverts_without_effect(graph, analysis):
        steps[commit_groups.label[commit], seen.subjects[subject]] = True
    odd_builds = np.arange(seen.kernels.max() + 1)[:, None] == seen.kernels
    older_changes, sources = _older_changes(graph, commits)

    kernel_changes = find_kernel_changes(graph, commit_groups, seen)

    # Sizes are expected to be like the differences in sight; steps can be larger than the whole change.
    whole = analysis.whole.value
    levels = analysis.fit.weights @ analysis.fit.levels
    errors = np.sqrt(analysis.fit.weights @ np.diagonal(analysis.fit.covariance, axis1=1, axis2=2))
    sure = errors < 10
    typical = max(abs(whole), analysis.min_change, float(np.ptp(levels[sure])) / 2)
    smallest = min(
        max(analysis.min_change, MINOR_SHARE * abs(whole)), max(abs(whole), analysis.min_change) * 0.7
    )

    odd = np.array([bool(subject.reverts) for subject in subjects])
    odd[OLD] = bool(graph.bases)
    odd_build_odds = np.where((odd_builds & ~odd).any(axis=1), ODD_BUILD_ODDS, UNUSUAL_SUBJECT_ODDS)
    # Among few kernels, an end's level or one like no end's is the work of a commit. The odd build of another
    # kernel that measures like an end keeps its odds: it decides which commit is to blame for the whole.
    apart = np.minimum(np.abs(levels - levels[OLD]), np.abs(levels - levels[NEW])) > abs(whole) / 5
    apart[[OLD, NEW]] = True
    odd_build_odds[(odd_builds & apart & ~odd).any(axis=1)] *= kernel_changes.accident_weight
    older_change_odds = np.full(len(older_changes), OLDER_CHANGE_ODDS / max(len(older_changes), 1))
    step_odds = commit_groups.mass * kernel_changes.factor
    step_odds[_steps_run_for(BACKING, graph, commit_groups, analysis)] = BACKED_ODDS
    with np.errstate(divide="ignore"):
        log_odds = np.log(
            np.concatenate(
                [step_odds, odd_build_odds, older_change_odds, [SLOPE_ODDS * kernel_changes.accident_weight]]
            )
        )
    kind = np.repeat(
        [STEP, ODD_BUILD, OLDER_CHANGE, SLOPE], [len(steps), len(odd_builds), len(older_changes), 1]
    )

    twin = odd_builds.argmax(axis=1)[seen.kernels]  # the first subject with the same kernel
    separate_times = np.bincount(
        seen.subject[np.diff(seen.subject, prepend=-1) != 0], minlength=len(subjects)
    )
    for run in (run for run in seen.visits if run.purpose in BACKING):
        separate_times[seen.subjects[run.subject]] += 1  # earlier runs of another kind had predicted it
    accident, lasting = np.zeros((2, len(kind)), np.bool_)
    accident[kind == ODD_BUILD] = (odd_builds & ~odd).any(axis=1)
    lasting[kind == ODD_BUILD] = odd_builds @ (separate_times * ~odd) > 1
    agreement = np.full(len(kind), -np.inf)
    agreement[: len(steps)] = _agreement(graph, commit_groups, step_odds)
    return Causes(
        kind=kind,
        pattern=np.vstack([steps, odd_builds, older_changes, graph.progress(commits)[twin]]),
        log_odds=log_odds,
        log_agreement=agreement,
        log_closeness=_closeness(commit_groups),
        accident=accident,
        lasting=lasting,
        spread=typical,
        sources=dict(zip(np.flatnonzero(kind == OLDER_CHANGE).tolist(), sources, strict=True)),
        log_one_commit=math.log(commit_groups.priors.at_new_end),
        smallest=smallest,
        whole=whole,
        kernel_changes=kernel_changes,
        checked=_steps_run_for(("confirm", *BACKING), graph, commit_groups, analysis),
    )


def _reverts_without_effect(graph: Graph, analysis: Analysis) -> Iterator[tuple[Subject, int]]:
    """A commit that has been undone since cannot be reverted again, so such a revert does not clear it.

    That is assumed only where its step is too large for an accident of one build (`temporary`).
    """
    for subject in (subject for subject in analysis.seen.subjects if subject.reverts):
        commit = graph.index[subject.reverts[0]]
        step = _measured_step(graph, analysis, commit)
        if abs(step) > NO_ACCIDENT and analysis.difference(analysis.new, subject).value / step < 0.3:
            yield subject, commit


def _measured_step(graph: Graph, analysis: Analysis, commit: int) -> float:
    """The commit less its first parent, or 0 unless both have been measured."""
    pair = [graph.subject(one) for one in (commit, *graph.parents[commit][:1])]
    known = len(pair) == 2 and all(one in analysis.seen.subjects for one in pair)
    return analysis.difference(*pair).value if known else 0.0


def _steps_run_for(
    purposes: tuple[str, ...], graph: Graph, commit_groups: CommitGroups, analysis: Analysis
) -> list[int]:
    """The steps of single commits that were run for one of these purposes, and showed a change."""
    about = [
        graph.index[commit]
        for commit in sorted({run.about for run in analysis.seen.visits if run.purpose in purposes})
    ]
    least = max(analysis.min_change, MINOR_SHARE * abs(analysis.whole.value))
    commits = [commit for commit in about if abs(_measured_step(graph, analysis, commit)) > least]
    return [
        label for label in commit_groups.label[commits].tolist() if len(commit_groups.members(label)) == 1
    ]


def _older_changes(graph: Graph, commits: list[int]) -> tuple[Flags, list[Ints]]:
    """One older change for each set of fork points that a measured side branch stands on, and one for all."""
    roots = np.array([graph.ancestors(commit)[: graph.outside] for commit in commits])
    anchors = np.zeros(graph.outside, np.bool_)
    anchors[[graph.old, *graph.bases]] = True
    found: dict[bytes, tuple[Flags, Ints]] = {}
    for having in [anchors, *~roots[~(roots & anchors).any(axis=1)]]:
        pattern = np.asarray((roots & having).any(axis=1))
        if not pattern.all():
            found.setdefault(pattern.tobytes(), (pattern, np.flatnonzero(having)))
    patterns = np.array([pattern for pattern, _ in found.values()], np.bool_).reshape(-1, len(commits))
    return patterns, [sources for _, sources in found.values()]


def _closeness(commit_groups: CommitGroups) -> Floats:
    """A change often comes as a series of patches, so a second step is likelier near the first.

    Without this, the search more often ends before it has found the smaller of two such steps.
    """
    first, last = commit_groups.bounds
    distance = (np.maximum.outer(last, last) - np.minimum.outer(first, first)) / 2
    nearby = SERIES_LENGTH / 2 / (SERIES_LENGTH + distance) ** 2
    closeness: Floats = np.log(1 - SERIES + SERIES * np.maximum(nearby * len(commit_groups.label), 0.5))
    np.fill_diagonal(closeness, -np.inf)
    return closeness


def _agreement(graph: Graph, commit_groups: CommitGroups, odds: Floats) -> Floats:
    marks = commit_groups.priors.imported
    if not marks:
        return np.zeros(len(commit_groups.mass))
    places = [commit_groups.place[graph.subject(commit)] for commit in marks]
    wrong = (commit_groups.within[:, places] != [side == "new" for side in marks.values()]).sum(axis=1)
    # Errors come in runs, as when the host was busy for an hour, so each further one costs less.
    log_chance: Floats = math.log(IMPORT_ERROR) * wrong**0.8
    return log_chance - math.log(odds @ np.exp(log_chance) + 1e-300)
