"""`test-patch`: measures a patched kernel beside the unpatched one and the good end, until it is decided."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Record, State, Trail, is_bisection
from bisectperf.model import PATCH, Failure, Sample, Side, Subject, Summary
from bisectperf.patch_input import series
from bisectperf.patch_records import PatchTest
from bisectperf.planning import Evidence, Plan, Request
from bisectperf.report import labels
from bisectperf.session import suite
from bisectperf.session.follow_up import FollowUp
from bisectperf.session.open import ask
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.commit_ends import check_committed
from bisectperf.system import hashing, sandbox

if TYPE_CHECKING:
    from bisectperf.search.planners.patch_verdict import PatchJudge


def try_patch(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    """The same patch on the same base goes on where it stopped. Without a patch, the last test does."""
    state = suite.one_benchmark(state, is_bisection)
    resumed = None if request.patch else state.read().last_patch_test
    overrides = {**(resumed.overrides if resumed else {}), **request.overrides}
    with prepare(state, RunRequest(overrides=overrides), listener, is_bisection) as preparation:
        question = _PatchQuestion(preparation, replace(request, overrides=overrides), resumed)
        return ask(preparation, question)


class _PatchQuestion(FollowUp):
    def __init__(self, preparation: Preparation, request: RunRequest, resumed: PatchTest | None) -> None:
        if preparation.earlier and preparation.earlier.start.is_comparison:
            raise UsageError(
                "this folder holds a comparison, so it has no good end to measure a patch against",
                "Use `bisectperf compare REV --patch FILE`.",
            )
        if preparation.earlier and preparation.earlier.start.kernels:
            raise UsageError(
                "this folder has searched only ready-built kernels, which cannot be patched",
                "`bisectperf resume --tree DIR` goes on in their source.",
            )
        super().__init__(preparation)
        test = resumed or self._new_test(request, preparation.trusts_new_patch)
        now = (self.start.inputs, self.testbed.guest.default_choices())
        conditions = hashing.digest(*map(repr, filter(None, now)))
        same = {
            (one.good, one.patched, one.conditions): one
            for one in self.parent.patch_tests.values()
            if not request.restart
        }.get((test.good, test.patched, conditions))
        earlier = self.parent.follow_ups[same.id] if same else None
        self._subjects = (test.good, test.unpatched, test.patched)
        self.begin("test-patch", self._subjects, earlier)
        self.ends = self._subjects[:2]
        self._test = self._outcome = replace(
            test,
            id=self.start.id,
            conditions=conditions,
            overrides=dict(request.overrides),
            changes=tuple(self.changes),
            failed_tries=_failed_tries(same, earlier) if same and earlier else (),
        )
        self._judge = self._new_judge()
        # A run that counts as slow is then the worst one, also where the direction is only assumed.
        self.start = replace(self.start, better="higher" if self._judge.good_is_higher else "lower")
        self.first_records.append(self._test)
        good = labels.name(self.parent, test.good)
        self.listener.note(f"Testing {test.name} on {test.base}, beside {test.base} itself and {good}.")

    def _new_test(self, request: RunRequest, trust: bool) -> PatchTest:
        start, good_side, repository = self.parent.start, _good_side(self.parent), self.repository
        good, bad = start.given[:: 1 if good_side == "old" else -1]
        base = start.new_name if good_side == "old" else start.old_name
        if request.on:
            check_committed(repository, request.on)
            bad, base = replace(bad, commit=repository.resolve(request.on)), request.on
        base = base[:12] if base == bad.commit else base
        found = series.read(request.patch, Path.cwd(), repository, bad.commit)
        applied = series.apply(found, repository, bad.commit, base, trust)
        good, bad = (replace(one, sandboxed=applied.needs_sandbox) for one in (good, bad))
        for note in applied.notes:
            self.listener.note(note)
        self.diffs[applied.id] = applied.diff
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
            directions={one.name: one.better for one in self.testbed.benchmark.metrics() if one.unit},
        )

    def _new_judge(self) -> PatchJudge:
        """The bisection's samples tell it how large the change and the noise are."""
        from bisectperf.search.planners.compare import by_boot
        from bisectperf.search.planners.patch_verdict import PatchJudge

        trail, settings = self.parent, self.settings
        start, summary, good_side = trail.start, trail.summary, _good_side(trail)
        sides = dict[Subject, Side](zip(start.given, ("old", "new"), strict=True))
        if len(summary.culprits) == 1 and not start.differences.options:
            sides |= {Subject(commit): side for commit, side in summary.verdicts.items()}
        is_confined = self._test.good.sandboxed and not (
            settings.build.makes_kernels and settings.guest.boots
        )
        made = [one for one in trail.standing_samples if one.subject in sides]
        made = [] if self.changes or is_confined else made
        good, bad = (
            by_boot([one for one in made if (sides[one.subject] == good_side) == is_good])
            for is_good in (True, False)
        )
        is_higher = start.better == "higher"
        if summary.change and summary.improved is not None:
            is_higher = (summary.change.value > 0) == (good_side == "new")
        return PatchJudge(is_higher, settings.search.min_change, good, bad, settings.search.check_layout)

    def plan(self, trail: Trail, evidence: Evidence) -> Plan:
        if evidence.pending:  # a round belongs on one machine, and the next depends on how it ends
            return Plan(Summary())
        step = self._next_step(trail, evidence)
        if not isinstance(step, PatchTest):
            return Plan(Summary(), step)
        self._outcome = replace(step, failed_tries=_failed_tries(self._test, trail))
        return Plan(Summary("compared", "done"))

    def records_of(self, plan: Plan, trail: Trail) -> Sequence[Record]:
        return [] if plan.summary.outcome == "unfinished" else [self._outcome]

    def end_failed(self, failure: Failure, folder: Path, withdrawn: int) -> HostError:
        error = super().end_failed(failure, folder, withdrawn)
        error.hint = sandbox.HINT if failure.subject.sandboxed else ""
        return error

    def _next_step(self, trail: Trail, evidence: Evidence) -> PatchTest | list[Request]:
        """The requests that are due, or else the test with its verdict."""
        test, built = self._test, evidence.built
        if test.patched in evidence.unusable:
            return self._after_failure(trail)
        if builds := _builds_of([test.unpatched, test.patched], evidence):
            return builds
        if built[test.unpatched] == built[test.patched]:
            # They may differ in a module that was not built, and only a run shows whether that is loaded.
            build = next(one for one in reversed(trail.builds) if one.subject == test.unpatched)
            measured = {run.kernel for run in (*self.parent.samples, *trail.samples)}
            if build.module_requests is not None and build.kernel not in measured:
                return [Request(test.unpatched, 1, "control")]
            return replace(test, verdict="no-effect", same_binary=True)
        return _builds_of([test.good], evidence) or self._next_round(evidence)

    def _after_failure(self, trail: Trail) -> PatchTest | list[Request]:
        test = self._test
        failure = next(one for one in reversed(trail.failures) if one.subject == test.patched)
        if failure.stage == "patch":
            hint = "Does it overlap with an entry of build.patches?"
            raise UsageError(f"the patch {test.name} does not apply in the checkout: {failure.cause}", hint)
        if failure.stage == "build":
            return replace(test, verdict="undecided", failure=failure)
        last = next(one for one in reversed(trail.standing) if isinstance(one, Sample | Failure))
        if last.subject != test.unpatched or getattr(last, "action", "") == "retry":
            return [Request(test.unpatched, 1, PATCH)]  # if this fails now too, the host is at fault
        return replace(test, verdict="worse", failure=failure)

    def _next_round(self, evidence: Evidence) -> PatchTest | list[Request]:
        from bisectperf.search.planners.patch_verdict import LAYOUTS, Round

        test, runs = self._test, [run for run in evidence.samples if run.purpose == PATCH]
        values = [
            [run.value for run in runs if replace(run.subject, layout=0) == one] for one in self._subjects
        ]
        rounds = [Round(*own) for own in zip(*values, strict=False)]
        judgement = self._judge.judge(rounds)
        judged = replace(test, recovered=judgement.recovered, change=judgement.change)
        if judgement.verdict == "undecided":
            note = (
                "The unpatched kernel now measures as well as the good one, so there is nothing to take back."
            )
            advice = f"\n{sandbox.HINT}" if test.patched.sandboxed and not self.settings.guest.boots else ""
            return replace(judged, verdict="undecided", note=note + advice)
        if judgement.verdict:
            return replace(judged, verdict=judgement.verdict)
        if len(rounds) >= self.settings.patch.max_rounds:
            note = f"After {len(rounds)} rounds, the runs still vary too much to tell."
            advice = "A higher limit goes on from here: --set patch.max_rounds=N."
            return replace(judged, verdict="undecided", note=f"{note}\n{advice}")

        layout = self._judge.next_layout(rounds) if self._has_layouts(evidence) else 0
        if layout:
            # One shows whether the builder has any. The others come one kernel after the other, so that
            # most only need linking.
            numbers = range(layout - layout % LAYOUTS, layout - layout % LAYOUTS + LAYOUTS)
            others = [self._placed(one, number) for one in reversed(self._subjects) for number in numbers]
            if builds := _builds_of([self._placed(test.patched, 1)], evidence) or _builds_of(
                others, evidence
            ):
                return builds
        behind = [one for one, own in zip(self._subjects, values, strict=True) if len(own) == len(rounds)]
        random.Random(f"{test.id}/{len(rounds)}").shuffle(behind)
        placed = {one: self._placed(one, layout) for one in behind}
        return [Request(one if placed[one] in evidence.unusable else placed[one], 1, PATCH) for one in behind]

    def _has_layouts(self, evidence: Evidence) -> bool:
        """This holds until a build ignores one, or fails at it."""
        built, patched = evidence.built, self._test.patched
        has_failed = any(one.layout and one not in built for one in evidence.unusable)
        return not has_failed and built.get(self._placed(patched, 1)) != built[patched]

    def _placed(self, subject: Subject, layout: int) -> Subject:
        from bisectperf.search.planners.patch_verdict import with_layout

        return with_layout(subject, layout, is_patched=subject == self._test.patched)


def _builds_of(subjects: Sequence[Subject], evidence: Evidence) -> list[Request]:
    return [Request(subject, 0, PATCH) for subject in subjects if subject not in evidence.built]


def _failed_tries(test: PatchTest, trail: Trail) -> tuple[Failure, ...]:
    """The test keeps those of earlier calls, whose failures the trail has withdrawn."""
    own = (one for one in trail.failures if one.stage not in ("patch", "build"))
    return tuple(dict.fromkeys([*test.failed_tries, *own]))


def _good_side(trail: Trail) -> Side:
    """The faster end, or else the one that the user has called good."""
    start, improved = trail.start, trail.summary.improved
    return "new" if (start.swapped if start.assumed or improved is None else improved) else "old"
