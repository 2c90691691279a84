"""Finds the commits that are cheap to revert on a later one, and an order in which they all revert."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from bisectperf.builders import patches
from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.builders.workspace import Checkout
from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import REVERTS, Build, Failure, Subject
from bisectperf.planning import Evidence, History
from bisectperf.spaces import hunk_needs
from bisectperf.spaces.hints import BuildHints

WIDE = 0.5  # of the objects; the revert of a commit that outdates as many costs what a real commit does
_FEW = 0.05  # of the objects; a commit that outdates more is reverted only if the profiles point at it
_SAVED = 5  # full builds, if the culprit is among the reverts
_LEAST_WIDE = 3  # commits; with fewer, real commits are cheap enough
_MOST_COMMITS = 600  # with more reverts, a kernel is unlikely to build, and most of it is compiled anyway
_MOST_FILES = 100  # of one commit
_MOST_IN_THE_WAY = 20  # commits that are reverted, or left alone, for the sake of one
_CHANGED = re.compile(r"^[-+].*", re.MULTILINE)


def worth_reverting(outdated: Mapping[str, float], weights: Mapping[str, float]) -> list[str]:
    """Likely and cheap ones first. `outdated` has each commit's share of the objects, the newest first."""
    if sum(share >= WIDE for share in outdated.values()) < _LEAST_WIDE:
        return []
    cheap = [one for one, share in outdated.items() if share < min(WIDE, _FEW + _SAVED * weights.get(one, 0))]
    others = [commit for commit in cheap if commit not in weights]
    suspects = sorted(weights.keys() & cheap, key=lambda one: ((_FEW + outdated[one]) / weights[one], one))
    suspects = suspects[:_MOST_COMMITS]
    return suspects + others * (len(suspects) + len(others) <= _MOST_COMMITS)


class Reverts:
    """What it keeps between calls only saves time."""

    def __init__(self, history: History, hints: BuildHints, testbed: Testbed) -> None:
        self._history, self._hints, self._repository = history, hints, testbed.repository
        # In a suite, real commits serve all benchmarks at once. A partial clone would fetch each diff.
        self._is_wanted = not (testbed.settings.is_suite or testbed.repository.partial_clone)
        self._diffs: dict[str, bytes] = {}
        self._known: dict[tuple[str, frozenset[str]], tuple[object, Sequence[str]]] = {}

    def add_to(self, evidence: Evidence, trail: Trail) -> Evidence:
        """It waits for the profiles of the ends, since they decide the order."""
        objects = self._hints.object_sources(Subject(self._history.new))
        if not (self._is_wanted and objects) or evidence.can_profile:
            return evidence
        return replace(evidence, revertible=partial(self._revertible, objects, evidence, trail))

    def _revertible(
        self, objects: ObjectSources, evidence: Evidence, trail: Trail, base: str, candidates: frozenset[str]
    ) -> Sequence[str]:
        failures = [*_failed_builds(trail, base)]
        if (key := (evidence.weights, failures)) != self._known.get((base, candidates), (None,))[0]:
            listed, live = dict(self._hints.ordinary_commits()), candidates - evidence.inert
            paths = {
                commit: listed[commit]
                for commit in reversed(self._history.commits)
                if commit in listed and commit in live and len(listed[commit]) <= _MOST_FILES
            }
            total = max(len(objects.sources), 1)
            outdated = {commit: objects.reading(own).bit_count() / total for commit, own in paths.items()}
            wanted = worth_reverting(outdated, evidence.weights)
            broken = {one for failure in failures for one in self._named_in(*failure, paths)}
            usable = {one: own for one, own in paths.items() if outdated[one] < WIDE and one not in broken}
            order = self._in_order(base, [one for one in wanted if one in usable], usable)
            self._known[base, candidates] = key, order
        return self._known[base, candidates][1]

    def _in_order(self, base: str, wanted: Sequence[str], paths: Mapping[str, Sequence[str]]) -> list[str]:
        """A commit that does not revert is tried again after the later ones that change its files."""
        if not wanted:
            return []
        order: list[str] = []
        self._read_diffs(wanted)
        with Checkout.temporary(self._repository) as checkout:
            # git writes its whole index each time, so that holds only the files that matter.
            touched = {path for own in paths.values() for path in own}
            listed = checkout.git.output("ls-tree", "-rz", base).split("\0")
            entries = "".join(f"{one}\0" for one in listed if one.partition("\t")[2] in touched)
            checkout.git.output("update-index", "-z", "--index-info", stdin=[os.fsencode(entries)])
            tried: set[str] = set()

            def revert(commit: str) -> bool:
                tried.add(commit)
                apply = ("apply", "--cached", "--whitespace=nowarn")
                if has_applied := checkout.git.run(*apply, stdin=[self._diffs[commit]]).ok:
                    order.append(commit)
                return has_applied

            for commit in wanted:
                if len(tried) < 2 * _MOST_COMMITS and commit not in tried and not revert(commit):
                    own, newer = set(paths[commit]), takewhile(commit.__ne__, paths)
                    later = [one for one in newer if one not in tried and not own.isdisjoint(paths[one])]
                    self._read_diffs(later := later[:_MOST_IN_THE_WAY])
                    for one in (*later, commit) if later else ():
                        revert(one)
        return order[:_MOST_COMMITS]

    def _read_diffs(self, commits: Sequence[str]) -> None:
        self._diffs |= patches.undoing(self._repository, [one for one in commits if one not in self._diffs])

    def _named_in(self, errors: str, commits: Sequence[str], paths: Mapping[str, Sequence[str]]) -> list[str]:
        """Those that change a name which the errors quote, or else a file that they name, or else all."""
        names = hunk_needs.quoted_in(errors)
        self._read_diffs(commits)
        lines = {one: _CHANGED.findall(self._diffs[one].decode(errors="replace")) for one in commits}
        with_name = [one for one in commits if not names.isdisjoint(re.findall(r"\w+", " ".join(lines[one])))]
        in_file = [one for one in commits if any(path in errors for path in paths.get(one, ()))]
        return with_name if 0 < len(with_name) <= _MOST_IN_THE_WAY else in_file or [*commits]


def _failed_builds(trail: Trail, base: str) -> Iterator[tuple[str, list[str]]]:
    """Each one's errors, with the reverts that no kernel on this base had been built with until then."""
    built: set[str] = set()
    records = (record for record in trail.standing if isinstance(record, Build | Failure))
    for record in (record for record in records if record.subject.commit == base):
        if isinstance(record, Build):
            built.update(record.subject.reverts)
        elif (record.purpose, record.stage) == (REVERTS, "build"):
            yield record.cause, [commit for commit in record.subject.reverts if commit not in built]
