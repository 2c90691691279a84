"""What a report says of a search among ready-built kernels: which two it found, and how they differ."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import KernelStep
from bisectperf.options import kconfig_file
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, Verbatim
from bisectperf.report.content import change_estimate, profile, system_differences
from bisectperf.report.number_format import change_with_interval, count, percent

_STABLE_TREE = "https://git.kernel.org/pub/scm/linux/kernel/git/stable/linux.git"
_OTHER_ARCHITECTURE = re.compile(r"\[(?![^\]]*(x86|amd64))(arm|i386|mips|powerpc|ppc|riscv|s390|loong|sparc)")
_NAMES_AT_MOST = 10  # of each kind that the changelog is searched for


def stage_of(trail: Trail) -> Trail | None:
    """The trail that has found two ready-built kernels: this one, or the one from which it has gone on."""
    stage = trail.first_stage or trail
    steps = stage.summary.kernels
    return stage if steps and {*trail.start.packages.values()} <= {steps[0].before, steps[0].after} else None


def names(trail: Trail, step: KernelStep) -> tuple[str, str]:
    return labels.name(trail, step.subjects[0]), labels.name(trail, step.subjects[1])


def last_good_and_first_bad(trail: Trail, step: KernelStep) -> dict[str, str]:
    """On the way from the end that the user has called good to the other one."""
    both = names(trail, step)[:: -1 if trail.start.swapped else 1]
    return dict(zip(("last_good", "first_bad"), both, strict=True))


def headline(trail: Trail) -> str:
    step, *others = trail.summary.kernels
    change, pair = step.change or trail.summary.change, subject_runs.main_subjects(trail)
    moves = change_estimate.in_words(trail, pair, change) if change else "changes"
    more = f", and moves in {count(len(others), 'other step')}" if others else ""
    return f"{labels.metric(trail)} {moves} between {labels.listing(names(trail, step))}{more}"


def in_a_sentence(trail: Trail) -> str:
    return f"Among {count(len(trail.start.kernels), 'ready-built kernel')}, {headline(trail)}."


def first_stage(trail: Trail) -> Iterator[Block]:
    if (stage := stage_of(trail)) and stage is not trail:
        yield Paragraph(f"{in_a_sentence(stage)} The search has gone on in the source of those two.")


def found(trail: Trail) -> Iterator[Block]:
    summary, terms = trail.summary, trail.terms
    for index, step in enumerate(summary.kernels):
        before, after = names(trail, step)
        if index:
            yield AnswerLine(f"Part of the change lies between {before} and {after}")
        elif step.skipped or len(trail.start.kernels) == 2:
            yield AnswerLine(f"The change lies between {before} ({terms.old}) and {after} ({terms.new})")
        else:
            yield AnswerLine(
                f"The first {terms.new} kernel is {after}", f"The last {terms.old} one is {before}."
            )
        yield FieldList(tuple(_fields(trail, step)))


def remaining(trail: Trail) -> Iterator[Block]:
    if trail.start.kernels and trail.summary.improved is not None and trail.summary.range_left:
        left = [trail.start.kernels[path] for path in trail.summary.range_left]
        yield Paragraph(f"The change lies between {labels.listing(left)}.")


def _fields(trail: Trail, step: KernelStep) -> Iterator[tuple[str, str]]:
    if step.change:
        yield trail.start.metric, change_with_interval(step.change)
        yield "probability", number_format.probability(step.probability)
    else:
        yield "evidence", "marks alone; the two were not measured against each other"
    if not change_estimate.one_culprit_explains_all(trail):
        yield "share", f"{percent(step.share, 0)} of the whole change"
    if skipped := [trail.start.kernels[path] for path in step.skipped]:
        yield "skipped", f"{labels.listing(skipped)}, which may have the change already"


def advice(trail: Trail) -> Iterator[Block]:
    if trail.summary.kernels:
        if len(trail.start.kernels) == 2:
            yield Paragraph("`--between FOLDER` bisects the packages between these two, with no build.")
        yield Verbatim(
            (f"git clone {_STABLE_TREE}", "bisectperf resume --tree linux"),
            "With a tree that has their tags, the search goes on to the commit or the option:",
        )


def changelog(trail: Trail) -> list[str]:
    """The items that mention what the profile or the config difference points at come first."""
    step = next(iter(trail.summary.kernels), None)
    if not (step and (info := trail.culprit_info.get(step.name)) and info.changelog):
        return []
    clues, words = _clues(trail, step), {item: _words(item) for item in info.changelog}
    counts = Counter(word for own in words.values() for word in own)

    def rank(item: str) -> list[float]:
        """A whole name counts most, and a word of a name the more the rarer it is."""
        scores = (sum((1 + 9 * ("_" in word)) / counts[word] for word in words[item] & own) for own in clues)
        return [bool(_OTHER_ARCHITECTURE.match(item)), *(-score for score in scores)]

    return sorted(info.changelog, key=rank)


def _clues(trail: Trail, step: KernelStep) -> list[set[str]]:
    """The words of what has moved in the profile, and then those of the options that differ."""
    moved, options = list[str](), list[str]()
    if own := trail.profiles.get(step.subjects):
        moved += [share.name for share in profile.largest(own)[:_NAMES_AT_MOST]]
        moved += [counter.name.partition(".")[2] for counter in own.counters[:_NAMES_AT_MOST]]
    pair = subject_runs.main_subjects(trail)
    for one in system_differences.find(trail, pair, [system_differences.CONFIG]).differences:
        options += kconfig_file.parse("\n".join(one.lines[: len(one.lines) - one.unused][:_NAMES_AT_MOST]))
    return [_words(" ".join(names)) for names in (moved, options)]


def _words(text: str) -> set[str]:
    whole = [name.removeprefix("config_").strip("_") for name in re.findall(r"\w+", text.lower())]
    return {word for name in whole for word in (name, *name.split("_")) if len(word) > 2}


def changelog_blocks(trail: Trail, most: int) -> Iterator[Block]:
    if items := changelog(trail):
        before, after = names(trail, trail.summary.kernels[0])
        order = " Those with words from the profile or the config difference come first." * bool(items[most:])
        caption = f"The changelog of {after} has {count(len(items), 'item')} more than that of {before}."
        yield Verbatim(labels.at_most(items, most), caption + order)
        if before.split(".")[:2] != after.split(".")[:2]:
            yield Paragraph("It may leave out most of what the new release of Linux itself has changed.")
