"""A question that has the set-up of an earlier one, and leaves its samples and its answer as they are."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Trail, is_watched
from bisectperf.measure.testbed import Testbed
from bisectperf.model import ALL_MODULES, Failure, ModuleRequests, Subject
from bisectperf.report import labels
from bisectperf.session import failures, fingerprint, given_ends
from bisectperf.session.compare import open_testbeds
from bisectperf.session.open import with_todays_names
from bisectperf.session.preparation import Preparation
from bisectperf.session.question import Question


class FollowUp(Question):
    """The preparation is that of a resume, whose overrides hold only for this question."""

    def __init__(self, preparation: Preparation, is_other_guest: bool = False) -> None:
        assert preparation.earlier
        self.parent, self.listener = preparation.earlier, preparation.listener
        self.repository, self._is_other_guest = preparation.repository, is_other_guest
        start = self.parent.start
        if is_watched(self.parent):
            folders = [one.check.folder for one in self.parent.history.alerts[-1:]]
            hint = "".join(
                f"For the latest alert, add --state {preparation.state.folder / one}." for one in folders
            )
            raise UsageError(
                "this folder watches a branch, and each of its bisections has its own folder", hint
            )
        testbeds = _open_testbeds(preparation, self.parent)
        super().__init__(start, testbeds)
        inputs = self.fingerprint()
        # Of the host's tools or our defaults. With any, the earlier samples do not count here.
        self.changes = ["the guest"]
        if not is_other_guest:
            self.changes = _allowed_changes(preparation, self.parent, inputs, testbeds)
        if (renamed := with_todays_names(preparation, start, start)) != start:
            with preparation.state.open(lambda trail: trail.id == self.parent.question_id) as journal:
                journal.append(renamed)
            self.parent.add(renamed)
        self.start = replace(
            renamed, inputs=inputs, follows=self.parent.id, may_be_timed=False, other_results=()
        )
        self.follows = self.parent

    def begin(self, kind: str, subjects: Sequence[Subject], earlier: Trail | None, id: str = "") -> None:
        """`earlier` is the follow-up to go on with, if any. What has failed there gets another try."""
        id = earlier.id if earlier else id or uuid.uuid4().hex[:12]
        self.start = replace(self.start, id=id, kind=kind, subjects=tuple(subjects))
        if earlier:
            failed = (one for one in earlier.failures if one.action in ("skip", "stop"))
            self.first_records += failures.tried_again(failed)
            return
        self.first_records += [] if self.changes else self.parent.guests.values()
        self.first_records += filter(None, [self.parent.inputs])
        # A kernel without modules has had all of them, which must not pass on to a distribution's config.
        if modules := self.parent.wanted_modules() - ({ALL_MODULES} if self._is_other_guest else set()):
            self.first_records.append(ModuleRequests(subjects[0], "", tuple(sorted(modules))))

    def end_failed(self, failure: Failure, folder: Path, withdrawn: int) -> HostError:
        name = labels.name(self.parent, replace(failure.subject, settings=()))
        cause = failures.cause_and_log(failure, folder)
        return HostError(f"{name} {labels.FAILURE_VERBS[failure.stage]}:{cause}")


def _open_testbeds(preparation: Preparation, parent: Trail) -> dict[str, Testbed]:
    start = parent.start
    commits = [*dict.fromkeys(subject.commit for subject in start.given if subject.commit)]
    for commit in commits:
        preparation.checked_repository().resolve(commit)
    if start.is_comparison:
        testbeds = open_testbeds(preparation, commits)
    else:
        settings = given_ends.settings_for(start, preparation.settings)
        testbeds = {"": preparation.open_testbed(settings, commits, trace=False)}
    for testbed in testbeds.values():
        testbed.check(built=bool(commits))
    return testbeds


def _allowed_changes(
    preparation: Preparation, parent: Trail, inputs: Mapping[str, str], testbeds: Mapping[str, Testbed]
) -> list[str]:
    """A patch often comes weeks later, when the host has been upgraded. The user's own set-up must stand."""
    changes = fingerprint.changes(parent, inputs, testbeds)
    if changes.own:
        raise UsageError(
            f"this would not measure what {preparation.state.folder} is about: {'; '.join(changes.own)}",
            "Undo the change, or use `bisectperf compare` for another set-up.",
        )
    allowed = [*changes.tools, *(f"bisectperf has another default for {name}" for name in changes.defaults)]
    if allowed:
        preparation.listener.note(f"The earlier samples are left out, since {'; '.join(allowed)}.")
    return allowed
