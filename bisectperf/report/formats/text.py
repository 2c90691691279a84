"""Writes the report as plain text, for a terminal or a bug tracker."""

from __future__ import annotations

from bisectperf.journal import Trail
from bisectperf.report import subject_runs
from bisectperf.report.content import answer as answers
from bisectperf.report.content import patch_tests, profile, system_differences
from bisectperf.report.formats.text_wrapping import TextLayout
from bisectperf.report.redaction import Redactor

WIDTH = 79
_TERMINAL = TextLayout(WIDTH, cut_verbatim=True)
_DIFFERENCES_AT_MOST = 4


def render(trail: Trail, redactor: Redactor) -> str:
    from bisectperf.report.content import outline  # it is slow to import, and `status` does not need it

    return TextLayout(WIDTH).sections(outline.sections(trail, redactor)) + "\n"


def answer(trail: Trail) -> str:
    """Returns the outcome with its figures and caveats, which is short enough for the end of a run."""
    blocks = list(answers.outcome(trail))
    if trail.start.is_comparison:
        kinds = (system_differences.DMESG, system_differences.MOUNTS)
        found = system_differences.find(trail, subject_runs.main_subjects(trail), kinds)
        blocks += system_differences.blocks(found, _DIFFERENCES_AT_MOST)
    return _TERMINAL.blocks([*blocks, *profile.in_brief(trail), *answers.remarks(trail)])


def last_profiles(trail: Trail) -> str:
    """Those that the last call of `explain` has made. They share the runs of their old side."""
    *_, last = trail.profiles.values()
    made = [one for one in trail.profiles.values() if one.old_runs == last.old_runs]
    return _TERMINAL.sections(profile.section(trail, one) for one in made)


def last_patch_test(trail: Trail) -> str:
    assert trail.last_patch_test
    return _TERMINAL.blocks(patch_tests.answer(trail, trail.last_patch_test, Redactor(trail)))


def table(trail: Trail) -> str:
    return _TERMINAL.blocks([answers.content_of(trail).status_table(trail)])


def shorten(line: str) -> str:
    return _TERMINAL.shorten(line)
