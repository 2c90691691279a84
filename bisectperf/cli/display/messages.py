"""The messages that every kind of display prints."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from bisectperf.cli.context import CommandContext
from bisectperf.cli.stderr import say, wrap
from bisectperf.journal import Record, Trail
from bisectperf.model import (
    ELAPSED,
    END_PROFILE,
    PATCH,
    Build,
    Failure,
    GuestSetup,
    ModuleRequests,
    Sample,
    Start,
    Summary,
)
from bisectperf.report import labels, number_format, option_labels
from bisectperf.report.content import patch_tests, qemu_bottleneck, uneven_configs
from bisectperf.session import failure_messages
from bisectperf.session.listener import Listener


class Messages(Listener):
    def __init__(self, context: CommandContext) -> None:
        self._context = context
        self._said: set[str] = set()
        self._ends_known = False
        self.trail: Trail | None = None

    def print(self, line: str) -> None:
        say(line)

    def note(self, text: str) -> None:
        self.print(wrap(text))

    def opened(self, trail: Trail, resumed: bool) -> None:
        self._context.trail = self.trail = trail
        start, invocation = trail.start, trail.invocations[-1]
        if start.is_comparison:
            subjects = number_format.count(len(start.subjects), "subject")
            question = f"{'Resuming' if resumed else 'Comparing'} {subjects}"
        else:
            question = f"{'Resuming' if resumed else 'Bisecting'} {labels.revision_range(trail)}: "
            question += labels.what_differs(start)
        if start.may_be_timed and not trail.samples:
            self.note(f"{question}, by the result that the line prints, or else by its time.")
        else:
            self.note(f"{question}, by {start.metric} ({labels.direction(trail.start)}).")
        if not invocation.config_file and not resumed:
            build = "your build command" if "build" in invocation.facts else "the kernels as they are"
            self.note(
                f"There is no config file, so this uses {invocation.facts.get('kernel config', build)}, "
                f"guest {invocation.settings['guest']['kind']}, {invocation.facts['benchmark']}."
            )
        if trail.guest:
            self.recorded(trail.guest, trail)

    def reopened(self, trail: Trail) -> None:
        self._context.trail = self.trail = trail

    def recorded(self, record: Record, trail: Trail) -> None:
        match record:
            case GuestSetup() if record.caveats:
                self._once(" ".join(record.caveats))
            case Start():
                self.note(f"{_reason(record, trail)}{record.metric} decides ({labels.direction(record)}).")
            case Build():
                if record.module_requests is not None:
                    self._once("Of the config's modules, only those that the guest asks for are built.")
                for repair in record.repairs:
                    self._once(f"Repair: {repair}.")
                for warning in record.warnings:
                    self._once(f"Warning: {warning}.")
                for patch, why in record.patches_left_out.items():
                    name = record.subject.short
                    self._once(f"Warning: the patch {patch} does not apply to {name} ({why}).", key=patch)
                for caveat in uneven_configs.caveats(trail):
                    self._once(f"Warning: {caveat}", key=caveat.partition(":")[0])
            case ModuleRequests():
                asked = textwrap.shorten(labels.listing(record.requests), 200, placeholder=" and more")
                self.note(f"The guest asks modprobe for {asked}, so {record.subject.short} is built again.")
            case Failure() if record.purpose == END_PROFILE:
                self.note(f"The search goes on without the profiles of the ends: {record.cause}")
            case Failure() | Sample() if record.length_s and record.purpose != END_PROFILE:
                if record.subject not in trail.start.given:
                    self._once(
                        f"Runs of {record.length_s} s tell the ends apart too, so commits are probed with "
                        "those. Whole runs will confirm the answer."
                    )
            case Sample() if record.purpose == PATCH and (test := trail.last_patch_test):
                subject = replace(record.subject, layout=0)
                runs = next(one for one in patch_tests.runs_of(trail, test) if one.subject == subject)
                self.note(f"{runs.label}, run {len(runs.samples)}: {patch_tests.result(trail, record.value)}")
            case Sample() if record.qemu_load and (caveat := qemu_bottleneck.caveat(trail)):
                self._once(f"Warning: {caveat} {qemu_bottleneck.ADVICE}", key=qemu_bottleneck.ADVICE)
            case Failure() if record.action != "stop":
                then = {"retry": "trying again", "skip": "skipped", "slow": "counted as slow"}[record.action]
                detail = failure_messages.cause_and_log(record, self._context.state.folder)
                self.print(
                    f"{labels.short(trail, record.subject)}{labels.changes(record.subject)} "
                    f"{labels.FAILURE_VERBS[record.stage]}; {then}:{detail}"
                )
            case Summary():
                self._announce(record, trail)

    def _announce(self, summary: Summary, trail: Trail) -> None:
        if summary.outcome != "unfinished":
            return
        if summary.improved is not None and summary.change and not self._ends_known:
            self._ends_known = True
            noise = "" if summary.noise is None else f", and runs vary by {summary.noise:.1%}"
            self.note(
                f"The ends differ by {number_format.change(summary.change.value)}{noise}: "
                f"{trail.terms.old} then {trail.terms.new}. {labels.work_left(trail)}."
            )
        for culprit in summary.culprits:
            effect = number_format.change(culprit.change.value)
            self._once(f"Confirmed: {labels.cite(trail, culprit.commit)}, {effect}.", key=culprit.commit)
        for one in summary.options:
            effect = number_format.change(one.change.value)
            self._once(f"Confirmed: {option_labels.at_new_end(one.option)}, {effect}.", key=one.option.name)

    def _once(self, sentence: str, key: str = "") -> None:
        if (key or sentence) not in self._said:
            self._said.add(key or sentence)
            self.note(sentence)


def _reason(start: Start, trail: Trail) -> str:
    """Why the metric of a pasted line is now this one."""
    if trail.samples:
        return f"Its {trail.starts[-2].metric} shows no change, so "
    return "It prints no result, so " if start.metric == ELAPSED else "Of what it prints, "
