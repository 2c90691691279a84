"""What is believed of each commit before any measurement, and the groups that no probe has told apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from bisectperf.model import Mark, Sample, Side, Subject
from bisectperf.planning import Evidence
from bisectperf.search.arrays import Flags, Floats, Ints
from bisectperf.search.belief.graph import Graph

MERGE_WEIGHT = 0.2
INERT_WEIGHT = 0.01  # at most; less where it takes that to keep all inert commits within their share
INERT_SHARE = 0.002
BLAMABLE, OFF_PATH, MARKED_OUT, OUTSIDE = range(4)
# Commits that may not be blamed keep a little weight, so that a change among them is seen for what it is
# and not pinned on the nearest commit that may.
SHARES = {BLAMABLE: 1.0, OFF_PATH: 0.01, MARKED_OUT: 0.005}


@dataclass(frozen=True)
class Priors:
    eligibility: Ints  # of each commit: BLAMABLE, OFF_PATH, ...
    prior: Floats
    inert: Flags
    bulk: Floats  # how much of an ordinary commit each is, whatever the user suspects or rules out
    at_new_end: float  # the prior of an ordinary commit; of an ordinary merge, if the new end is a merge
    user: dict[int, Side]
    imported: dict[int, Side]
    known_old: Flags  # this and the next two: by the user's marks alone
    known_new: Flags
    allowed: Flags

    def side(self, commit: int) -> Side | None:
        """What the user's marks say of a commit, directly or through its ancestry."""
        return "old" if self.known_old[commit] else "new" if self.known_new[commit] else None

    def without_inert(self, chance: Floats) -> Floats:
        """The chances of the commits, with zero for the inert ones while those are negligible."""
        return chance * ~self.inert if chance[self.inert].sum() < 0.05 * chance.sum() else chance

    @property
    def pinned(self) -> int | None:
        """The culprit, where the user's marks leave only one commit."""
        return int(self.allowed.argmax()) if self.user and self.allowed.sum() == 1 else None


def make_priors(
    graph: Graph,
    marks: Sequence[Mark],
    inert: frozenset[str] = frozenset(),
    shares: Mapping[str, float] | None = None,
) -> Priors:
    """`shares` are the weights of the evidence."""
    user, imported = (_latest(graph, marks, source) for source in ("user", "import"))
    # A marked range can hold thousands of commits. Only those at its edge are followed through the graph.
    known_old, known_new = np.zeros((2, graph.size), np.bool_)
    for commit in sorted((commit for commit, side in user.items() if side == "old"), reverse=True):
        if not known_old[commit]:
            known_old |= graph.ancestors(commit)
    outside = np.arange(graph.size) < graph.outside
    outside[graph.new] = bool(graph.history.own_tip)  # it then has the tree of its parent
    allowed = ~outside & ~known_old
    if marked_new := {commit: 1 for commit, side in user.items() if side == "new"}:
        known_new = np.array(graph.spread(marked_new), np.bool_)
        for commit in marked_new:
            if not any(known_new[parent] for parent in graph.parents[commit]):
                allowed &= graph.ancestors(commit)

    given = graph.history.priors
    prior = np.ones(graph.size) if given is None else np.array(given, np.float64)
    eligibility = np.where(allowed, np.where(prior > 0, BLAMABLE, OFF_PATH), MARKED_OUT)
    eligibility[outside] = OUTSIDE
    prior[eligibility != BLAMABLE] = 1
    bulk = np.where(graph.parent_counts > 1, MERGE_WEIGHT, 1.0) * (eligibility != OUTSIDE)
    prior[graph.parent_counts > 1] *= MERGE_WEIGHT
    idle = np.zeros(graph.size, np.bool_)
    idle[[graph.index[commit] for commit in inert if commit in graph.index]] = True
    live_mass, idle_mass = (float(prior[(eligibility == BLAMABLE) & flags].sum()) for flags in (~idle, idle))
    if live_mass and idle_mass:
        for weights in (prior, bulk):
            weights[idle] *= min(INERT_WEIGHT, INERT_SHARE * live_mass / idle_mass)
    at_new_end = (MERGE_WEIGHT if graph.parent_counts[graph.new] > 1 else 1) / max(live_mass or idle_mass, 1)
    for kind, share in SHARES.items():
        members = eligibility == kind
        if members.any():
            prior[members] *= share / prior[members].sum()
    prior[outside] = 0
    if shares:
        moved, blamable = np.zeros(graph.size), eligibility == BLAMABLE
        moved[[graph.index[commit] for commit in shares]] = list(shares.values())
        rest = 1 - float(moved[blamable].sum())
        prior[blamable] = rest * prior[blamable] + moved[blamable]
        at_new_end *= rest
    imported = {commit: side for commit, side in imported.items() if commit not in user}
    return Priors(eligibility, prior, idle, bulk, at_new_end, user, imported, known_old, known_new, allowed)


