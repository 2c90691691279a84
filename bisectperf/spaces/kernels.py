"""Ready-built kernels, in the order of their versions."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from bisectperf.builders import changelog
from bisectperf.journal import Record, Trail
from bisectperf.model import CulpritInfo, KernelStep, Start, Subject, Summary
from bisectperf.planning import Evidence
from bisectperf.progress import Progress


class KernelRange:
    history = None

    def __init__(self, start: Start, progress: Progress) -> None:
        self.ends: Sequence[Subject] = start.given
        self._names, self._progress = start.kernels, progress

    def subjects_to_decide(self, summary: Summary, trail: Trail) -> Sequence[Subject]:
        return ()

    def add_hints(self, evidence: Evidence, trail: Trail) -> Evidence:
        return evidence

    def report_records(self, trail: Trail) -> Sequence[Record]:
        return [self._info(step) for step in trail.summary.kernels[:1] if step.name not in trail.culprit_info]

    def _info(self, step: KernelStep) -> CulpritInfo:
        try:
            return CulpritInfo(step.name, changelog=changelog.between(Path(step.before), Path(step.after)))
        except Exception as error:  # whatever it is, it must not end hours of measuring
            self._progress.note(f"The report will lack the changelog: {error}")
            return CulpritInfo(step.name)

    def skip_command(self, subject: Subject) -> str:
        return (
            "" if subject in self.ends else f"bisectperf mark skip {shlex.quote(self._names[subject.image])}"
        )
