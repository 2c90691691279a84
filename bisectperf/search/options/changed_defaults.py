"""Finds out whether a culprit does no more than change the default of an option."""

from __future__ import annotations

from bisectperf.model import Culprit, OptionCulprit, Subject
from bisectperf.planning import Evidence, Goal
from bisectperf.search.decisions.checks import Suspect
from bisectperf.search.noise.fitted_evidence import Analysis
from bisectperf.search.options.levels import Levels

_TRIED_AT_MOST = 4  # each takes a build


def analysis_for(culprit: Culprit, goal: Goal, evidence: Evidence) -> Analysis | None:
    """Its ends are the culprit's parent and the culprit. None if there is nothing to try."""
    parents = [parent for parent, change in culprit.parents.items() if change == culprit.change]
    if not (parents and evidence.changed_defaults.get(culprit.commit)):
        return None
    ends = Subject(parents[0]), Subject(culprit.commit)
    samples = [run for run in evidence.samples if not run.subject.image]
    analysis = Analysis(ends, goal, evidence, samples, evidence.built)
    return analysis if analysis.has_ends and analysis.whole.value else None


def find(culprit: Culprit, analysis: Analysis) -> OptionCulprit | None:
    """The option that takes the culprit's step back when it gets its earlier value. Raises NeedsRuns."""
    levels, after = Levels(analysis), analysis.new
    for option in analysis.evidence.changed_defaults[culprit.commit][:_TRIED_AT_MOST]:
        before = Subject(culprit.commit, settings=option.undo)
        suspect = Suspect(analysis, option.name, after, [before], analysis.whole.value)
        if not (analysis.usable(before) and levels.shows(suspect, before, after, "default")):
            continue
        if analysis.visits[before] < 3 and not analysis.long_runs:
            raise levels.more([before, after], "default", option.name)
        part = analysis.part(after, before)
        return OptionCulprit(
            option=option,
            probability=min(culprit.probability, 1 - levels.step(before, after).below(0.25)),
            change=analysis.change(after, before),
            before=before,
            after=after,
            share=culprit.share * (1.0 if abs(part.value - 1) < 0.05 else part.value),
            default_from=culprit.commit,
        )
    return None
