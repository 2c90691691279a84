"""The subjects of a comparison, as a range that has no ends and no order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from bisectperf.journal import Record, Trail
from bisectperf.model import Commit, Subject, Summary
from bisectperf.planning import Evidence
from bisectperf.ranges.commit_info import describe_new_commits
from bisectperf.system.git.repository import Repository


class SubjectList:
    ends: Sequence[Subject] = ()

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def describe(self, ids: Iterable[str], trail: Trail) -> Sequence[Commit]:
        return describe_new_commits(self._repository, ids, trail)

    def parents(self, id: str, trail: Trail) -> Sequence[str]:
        return ()

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        return ()

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        return evidence

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return ()

    def skip_command(self, subject: Subject) -> str:
        return ""
