"""The names by which reports and progress messages refer to commits, subjects and the metric."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bisectperf.journal import Trail, assumed_direction
from bisectperf.model import TRY, Better, Option, Origin, Setting, Start, Subject
from bisectperf.options import kconfig_file, sysctl_files
from bisectperf.report.blocks import one_line
from bisectperf.report.number_format import count, duration

Way = Literal["worse", "better", "higher", "lower"]

FAILURE_VERBS = {
    "patch": "cannot be patched",
    "build": "does not build",
    "boot": "does not boot",
    "benchmark": "fails the benchmark",
    "timeout": "times out",
}
_UNNAMED_METRIC = "value"
_SHORT_ID = re.compile(r"(?<![\w/-])[0-9a-f]{12}(?![\w/-])")
_COLUMN_WIDTH = 20


def listing(names: Sequence[str], word: str = "and") -> str:
    """Gives "a, b and c"."""
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def short_listing(names: Sequence[str]) -> str:
    return listing(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} others"


def at_most(lines: Sequence[str], most: int, rest: str = "(and {:,} more)") -> tuple[str, ...]:
    """The first ones, and `rest` in place of any others. It may have a field for their number."""
    return (*lines[:most], rest.format(len(lines) - most)) if len(lines) > most else tuple(lines)


def holds_in_layouts(layouts: int) -> str:
    return f"the change holds in rebuilds with {count(layouts, 'other code layout')}"


def is_release(name: str) -> bool:
    return bool(re.fullmatch(r"v\d+(\.\d+)+(-rc\d+)?", name))


def metric(trail: Trail) -> str:
    """Names the deciding metric for a reader who has not seen the set-up yet, as in "fio read.iops"."""
    start = trail.start
    if start.benchmark:
        return f"{'the result' if start.metric == _UNNAMED_METRIC else start.metric} of {start.benchmark}"
    if start.unit:  # a tool declares a unit for each of its metrics, and a user's command declares none
        tool = start.tool or trail.invocations[-1].settings.get("benchmark", {}).get("kind", "")
        return f"{tool} {start.metric}".strip()
    return "the benchmark's result" if start.metric == _UNNAMED_METRIC else start.metric


def direction(start: Start) -> str:
    """Says which way is better, in a phrase that goes in brackets after the metric."""
    return f"{better(start)} is {'assumed to be ' if start.assumed else ''}better"


def better(start: Start) -> Better:
    """An assumed direction is guessed again, because earlier releases assumed `higher` even for a time."""
    return assumed_direction.guess(start.metric) if start.assumed else start.better


def way(start: Start, rises: bool) -> Way:
    """A change is never called worse or better while the direction is only assumed."""
    if start.assumed:
        return "higher" if rises else "lower"
    return "better" if rises == (start.better == "higher") else "worse"


def origin(trail: Trail, commit: str) -> Origin | None:
    """Tells what a commit of our own stands for, and gives None for one of the user's."""
    known = trail.commits.get(commit)
    return known.origin if known else None


def commit_name(trail: Trail, commit: str) -> str:
    """Returns the abbreviated id. A commit of our own goes by the patch or the commit that it stands for."""
    own = origin(trail, commit)
    return one_line(own.name) if own else commit[:12]


def users_commit(trail: Trail, commit: str) -> str:
    """Returns the full id that the user's git knows, or else the name of the patch."""
    own = origin(trail, commit)
    return own.commit or own.patch if own else commit


def patch_of(trail: Trail, commit: str) -> str:
    """Returns its name in the queue, if the commit stands for a patch."""
    own = origin(trail, commit)
    return own.patch if own else ""


def without_own_ids(trail: Trail, text: str) -> str:
    """For the sentences of planners and builders, which know only ids. The names of files stay."""
    own = {commit[:12]: commit for commit, known in trail.commits.items() if known.origin}
    return _SHORT_ID.sub(lambda id: commit_name(trail, own.get(id[0], id[0])), text)


def notes(trail: Trail, advice: bool) -> list[str]:
    """Those of the planner. Advice is meant for the user, so a mail to others leaves it out."""
    whole = (without_own_ids(trail, note) for note in trail.summary.notes)
    return [note if advice else note.partition("\n")[0] for note in whole]


