"""The commits between two ends in a git repository."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from bisectperf.journal import Record, Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Subject, Summary
from bisectperf.planning import Evidence, History
from bisectperf.progress import Progress
from bisectperf.spaces.commit_graph import undoing_commits
from bisectperf.spaces.commit_info import CommitInfo
from bisectperf.spaces.hints import BuildHints, ChangedDefaults, RunBeginnings
from bisectperf.spaces.profile_weights import ProfileWeights
from bisectperf.spaces.reverts import Reverts


class CommitRange:
    def __init__(self, history: History, testbed: Testbed, progress: Progress) -> None:
        self.history = history
        self.ends: Sequence[Subject] = (Subject(history.old), Subject(history.new))
        self._repository = testbed.repository
        self.hints = BuildHints(history, testbed, progress)
        self._reverts = Reverts(history, self.hints, testbed)
        self._testbed, self._progress = testbed, progress
        self._of_benchmarks: dict[str, tuple[ProfileWeights, RunBeginnings]] = {}
        self._commit_info = CommitInfo(testbed.repository, history.tip, progress)
        takes_config = testbed.settings.build.makes_kernels or testbed.settings.good.config
        self._defaults = ChangedDefaults() if takes_config else None
        self._undoing: dict[str, list[str]] = {}

    def checked_out(self) -> str:
        """Return the commit that `git bisect` wants tested."""
        return self._repository.find("BISECT_HEAD") or self._repository.resolve("HEAD")

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        candidates = [candidate.commit for candidate in summary.candidates]
        parents = [parent for commit in candidates for parent in trail.commits[commit].parents]
        return [Subject(commit) for commit in (*candidates, *parents)]

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        defaults = self._defaults.of_suspects(trail) if self._defaults else {}
        if (name := trail.start.benchmark) not in self._of_benchmarks:
            testbed = self._testbed.of(name)
            weights = ProfileWeights(self.ends, self.hints, testbed, self._progress)
            self._of_benchmarks[name] = weights, RunBeginnings(testbed)
        for hints in (self.hints, *self._of_benchmarks[name], self._reverts):
            evidence = hints.add_to(evidence, trail)
        for commit in {
            one.reverts[-1] for one in evidence.unusable if len(one.reverts) in (1, 2)
        } - self._undoing.keys():
            self._undoing[commit] = undoing_commits(self._repository, commit, self.history.tip)
        return replace(evidence, changed_defaults=defaults, undoing=self._undoing)

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return self._commit_info.missing_records(trail)

    def skip_command(self, subject: Subject) -> str:
        if not subject.plain or subject in self.ends:
            return ""
        origin = self._repository.describe([subject.commit])[0].origin
        return f"bisectperf mark skip {shlex.quote(origin.name if origin else subject.commit[:12])}"
