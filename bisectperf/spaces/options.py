"""The options in which the ends differ, and the commits between the ends if there are any."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.journal import Record, Trail
from bisectperf.model import Start, Subject, Summary
from bisectperf.options import kconfig_file, running_kernel
from bisectperf.planning import Evidence, History
from bisectperf.spaces.commits import CommitRange
from bisectperf.spaces.hints import config_of


class OptionRange:
    def __init__(self, start: Start, commits: CommitRange | None) -> None:
        self.ends: Sequence[Subject] = start.given
        self._options, self.commits = start.differences.options, commits
        self._unused: frozenset[str] | None = None

    @property
    def history(self) -> History | None:
        return self.commits.history if self.commits else None

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        """These include the new commit with the old options, and the mixtures that were skipped last."""
        skipped = [one.subject for one in trail.failures if one.subject.settings and summary.options_left]
        commits = self.commits.subjects_to_decide(summary, trail) if self.commits else ()
        return [Subject(trail.start.new), *commits, *reversed(skipped)]

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        if self.commits:
            evidence = self.commits.add_hints(evidence, trail)
        if self._unused is None:
            self._unused = self._find_unused(trail)
        overridden = {build.subject: build.overridden for build in trail.builds if build.overridden}
        return replace(evidence, unused_options=self._unused or frozenset(), overridden=overridden)

    def _find_unused(self, trail: Trail) -> frozenset[str] | None:
        """Only the first run of each end counts, so that the order of the options never changes."""
        runs = trail.standing_samples
        first = [next((run for run in runs if run.subject == end), None) for end in self.ends]
        if not all(first):
            return None
        old, new = (config_of(trail, end) for end in self.ends)
        for option in self._options:
            old |= {name: value or "n" for name, value in kconfig_file.layer_of(option.undo).items()}
            new |= {name: value or "n" for name, value in kconfig_file.layer_of(option.settings).items()}
        modules = {module for run in first if run for module in run.modules}
        return frozenset(f"CONFIG_{name}" for name in running_kernel.unused_options([old, new], modules))

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return self.commits.report_records(trail) if self.commits else ()

    def skip_command(self, subject: Subject) -> str:
        if subject in self.ends or subject.image or not (subject.plain or subject.settings):
            return ""
        return f"bisectperf mark skip {subject.short}"
