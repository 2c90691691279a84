"""What reports and messages say about the other metrics and guests in which a change was looked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bisectperf.journal import Trail
from bisectperf.model import TriedGuest
from bisectperf.report import labels, number_format
from bisectperf.report.blocks import Block, FieldList, Paragraph

_NAMED_AT_MOST = 3


def trying(trail: Trail, guest: TriedGuest, suspects: Sequence[str]) -> str:
    flat = f"The ends show no change in {trail.start.metric}"
    if guest.settings:
        return f"{flat} in this guest. Trying them with {guest.name}."
    return f"{flat}, but seem to differ in {labels.short_listing(suspects)}. Checking that with fresh runs."


def announcement(trail: Trail, guest: TriedGuest) -> str:
    if guest.settings:
        return f"The bisection goes on with {guest.name}."
    return f"The bisection goes on with {guest.shows} as its metric, and keeps its samples."


def result(trail: Trail, guest: TriedGuest) -> str:
    if guest.cause or not guest.change:
        cause = guest.cause.partition("\n")[0] or "no result"
        return f"not measured, since {cause}" if guest.is_put_off else cause
    others = _others(trail, guest)
    first = trail.start.first_metric or trail.start.metric
    figure = f"{first} {number_format.change_with_interval(guest.change)}"
    return f"{figure}; {others}" if others else figure


def _others(trail: Trail, guest: TriedGuest) -> str:
    """The metrics that have moved, besides the one that decided at the time."""
    first = trail.start.first_metric or trail.start.metric
    names = sorted((name for name in guest.moved if name != first), key=lambda name: name != guest.shows)
    named = [f"{name} {number_format.change(guest.moved[name].value)}" for name in names[:_NAMED_AT_MOST]]
    more = len(names) - len(named)
    return labels.listing([*named, *[number_format.count(more, "more metric")] * bool(more)])


def guests(trail: Trail) -> list[TriedGuest]:
    return [one for one in trail.tried.values() if one.settings]


def blocks(trail: Trail) -> Iterator[Block]:
    start, is_equal = trail.start, trail.summary.outcome == "no-difference"
    if keys := start.chosen_guest:
        yield Paragraph(
            f"All figures are from a guest with {keys}."
            if is_equal
            else f"The change shows in a guest with {keys}, so all figures are from such a guest. In the "
            "first one, the ends showed none."
        )
    if start.first_metric:
        yield Paragraph(
            f"The ends showed no change in {start.first_metric}. Fresh runs confirmed that they differ in "
            f"{start.metric}, so that metric decides."
        )
    if start.shown_with or trail.summary.improved is not None:
        return
    if others := _others(trail, trail.tried.get("", TriedGuest())):
        yield Paragraph(f"The ends do differ in other metrics, as fresh runs have confirmed: {others}.")
    if tried := guests(trail):
        yield Paragraph("The ends were also tried in these guests:")
        yield FieldList(tuple((one.name, result(trail, one)) for one in tried))


def advice(trail: Trail) -> Iterator[Block]:
    if trail.summary.outcome != "no-difference":
        return
    if moved := [name for one in trail.tried.values() for name in one.moved if name != trail.start.metric]:
        yield Paragraph(f"`bisectperf resume --metric {moved[0]}` bisects that, and keeps the samples.")
    elif trail.invocations[-1].settings["guest"]["kind"] in ("qemu", "xen"):
        yield Paragraph(
            "Only a real machine has real disks and NICs with their drivers, idle states and frequency "
            "scaling, an IOMMU, and the true cost of caches and NUMA across many cores. If the change may "
            "depend on one of those, bisect on such a machine with `guest.kind: ssh`."
        )
