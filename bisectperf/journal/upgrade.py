"""Fills in the fields that records of earlier releases lack, from the stored settings and command."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from bisectperf.model import Invocation, Start, Summary


def complete_start(start: Start, invocation: Invocation) -> Start:
    """Called for each invocation, since a later one may state the direction that was assumed."""
    stated = invocation.settings.get("benchmark", {}).get("better") == start.better
    if start.assumed is not None:
        return replace(start, assumed=False) if stated else start
    variants, each = (
        invocation.settings.get("variants", {}),
        invocation.settings.get("compare", {}).get("each", ()),
    )
    stated |= start.is_comparison and any("better" in str(variants.get(name, name)) for name in each)
    words = [part for word in invocation.command for part in word.split("=", 1)]
    return replace(
        start,
        assumed=not (stated or start.unit),  # every metric of a tool has a unit, and no command's has
        swapped=any(flag in ("--bad", "--new") and name == start.old_name for flag, name in pairwise(words)),
    )


def complete_summary(summary: Summary, invocation: Invocation) -> Summary:
    if all(one.min_change is not None for one in summary.comparisons):
        return summary
    least = invocation.settings.get("search", {}).get("min_change")
    return replace(summary, comparisons=tuple(replace(one, min_change=least) for one in summary.comparisons))
