"""`test-patch`: measures a patched kernel beside the unpatched one and the good end, until it is decided."""

from __future__ import annotations

import math
import random
import uuid
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bisectperf.errors import HostError, UsageError
from bisectperf.executors.base import Fault, SubjectFailed
from bisectperf.journal import State, Trail
from bisectperf.model import Sample, Side, Subject
from bisectperf.patch_input import applying, series
from bisectperf.patch_records import PatchRun, PatchTest, PatchVerdict
from bisectperf.ranges.commit_info import describe_new_commits
from bisectperf.report import labels
from bisectperf.report.content import patch_tests
from bisectperf.session import failure_policy, fingerprint, samples
from bisectperf.session.follow_up import FollowUp, reopen
from bisectperf.session.listener import Listener
from bisectperf.session.user_options import RunRequest
from bisectperf.system import hashing, sandbox

if TYPE_CHECKING:
    from bisectperf.search.planners.patch_verdict import Judgement, PatchJudge, Round

_PURPOSE = "patch"


def try_patch(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    """The same patch on the same base goes on where it stopped. Without a patch, the last test does."""
    resumed = None if request.patch else state.read().last_patch_test
    overrides = {**(resumed.overrides if resumed else {}), **request.overrides}
    with reopen(state, RunRequest(overrides=overrides), listener) as follow_up:
        trail = follow_up.trail
        if trail.start.is_comparison:
            raise UsageError(
                "this folder holds a comparison, so it has no good end to measure a patch against",
                "Use `bisectperf compare REV --patch FILE`.",
            )
        test = resumed or _new_test(follow_up, request)
        testbed = follow_up.testbeds[""]
        now = (fingerprint.gather(testbed), testbed.guest.default_choices())
        conditions = hashing.digest(*map(repr, filter(None, now)))
        same = (one for one in reversed(trail.patch_tests.values()) if not request.restart)
        id = next((one.id for one in same if _measure_the_same(one, test, conditions)), uuid.uuid4().hex[:12])
        test = replace(
            test, id=id, conditions=conditions, overrides=overrides, changes=tuple(follow_up.changes)
        )
        if earlier := trail.patch_tests.get(id):
            test = replace(test, failed_tries=earlier.failed_tries)
        try:
            with follow_up.failing_as_error():
                follow_up.record(_Tester(follow_up, test).run())
        except HostError as error:
            error.hint = error.hint or (sandbox.HINT if test.patched.sandboxed else "")
            raise
        return trail


def _measure_the_same(earlier: PatchTest, test: PatchTest, conditions: str) -> bool:
    return (earlier.good, earlier.patched, earlier.conditions) == (test.good, test.patched, conditions)


def _good_side(trail: Trail) -> Side:
    """The faster end, or else the one that the user has called good."""
    start, improved = trail.start, trail.summary.improved
    return "new" if (start.swapped if start.assumed or improved is None else improved) else "old"


def _new_test(follow_up: FollowUp, request: RunRequest) -> PatchTest:
    trail, repository = follow_up.trail, follow_up.repository
    good, bad = trail.start.given[:: 1 if _good_side(trail) == "old" else -1]
    base = trail.start.new_name if _good_side(trail) == "old" else trail.start.old_name
    if request.on:
        bad, base = replace(bad, commit=repository.resolve(request.on)), request.on
    base = base[:12] if base == bad.commit else base
    found = series.read(request.patch, Path.cwd(), repository, bad.commit)
    applied = applying.apply(found, repository, bad.commit, base, follow_up.settings.patch.trust)
    good, bad = (replace(one, sandboxed=applied.needs_sandbox) for one in (good, bad))
    for note in applied.notes:
        follow_up.listener.note(note)
    follow_up.state.keep_patch(applied.id, applied.diff)
    for commit in describe_new_commits(repository, [bad.commit], trail):
        follow_up.record(commit)
    return PatchTest(
        id="",
        name=found.name,
        good=good,
        unpatched=bad,
        patched=replace(bad, patch=applied.id),
        base=base,
        patches=len(applied.names),
        applied=applied.names if found.patches[1:] else (),
        mail=found.mail,
        directions={one.name: one.better for one in follow_up.testbeds[""].benchmark.metrics() if one.unit},
    )


class _Tester:
    def __init__(self, follow_up: FollowUp, test: PatchTest) -> None:
        self._follow_up, self._test = follow_up, test
        self._subjects = (test.good, test.unpatched, test.patched)
        self._has_layouts = True  # until a build ignores one, or fails at it

    def run(self) -> PatchTest:
        follow_up, test = self._follow_up, self._test
        follow_up.record(test)
        good = labels.name(follow_up.trail, test.good)
        follow_up.listener.note(f"Testing {test.name} on {test.base}, beside {test.base} itself and {good}.")
        try:
            if follow_up.are_one_kernel(test.unpatched, test.patched, "control"):
                return replace(test, verdict="no-effect", same_binary=True)
            follow_up.build(test.good)
            return self._measure_until_decided()
        except SubjectFailed as failed:
            if failed.fault.subject != test.patched:
                raise
            return self._patched_has_failed(failed.fault)

    def _patched_has_failed(self, fault: Fault) -> PatchTest:
        test = self._test
        if fault.stage == "patch":
            hint = "Does it overlap with an entry of build.patches?"
            raise UsageError(f"the patch {test.name} does not apply in the checkout: {fault.cause}", hint)
        if fault.stage != "build":  # if this fails now too, the host is at fault and not the patch
            self._follow_up.measure(test.unpatched, _PURPOSE)
        verdict: PatchVerdict = "undecided" if fault.stage == "build" else "worse"
        return replace(test, verdict=verdict, failure=fault.as_failure("stop"))

    def _measure_until_decided(self) -> PatchTest:
        most = self._follow_up.settings.patch.max_rounds
        while not (judgement := self._judge.judge(self._rounds())).verdict:
            counts = [len(values) for values in self._values()]
            if min(counts) >= most:
                note = f"After {min(counts)} rounds, the runs still vary too much to tell."
                advice = "A higher limit goes on from here: --set patch.max_rounds=N."
                return self._with(replace(judgement, verdict="undecided"), f"{note}\n{advice}")
            behind = [one for one, count in zip(self._subjects, counts, strict=True) if count == min(counts)]
            layout = self._built_layout(self._judge.next_layout(self._rounds()))
            for subject in random.Random(f"{self._test.id}/{min(counts)}").sample(behind, len(behind)):
                self._measure(self._placed(subject, layout))
        note = "The unpatched kernel now measures as well as the good one, so there is nothing to take back."
        if self._test.patched.sandboxed and not self._follow_up.settings.guest.boots:
            note += f"\n{sandbox.HINT}"
        return self._with(judgement, note if judgement.verdict == "undecided" else "")

    def _with(self, judgement: Judgement, note: str) -> PatchTest:
        verdict, recovered, change = judgement.verdict, judgement.recovered, judgement.change
        return replace(self._test, verdict=verdict, recovered=recovered, change=change, note=note)

    def _placed(self, subject: Subject, layout: int) -> Subject:
        from bisectperf.search.planners.patch_verdict import with_layout

        return with_layout(subject, layout, is_patched=subject == self._test.patched)

    def _built_layout(self, layout: int) -> int:
        """Returns 0 if there can be no such layout.

        Several are built at once, one kernel after the other, so that most only need linking.
        """
        from bisectperf.search.planners.patch_verdict import LAYOUTS

        build, patched = self._follow_up.build, self._test.patched
        first = layout - layout % LAYOUTS
        try:
            if layout and self._has_layouts:
                self._has_layouts = build(patched).hash != build(self._placed(patched, layout)).hash
            for subject in reversed(self._subjects) if layout and self._has_layouts else ():
                for number in range(first, first + LAYOUTS):
                    build(self._placed(subject, number))
        except SubjectFailed:
            self._has_layouts = False
            self._follow_up.listener.note("Other code layouts cannot be built, so only the usual one is run.")
        return layout if self._has_layouts else 0

    def _measure(self, subject: Subject, tries: int = failure_policy.TRIES) -> None:
        follow_up = self._follow_up
        try:
            boot, result = follow_up.measure(subject, _PURPOSE, tries=1)
        except SubjectFailed as failed:
            failures = (*self._test.failed_tries, failed.fault.as_failure("retry"))
            self._test = replace(self._test, failed_tries=failures)
            follow_up.record(self._test)
            if follow_up.counts_as_slow(fault := failed.fault):
                worst = -math.inf if self._judge.good_is_higher else math.inf
                slow = Sample(subject, fault.kernel, "", fault.machine, 0, _PURPOSE, worst)
                follow_up.record(PatchRun(self._test.id, slow))
            elif tries > 1:
                self._measure(subject, tries - 1)
            elif subject.layout:  # the user did not ask for that build
                self._measure(replace(subject, layout=0))
            else:
                raise
        else:
            follow_up.record(PatchRun(self._test.id, samples.next_sample(result, follow_up.trail), boot))

    def _values(self) -> list[list[float]]:
        return [runs.values for runs in patch_tests.runs_of(self._follow_up.trail, self._test)]

    def _rounds(self) -> list[Round]:
        from bisectperf.search.planners.patch_verdict import Round

        return [Round(*values) for values in zip(*self._values(), strict=False)]

    @cached_property
    def _judge(self) -> PatchJudge:
        from bisectperf.search.planners.compare import by_boot
        from bisectperf.search.planners.patch_verdict import PatchJudge

        trail, search = self._follow_up.trail, self._follow_up.settings.search
        start, summary, good_side = trail.start, trail.summary, _good_side(trail)
        sides = dict[Subject, Side](zip(start.given, ("old", "new"), strict=True))
        if len(summary.culprits) == 1 and not start.differences.options:
            sides |= {Subject(commit): side for commit, side in summary.verdicts.items()}
        made = [one for one in trail.standing if isinstance(one, Sample) and one.subject in sides]
        settings = self._follow_up.settings
        is_confined = self._test.good.sandboxed and not (
            settings.build.makes_kernels and settings.guest.boots
        )
        made = [] if self._follow_up.changes or is_confined else made
        good, bad = (
            by_boot([one for one in made if (sides[one.subject] == good_side) == is_good])
            for is_good in (True, False)
        )
        is_higher = start.better == "higher"
        if summary.change and summary.improved is not None:
            is_higher = (summary.change.value > 0) == (good_side == "new")
        return PatchJudge(is_higher, search.min_change, good, bad, search.check_layout)