def still_inert(graph: Graph, evidence: Evidence) -> frozenset[str]:
    """The inert commits, less those whose kernel has turned out to differ from their parents'."""
    built, inert = evidence.built, evidence.inert
    exposed = set()
    for subject, kernel in built.items():
        if subject.plain and subject.commit in inert and subject.commit in graph.index:
            before = [built.get(graph.subject(p)) for p in graph.parents[graph.index[subject.commit]]]
            if None not in before and kernel not in before:
                exposed.add(subject.commit)
    return inert - exposed if exposed else inert


def _latest(graph: Graph, marks: Sequence[Mark], source: str) -> dict[int, Side]:
    sides: dict[int, Side] = {}
    for mark in marks:
        if mark.source == source and mark.word in ("old", "new"):
            for commit in mark.commits:
                if commit in graph.index:
                    sides[graph.index[commit]] = "old" if mark.word == "old" else "new"
    return sides


def overruled(graph: Graph, priors: Priors, samples: Sequence[Sample]) -> set[Subject]:
    """The commits whose runs in the search resemble one end, while the user's marks say the other."""
    if not priors.user:
        return set()
    values: dict[Subject, list[float]] = {}
    for sample in samples:
        if sample.subject.plain and sample.purpose in ("ends", "scout", "search"):
            values.setdefault(sample.subject, []).append(sample.value)
    ends = [values.pop(graph.subject(end), []) for end in (graph.old, graph.new)]
    if not all(ends):
        return set()
    old, new = map(median, ends)
    wrong = set()
    for subject, runs in values.items():
        middle = median(runs)
        side = "new" if middle == new or abs(middle - new) < abs(middle - old) else "old"
        if priors.side(graph.index[subject.commit]) not in (None, side):
            wrong.add(subject)
    return wrong


@dataclass(frozen=True)
class CommitGroups:
    """Two commits are in one group if they have the same eligibility and the same probes contain them."""

    priors: Priors
    probes: tuple[Subject, ...]  # commits with imported verdicts, and measured subjects
    label: Ints  # of each commit
    eligibility: Ints  # of each group
    within: Flags  # group by probe

    @cached_property
    def mass(self) -> Floats:
        """The prior of each group."""
        return np.bincount(self.label, self.priors.prior).astype(np.float64)

    @cached_property
    def place(self) -> dict[Subject, int]:
        return {probe: place for place, probe in enumerate(self.probes)}

    @cached_property
    def _ordered(self) -> tuple[Ints, Floats, Ints]:
        order = np.argsort(self.label.astype(np.min_scalar_type(len(self.eligibility))), kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.label))])
        shares = self.priors.prior / np.maximum(self.mass, 1e-300)[self.label]
        return order, np.concatenate([[0], np.cumsum(shares[order])]), starts

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        """The first and the last commit of each group."""
        order, _, starts = self._ordered
        return order[starts[:-1]], order[starts[1:] - 1]

    def members(self, label: int) -> Ints:
        order, _, starts = self._ordered
        return order[starts[label] : starts[label + 1]]

    def pick(self, labels: Ints, quantiles: Floats) -> Ints:
        """The commit at a quantile of the prior within each group."""
        order, cumulative, starts = self._ordered
        places = np.searchsorted(cumulative, cumulative[starts[labels]] + quantiles) - 1
        return order[np.clip(places, starts[labels], starts[labels + 1] - 1)]


def group_commits(
    graph: Graph, priors: Priors, probes: tuple[Subject, ...], earlier: CommitGroups | None
) -> CommitGroups:
    """`earlier` only saves work: the result is the same without it."""
    if earlier and earlier.priors is priors and probes[: len(earlier.probes)] == earlier.probes:
        commit_groups = earlier
    else:
        eligibility, label = np.unique(priors.eligibility, return_inverse=True)
        commit_groups = CommitGroups(
            priors, (), label, eligibility, np.zeros((len(eligibility), 0), np.bool_)
        )
    for probe in probes[len(commit_groups.probes) :]:
        halves = 2 * commit_groups.label + graph.contents(probe)
        present = np.bincount(halves) > 0
        origin, inside = np.divmod(np.flatnonzero(present), 2)
        commit_groups = CommitGroups(
            priors,
            (*commit_groups.probes, probe),
            (np.cumsum(present) - 1)[halves],
            commit_groups.eligibility[origin],
            np.column_stack([commit_groups.within[origin], inside == 1]),
        )
    return commit_groups
