"""The data and the scripts of the HTML report's flame graphs."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from importlib import resources
from typing import Any

from bisectperf.journal import Trail
from bisectperf.profile_records import Profile
from bisectperf.profiles import waits
from bisectperf.profiles.folded import Stack, Stacks
from bisectperf.report import profile_stacks, sanitize
from bisectperf.report.content import profile as content
from bisectperf.report.redaction import Redactor

_SCRIPTS = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js", "flame_graph.js")
_KINDS = {profile_stacks.ON_CPU: "Time on a CPU", profile_stacks.OFF_CPU: "Time asleep"}
_NARROWEST = 5e-4  # of the whole; leaving out narrower frames keeps the page small

Rows = list[tuple[Stack, int, int]]  # each is what is left of a stack, and its old and new time


def scripts() -> list[str]:
    return [(resources.files(__package__) / name).read_text("utf-8") for name in _SCRIPTS]


def as_allowed_source(script: str) -> str:
    """How a Content-Security-Policy names a script, so that no other one can run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def data(trail: Trail, redactor: Redactor) -> dict[str, dict[str, Any]]:
    """What flame_graph.js draws, by the key of the section that it belongs to."""
    graphs = {key: _graph(trail, profile, redactor) for key, profile in content.by_key(trail).items()}
    return {key: graph for key, graph in graphs.items() if graph["trees"]}


def _graph(trail: Trail, profile: Profile, redactor: Redactor) -> dict[str, Any]:
    touched = set(profile.touched or ())

    def tree(name: str, rows: Rows, least: float) -> dict[str, Any]:
        called: dict[str, Rows] = defaultdict(list)
        for stack, old, new in rows:
            if stack:
                called[stack[0]].append((stack[1:], old, new))
        return {
            "name": sanitize.one_line(redactor.text(name)) + content.MARK * (name in touched),
            "times": _times(rows),
            "children": [tree(one, own, least) for one, own in called.items() if max(_times(own)) >= least],
        }

    trees = {}
    for kind, (old, new) in profile_stacks.of_both_sides(trail, profile).items():
        if rows := _rows(old, new, only_sleep=kind == profile_stacks.OFF_CPU):
            trees[_KINDS[kind]] = tree("all", rows, _NARROWEST * max(_times(rows)))
    top = next(iter(content.largest(profile)), None)
    return {
        "sides": content.names(trail, profile),
        "trees": trees,
        "kind": _KINDS[profile_stacks.OFF_CPU if top in profile.waits else profile_stacks.ON_CPU],
        "side": int(
            not top or top.new > top.old
        ),  # on the other one, the largest change may be too narrow to see
    }


def _rows(old: Stacks, new: Stacks, only_sleep: bool) -> Rows:
    return [(stack, old[stack], new[stack]) for stack in old + new if not only_sleep or waits.waiter(stack)]


def _times(rows: Rows) -> tuple[int, int]:
    return sum(old for _, old, _ in rows), sum(new for _, _, new in rows)
