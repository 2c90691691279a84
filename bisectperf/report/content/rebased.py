"""What a report says of a culprit that a rebased branch has added, dropped or changed."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Origin
from bisectperf.report import labels
from bisectperf.report.blocks import Block, Paragraph, Verbatim

_DIFF_LINES = 24  # the page has the whole diff


def change_of(trail: Trail, commit: str) -> str:
    return (labels.origin(trail, commit) or Origin()).change


def cause(trail: Trail, commit: str) -> str:
    """Gives the words that follow a change of the metric."""
    words = {"added": "with", "dropped": "without", "changed": "with the new version of"}
    return f"{words[change_of(trail, commit)]} {labels.cite(trail, commit)}"


def blocks(trail: Trail, commit: str) -> Iterator[Block]:
    origin = labels.origin(trail, commit) or Origin()
    old, new = (labels.name(trail, end) for end in trail.start.given)
    if origin.change == "dropped":
        yield Paragraph(
            f"It was dropped: {old} has it, and {new} does not. The figures are for taking it out, and the "
            "revert puts it back."
        )
    elif origin.change == "changed":
        yield Paragraph(
            f"It has changed since {old}, which has it as {labels.cite(trail, origin.earlier)}. The figures "
            "are for the new version against that one, and the revert goes back to it."
        )
        if info := trail.culprit_info.get(commit):
            lines = [
                one for one in info.diff.expandtabs().splitlines() if not one.startswith(("diff ", "index "))
            ]
            shown = labels.at_most(lines, _DIFF_LINES, "(and more)")
            yield Verbatim(shown, "From the earlier version to the new one:")
    if origin.commit:
        yield Paragraph(
            f"It was measured on {old} with the differences to {new} made one at a time, so its parent here "
            "is the step before it."
        )
