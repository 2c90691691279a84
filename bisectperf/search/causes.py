"""All that could move a subject's level. An explanation of the evidence is a set of these causes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.changers import Changers, find_changers
from bisectperf.search.classes import Classes
from bisectperf.search.graph import Graph
from bisectperf.search.observations import NEW, OLD
from bisectperf.search.study import Study

STEP = 0  # a commit of one class changed the metric
FLUKE = 1  # one build is off on its own: by an accident of code layout, or because its only runs were bad
LEGACY = 2  # a change from before the range, which branches that forked early do not have
RAMP = 3  # many commits each changed the metric a little

FLUKE_ODDS = 0.003
# For a revert, which may undo too much or too little, and for an old end on a stable branch.
ODD_ONE_ODDS = 0.05
LEGACY_ODDS = 0.03  # shared among its forms
RAMP_ODDS = 0.01
IMPORT_ERROR = 0.01  # the chance that an imported verdict is wrong
SERIES = 0.4  # the chance that two steps belong to one series
SERIES_LENGTH = 6
MINOR_SHARE = 0.1  # of the whole change; smaller steps are not hunted


@dataclass(frozen=True)
class Causes:
    """Arrays run over the causes. The steps come first, numbered like their classes."""

    kind: Ints
    pattern: Floats  # cause by subject: how much of the cause's size the subject shows
    log_odds: Floats
    log_agreement: Floats  # of a step with the imported marks; -inf for other causes
    log_closeness: Floats  # step by step: how much likelier they are together than apart
    accident: Flags  # flukes of ordinary builds
    lasting: Flags  # flukes of builds that were run at different times, so that bad runs are no excuse
    spread: Floats  # of the prior on its size
    sources: dict[int, Ints]  # for each legacy, the commits outside the range that have it
    log_one_commit: float  # the prior of a commit like the new end
    smallest: float  # size that counts
    whole: float  # the change between the ends
    changers: Changers


def list_causes(graph: Graph, classes: Classes, study: Study) -> Causes:
    seen = study.seen
    subjects = list(seen.subjects)
    commits = [graph.index[subject.commit] for subject in subjects]
    steps = classes.within[:, [classes.place[subject] for subject in subjects]]
    flukes = np.arange(seen.kernels.max() + 1)[:, None] == seen.kernels
    legacies, sources = _legacies(graph, commits)

    changers = find_changers(graph, classes, seen)

    # Sizes are expected to be like the differences in sight; steps can be larger than the whole change.
    whole = study.whole.value
    levels = study.fit.weights @ study.fit.levels
    errors = np.sqrt(study.fit.weights @ np.diagonal(study.fit.covariance, axis1=1, axis2=2))
    sure = errors < 10
    typical = max(abs(whole), study.min_change, float(np.ptp(levels[sure])) / 2)
    smallest = min(max(study.min_change, MINOR_SHARE * abs(whole)), max(abs(whole), study.min_change) * 0.7)

    odd = np.array([bool(subject.reverts) for subject in subjects])
    odd[OLD] = bool(graph.bases)
    fluke_odds = np.where((flukes & ~odd).any(axis=1), FLUKE_ODDS, ODD_ONE_ODDS)
    # Among few kernels, an end's level or one like no end's is the work of a commit. The fluke of another
    # kernel that measures like an end keeps its odds: it decides which commit is to blame for the whole.
    apart = np.minimum(np.abs(levels - levels[OLD]), np.abs(levels - levels[NEW])) > abs(whole) / 5
    apart[[OLD, NEW]] = True
    fluke_odds[(flukes & apart & ~odd).any(axis=1)] *= changers.plenty
    legacy_odds = np.full(len(legacies), LEGACY_ODDS / max(len(legacies), 1))
    step_odds = classes.mass * changers.factor
    with np.errstate(divide="ignore"):
        log_odds = np.log(np.concatenate([step_odds, fluke_odds, legacy_odds, [RAMP_ODDS * changers.plenty]]))
    kind = np.repeat([STEP, FLUKE, LEGACY, RAMP], [len(steps), len(flukes), len(legacies), 1])
    spread = np.full(len(kind), typical)
    spread[kind == FLUKE] = np.maximum(typical, (flukes * sure * np.abs(levels - whole / 2)).max(axis=1))

    twin = flukes.argmax(axis=1)[seen.kernels]  # the first subject with the same kernel
    stints = np.bincount(seen.subject[np.diff(seen.subject, prepend=-1) != 0], minlength=len(subjects))
    accident, lasting = np.zeros((2, len(kind)), np.bool_)
    accident[kind == FLUKE] = (flukes & ~odd).any(axis=1)
    lasting[kind == FLUKE] = flukes @ (stints * ~odd) > 1
    agreement = np.full(len(kind), -np.inf)
    agreement[: len(steps)] = _agreement(graph, classes, step_odds)
    return Causes(
        kind=kind,
        pattern=np.vstack([steps, flukes, legacies, graph.progress(commits)[twin]]),
        log_odds=log_odds,
        log_agreement=agreement,
        log_closeness=_closeness(classes, changers),
        accident=accident,
        lasting=lasting,
        spread=spread,
        sources=dict(zip(np.flatnonzero(kind == LEGACY).tolist(), sources, strict=True)),
        log_one_commit=math.log(classes.scope.at_new_end),
        smallest=smallest,
        whole=whole,
        changers=changers,
    )


def _legacies(graph: Graph, commits: list[int]) -> tuple[Flags, list[Ints]]:
    """One legacy for each set of fork points that a measured side branch stands on, and one for all."""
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


def _closeness(classes: Classes, changers: Changers) -> Floats:
    """A change often comes as a series of patches, so a second step is likelier near the first."""
    first, last = classes.bounds
    distance = (np.maximum.outer(last, last) - np.minimum.outer(first, first)) / 2
    nearby = SERIES_LENGTH / 2 / (SERIES_LENGTH + distance) ** 2
    nearby /= np.maximum(np.maximum.outer(changers.factor, changers.factor), 1)  # they have that gain already
    closeness: Floats = np.log(1 - SERIES + SERIES * np.maximum(nearby * len(classes.label), 0.5))
    np.fill_diagonal(closeness, -np.inf)
    return closeness


def _agreement(graph: Graph, classes: Classes, odds: Floats) -> Floats:
    marks = classes.scope.imported
    if not marks:
        return np.zeros(len(classes.mass))
    places = [classes.place[graph.subject(commit)] for commit in marks]
    wrong = (classes.within[:, places] != [side == "new" for side in marks.values()]).sum(axis=1)
    # Errors come in runs, as when the host was busy for an hour, so each further one costs less.
    log_chance: Floats = math.log(IMPORT_ERROR) * wrong**0.8
    return log_chance - math.log(odds @ np.exp(log_chance) + 1e-300)
