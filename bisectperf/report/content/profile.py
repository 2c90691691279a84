"""What a report says about profiles. It states what they show, and draws no conclusion from that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bisectperf.journal import Trail
from bisectperf.model import ELAPSED
from bisectperf.profile_records import Profile, Share
from bisectperf.report import labels, number_format, subject_runs
from bisectperf.report.blocks import Block, Paragraph, ReportSection, Table, TableRow
from bisectperf.report.content import change_estimate
from bisectperf.report.number_format import count, percent

MARK = " *"

_ROWS, _BRIEF_ROWS = 15, 3
_NAMES_IN_HEADER = 26  # characters for both
_LOST_TO_MENTION = 0.01
_EVENTS = {"cycles": "the CPUs' cycle counters", "cpu-clock": "a timer"}


def names(trail: Trail, profile: Profile) -> list[str]:
    main = subject_runs.main_subjects(trail)
    if [runs.subject for runs in main] == [profile.old, profile.new]:
        return [runs.label for runs in main]
    return list(profile.names) or [labels.name(trail, subject) for subject in (profile.old, profile.new)]


def _columns(trail: Trail, profile: Profile) -> list[str]:
    """Long names, such as the paths of images, would leave no room for the figures."""
    both = names(trail, profile)
    return both if sum(map(len, both)) <= _NAMES_IN_HEADER else ["old", "new"]


def largest(profile: Profile) -> list[Share]:
    """The functions and the waits together."""
    return _by_size((*profile.functions, *profile.waits))


def section(trail: Trail, profile: Profile, key: str = "") -> ReportSection:
    old, new = names(trail, profile)
    if _columns(trail, profile) != [old, new]:
        old, new = f"{old} (old)", f"{new} (new)"
    where = f", in {trail.start.benchmark}" * bool(trail.start.benchmark)
    return ReportSection(key, f"Profile of {new} against {old}{where}", tuple(_blocks(trail, profile)))


def in_brief(trail: Trail) -> Iterator[Block]:
    """The top rows for the two kernels that the report is about, if they have been profiled."""
    main = subject_runs.main_subjects(trail)
    if not (profile := trail.profiles.get((main[0].subject, main[-1].subject))):
        return
    if shares := largest(profile)[:_BRIEF_ROWS]:
        rows = (_row(one, "asleep in " if one in profile.waits else "on a CPU in ") for one in shares)
        yield Table(("share of the time", *_columns(trail, profile), ""), "lrrl", tuple(rows))
    else:
        yield Paragraph(_nothing_stands_out(trail, profile))
    if shows_change(trail, profile) is False:
        yield Paragraph("The change does not show while the kernels are profiled.", caveat=True)


def _blocks(trail: Trail, profile: Profile) -> Iterator[Block]:
    sides, shares = _columns(trail, profile), largest(profile)
    for title, own in (("on a CPU in", profile.functions), ("asleep in", profile.waits)):
        if own:
            yield Table((title, *sides, ""), "crrl", tuple(map(_row, _by_size(own)[:_ROWS])))
    if not shares:
        yield Paragraph(_nothing_stands_out(trail, profile))
    elif profile.touched is not None and not any(share.touched for share in shares):
        yield Paragraph("None of these functions has another source in the two kernels.")
    if profile.counters:
        rows = (
            TableRow(
                (
                    one.name,
                    *map(number_format.number, (one.old, one.new)),
                    number_format.change(one.new / one.old - 1) if one.old else "from 0",
                    "same rate" if one.follows_time else "",
                )
            )
            for one in profile.counters[:_ROWS]
        )
        knows_work = trail.start.metric == ELAPSED or all(run.rate > 0 for run in profile.new_runs)
        title = "for the same work" if knows_work else "in one run"
        yield Table((title, *sides, "change", ""), "crrrl", tuple(rows))
    yield Paragraph(" ".join(_method(trail, profile)))
    yield from (Paragraph(caveat, caveat=True) for caveat in caveats(trail, profile))


def _by_size(shares: Sequence[Share]) -> list[Share]:
    return sorted(shares, key=lambda share: -abs(share.new - share.old))


def _row(share: Share, prefix: str = "") -> TableRow:
    remarks = [f"through {share.through}" if share.through else "", "changed" if share.touched else ""]
    cells = (prefix + share.name, percent(share.old), percent(share.new), ", ".join(filter(None, remarks)))
    return TableRow(cells, bold=share.touched)


def _nothing_stands_out(trail: Trail, profile: Profile) -> str:
    both = labels.listing(names(trail, profile))
    return f"The profiles of {both} show no change in where the time goes, beyond their noise."


def _method(trail: Trail, profile: Profile) -> Iterator[str]:
    event = _EVENTS.get(profile.new_runs[0].recording.event, "perf")
    yield f"Each side had {count(len(profile.new_runs), 'run')}, whose call stacks were sampled with {event}."
    yield "Only changes that stand out from the noise between those runs are listed."
    if any(share.touched for share in largest(profile)):
        yield 'A function is "changed" if its source differs between the two.'
    if profile.options:
        yield f"For this, the kernels were built with {labels.listing(profile.options)}."
        if shows_change(trail, profile):
            yield "The change shows in those builds too."
    if profile.change and not change_estimate.between(trail, profile.old, profile.new):
        figure = number_format.change_with_interval(profile.change)
        yield f"In these runs, {trail.start.metric} changed by {figure}."


def shows_change(trail: Trail, profile: Profile) -> bool | None:
    """Whether the profiled runs have the change that was measured without the profiler, if they can tell."""
    known, seen = change_estimate.between(trail, profile.old, profile.new), profile.change
    if not (known and seen) or known.low <= 0 <= known.high:
        return None
    low, high = sorted(bound / known.value for bound in (seen.low, seen.high))
    if high < 0.5:
        return False
    return True if low > 0 else None


def caveats(trail: Trail, profile: Profile) -> Iterator[str]:
    recordings = [run.recording for run in (*profile.old_runs, *profile.new_runs)]
    where = "with that config" if profile.options else "under the profiler"
    shows, known = shows_change(trail, profile), change_estimate.between(trail, profile.old, profile.new)
    if shows is False and profile.change:
        yield (
            f"The change does not show {where}, where {trail.start.metric} changes by "
            f"{number_format.change_with_interval(profile.change)}. So this profile may not show its cause."
        )
    elif shows is None and profile.options and known:
        yield f"These runs vary too much to tell whether the change shows {where}."
    if profile.lacking:
        yield f"A kernel lacks {labels.listing(profile.lacking)}, so its call stacks may be wrong."
    if (lost := max(one.lost for one in recordings)) >= _LOST_TO_MENTION:
        yield f"In one run, {percent(lost, 0)} of the samples came too fast to be kept."
    if any(one.user_only for one in recordings):
        yield "Time in the kernel and time asleep are missing, since only root may profile the kernel here."