def title(trail: Trail, subject: Subject) -> str:
    """Returns the first line of the commit's message, or says what is reverted or switched."""
    if subject.image:
        return "" if trail.start.kernels else "as it was given"
    if subject.hunks:
        return changes(subject).strip()
    if subject.patch:
        return f"with {_patch_name(trail, subject)} applied"
    if subject.settings:
        options = one_line(of_mixture(trail, subject))
        is_mixture = subject.commit == trail.start.new and not subject.reverts
        return options if is_mixture else f"{title(trail, replace(subject, settings=()))} ({options})"
    if trail.start.old == trail.start.new and trail.start.differences.options:
        return "the old options"
    if subject.reverts[2:]:
        return f"with {count(len(subject.reverts), 'commit')} reverted"
    if subject.reverts:
        return f"with {' and '.join(commit_name(trail, commit) for commit in subject.reverts)} reverted"
    commit = trail.commits.get(subject.commit)
    return one_line(commit.subject) if commit else ""


def name(trail: Trail, subject: Subject) -> str:
    """Returns the user's name for a subject, or else its abbreviated commit id."""
    start = trail.start
    if subject.patch:
        return f"{name(trail, replace(subject, patch=''))} + {_patch_name(trail, subject)}"
    if start.kernels and subject.image:
        return one_line(start.kernels.get(subject.image) or posixpath.basename(subject.image))
    if not start.is_comparison and (start.packages or start.differences.options or subject.settings):
        return one_line(_name_amid_options(trail, subject)) + changes(subject)
    names = start.names or {start.old: start.old_name, start.new: start.new_name}
    if subject.variant and len(names) == 1:
        return one_line(subject.variant)
    kernel = names.get(subject.commit or subject.image, subject.image or subject.commit)
    words = [commit_name(trail, kernel) if kernel == subject.commit else kernel, subject.variant]
    return one_line(" ".join(filter(None, words))) + changes(subject)


def _patch_name(trail: Trail, subject: Subject) -> str:
    tested = {test.patched.patch: test.name for test in trail.patch_tests.values()}
    return one_line((trail.start.names | tested).get(subject.patch, "a patch"))


def _name_amid_options(trail: Trail, subject: Subject) -> str:
    start = trail.start
    subject, names = replace(subject, reverts=(), layout=0), (start.old_name, start.new_name)
    if subject in start.ready_built:
        return names[start.ready_built.index(subject)]
    if subject not in start.given:
        return _id(trail, subject)
    side = start.given.index(subject)
    if start.ready_built[side:] and start.ready_built[side].image:
        return f"our build of {names[side]}"
    return f"the {('old', 'new')[side]} options" if start.old == start.new else names[side]


def short(trail: Trail, subject: Subject) -> str:
    """Returns what stands for the subject in a column of ids."""
    if patch := patch_of(trail, subject.commit) * (not subject.settings):
        return one_line(patch if " " in patch else posixpath.basename(patch))[:_COLUMN_WIDTH]
    return name(trail, subject) if subject.image else _id(trail, subject)


def _id(trail: Trail, subject: Subject) -> str:
    """Only on the new commit is it the options that tell subjects apart."""
    is_mixture = subject.settings and subject.commit == trail.start.new
    return subject.short if is_mixture else commit_name(trail, subject.commit)


def what_differs(start: Start) -> str:
    if start.kernels:
        return count(len(start.kernels), "ready-built kernel")
    if start.queues and start.unpatched.old == start.unpatched.new and not start.differences.options:
        return count(start.commits, "patch")
    return _commits_and_options(start.commits, len(start.differences.options))


def _commits_and_options(commits: int, options: int) -> str:
    if commits and options:
        return f"{count(commits, 'commit')} and {count(options, 'option')}"
    return count(options, "option") if options else count(commits, "commit")


def changes(subject: Subject) -> str:
    """Says what was done to the commit, in words that follow its name."""
    undone = f" with {count(len(subject.undone), 'hunk')} undone" * bool(subject.hunks)
    reverts = f" with {len(subject.reverts):,} reverts" if subject.reverts[1:] else " with the revert"
    return reverts * bool(subject.reverts) + undone + " under another layout" * bool(subject.layout)


