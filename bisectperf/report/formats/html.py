"""Writes the report as one HTML page. All that it shows is inside it, so it needs no network."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from bisectperf.journal import Trail
from bisectperf.profile_records import Profile
from bisectperf.profiles import changes
from bisectperf.profiles.folded import Stack, Stacks
from bisectperf.report import blocks, labels, stored_files
from bisectperf.report.blocks import ReportSection, Verbatim
from bisectperf.report.content import outline, results
from bisectperf.report.content import profile as content
from bisectperf.report.plots import axes_and_export, drawing
from bisectperf.report.plots.axes_and_export import Plot
from bisectperf.report.redaction import Redactor

_SCRIPTS = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js", "flame_graph.js")
_KINDS = {stored_files.ON_CPU: "Time on a CPU", stored_files.OFF_CPU: "Time asleep"}
_NARROWEST = 5e-4  # of the whole; leaving out narrower frames keeps the page small

Rows = list[tuple[Stack, int, int]]  # each is what is left of a stack, and its old and new time


def _as_allowed_source(script: str) -> str:
    """How a Content-Security-Policy names a script, so that no other one can run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _graph(trail: Trail, profile: Profile, redactor: Redactor) -> dict[str, Any]:
    """What flame_graph.js draws."""
    touched = set(profile.touched or ())

    def tree(name: str, rows: Rows, least: float) -> dict[str, Any]:
        called: dict[str, Rows] = defaultdict(list)
        for stack, old, new in rows:
            if stack:
                called[stack[0]].append((stack[1:], old, new))
        return {
            "name": blocks.one_line(redactor.text(name)) + content.MARK * (name in touched),
            "times": _times(rows),
            "children": [tree(one, own, least) for one, own in called.items() if max(_times(own)) >= least],
        }

    trees = {}
    for kind, (old, new) in stored_files.stacks_of_both_sides(trail, profile).items():
        if rows := _rows(old, new, only_sleep=kind == stored_files.OFF_CPU):
            trees[_KINDS[kind]] = tree("all", rows, _NARROWEST * max(_times(rows)))
    top = next(iter(content.largest(profile)), None)
    return {
        "sides": content.names(trail, profile),
        "trees": trees,
        "kind": _KINDS[stored_files.OFF_CPU if top in profile.waits else stored_files.ON_CPU],
        # On the other side, the largest change may be too narrow to see.
        "side": int(not top or top.new > top.old),
    }


def _rows(old: Stacks, new: Stacks, only_sleep: bool) -> Rows:
    return [
        (stack, old[stack], new[stack]) for stack in old + new if not only_sleep or changes.waiter_in(stack)
    ]


def _times(rows: Rows) -> tuple[int, int]:
    return sum(old for _, old, _ in rows), sum(new for _, _, new in rows)


def render(trail: Trail, redactor: Redactor) -> str:
    with axes_and_export.style():
        return page(trail, redactor, list(drawing.draw(trail)))


def page(trail: Trail, redactor: Redactor, drawn: Sequence[Plot]) -> str:
    sections = outline.sections(trail, redactor)
    place = next(index for index, section in enumerate(sections) if section.key in ("trail", "setup"))
    sections.insert(place, ReportSection("curves", "Inside a run", ()))
    sections[place:place] = _diffs(trail)
    sections.insert(0, ReportSection("suite", "", ()))  # for its plot
    graphs = {key: _graph(own, profile, redactor) for key, (own, profile) in outline.profiles(trail).items()}
    graphs = {key: graph for key, graph in graphs.items() if graph["trees"]}
    scripts = [(resources.files(__package__) / name).read_text("utf-8") for name in _SCRIPTS if graphs]
    return fill(
        "page.html",
        headline=outline.headline(trail),
        badge=_badge(trail),
        sections=sections,
        plots=[(plot, Markup(plot.svg())) for plot in drawn],
        graphs={key: htmlsafe_json_dumps(graph, separators=(",", ":")) for key, graph in graphs.items()},
        scripts=[Markup(script) for script in scripts],
        script_sources=Markup(" ".join(map(_as_allowed_source, scripts))),
    )


def fill(template: str, **values: Any) -> str:
    """Each value is escaped, unless it is `Markup`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else blocks.one_line(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(kind=lambda block: type(block).__name__, **values)


def _diffs(trail: Trail) -> list[ReportSection]:
    infos = (trail.culprit_info.get(culprit.commit) for culprit in trail.summary.culprits)
    diffs = [
        Verbatim(tuple(info.diff.expandtabs().splitlines()), labels.cite(trail, info.commit))
        for info in infos
        if info and info.diff
    ]
    return [ReportSection("diff", "The diff", tuple(diffs))]


def _badge(trail: Trail) -> str:
    summary = trail.summary
    if summary.outcome == "found" and not (first := results.leading(trail)).start.assumed:
        return "improvement" if first.summary.improved else "regression"
    return "comparison" if summary.outcome == "compared" else summary.outcome.replace("-", " ")