def revision_range(trail: Trail) -> str:
    start = trail.start
    if start.old == start.new and not (start.packages or start.kernels):
        return one_line(start.new_name[:12] if start.new_name == start.new else start.new_name)
    return "..".join(name(trail, end) for end in start.ready_built or start.given)


def cite(trail: Trail, commit: str) -> str:
    """Cites a commit in the kernel's style, as a Fixes: tag does."""
    known = trail.commits.get(commit)
    name, subject = commit_name(trail, commit), one_line(known.subject) if known else ""
    return f'"{name}"' if subject and name.endswith(f" {subject}") else f'{name} ("{subject}")'


def work_left(trail: Trail) -> str:
    start, summary = trail.start, trail.summary
    time_left = duration(summary.seconds_left) if summary.seconds_left else ""
    if start.is_comparison:
        done = f"{count(len(trail.samples), 'run')} of {count(len(start.subjects), 'subject')} so far"
        return f"{done}, about {time_left} left" if time_left else done
    if start.benchmarks:
        going = sum(own.summary.outcome == "unfinished" for own in trail.benchmarks.values())
        steps = f", about {count(summary.builds_left, 'step')}" * bool(summary.builds_left)
        return f"{going:,} of {count(len(start.benchmarks), 'benchmark')} left{steps}, {time_left}".rstrip(
            ", "
        )
    if summary.phase == TRY:
        return "the ends show no change so far; looking at other metrics and guests"
    if summary.improved is None:
        return f"{what_differs(start)} left; measuring the ends"
    if summary.phase == "cross":
        return f"{what_differs(start)} left; measuring the new commit with the old options"
    if summary.phase == "default" or (
        start.differences.options and not (summary.commits_left or summary.options_left)
    ):
        return "checking the options that were found"
    left = _commits_and_options(summary.commits_left, len(summary.options_left))
    left = count(summary.commits_left, "kernel") if start.kernels else left
    steps_left = f"{left} left, about {count(summary.builds_left, 'step')}"
    return f"{steps_left}, {time_left}" if time_left else steps_left


OPTION_KINDS = {"kconfig": "config option", "cmdline": "boot option", "sysctl": "sysctl"}
_NAMED_AT_MOST = 12


def option_line(setting: Setting) -> str:
    """As a person writes it into a .config, a command line or a sysctl.conf."""
    if setting.kind == "kconfig":
        return kconfig_file.line(setting.name.removeprefix("CONFIG_"), setting.text)
    if setting.kind == "sysctl":
        return "".join(sysctl_files.lines({setting.name: setting.text})).strip()
    return setting.text


def at_new_end(option: Option) -> str:
    """Gives words that follow "with", such as "pti=on"."""
    return _with_value(option, option.new, option.settings)


def at_old_end(option: Option) -> str:
    return _with_value(option, option.old, option.undo)


def _with_value(option: Option, value: str | None, settings: tuple[Setting, ...]) -> str:
    if value is None:
        return f"{option.name} left out"
    return settings[0].text if option.kind == "cmdline" else f"{option.name}={value}"


def set_alike(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED_AT_MOST:,} more" if len(names) > _NAMED_AT_MOST else ""
    return (
        f"The two configs also differ in {', '.join(names[:_NAMED_AT_MOST])}{more}. That is not searched, "
        "because the build's settings or the guest's needs give every kernel the same value."
    )


def of_mixture(trail: Trail, subject: Subject) -> str:
    """Says how it differs from the old end's options."""
    options = trail.start.differences.options
    switched = trail.start.differences.switched_in(subject.settings)
    if not switched or subject.settings != trail.start.differences.settings_for(switched):
        # It is a culprit with its parent's default.
        return "with " + ", ".join(f"{one.name}={one.text or 'n'}" for one in subject.settings)
    if len(switched) == len(options):
        return "the new options"
    if len(switched) <= min(2, len(options) / 2):
        return "the old options with " + " and ".join(map(at_new_end, switched))
    if len(options) - len(switched) <= 2:
        kept = set(switched)
        return "the new options with " + " and ".join(at_old_end(one) for one in options if one not in kept)
    return f"{len(switched):,} of the {len(options):,} options switched"
