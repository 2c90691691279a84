"""Writes the report as one HTML page. All that it shows is inside it, so it needs no network."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from bisectperf.journal import Trail
from bisectperf.report import labels, sanitize
from bisectperf.report.blocks import ReportSection, Verbatim
from bisectperf.report.content import answer, outline
from bisectperf.report.formats import flame_graph
from bisectperf.report.plots import axes_and_export, drawing
from bisectperf.report.plots.axes_and_export import Plot
from bisectperf.report.redaction import Redactor


def render(trail: Trail, redactor: Redactor) -> str:
    with axes_and_export.style():
        return page(trail, redactor, list(drawing.draw(trail)))


def page(trail: Trail, redactor: Redactor, drawn: Sequence[Plot]) -> str:
    sections = outline.sections(trail, redactor)
    place = next(index for index, section in enumerate(sections) if section.key in ("trail", "setup"))
    sections.insert(place, ReportSection("curves", "Inside a run", ()))
    sections[place:place] = _diffs(trail)
    graphs = flame_graph.data(trail, redactor)
    scripts = flame_graph.scripts() if graphs else []
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else sanitize.one_line(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        headline=answer.headline(trail),
        badge=_badge(trail),
        sections=sections,
        plots=[(plot, Markup(plot.svg())) for plot in drawn],
        kind=lambda block: type(block).__name__,
        graphs={key: htmlsafe_json_dumps(graph, separators=(",", ":")) for key, graph in graphs.items()},
        scripts=[Markup(script) for script in scripts],
        script_sources=Markup(" ".join(map(flame_graph.as_allowed_source, scripts)) or "'none'"),
    )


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
    if summary.outcome == "found" and not trail.start.assumed:
        return "improvement" if summary.improved else "regression"
    return "comparison" if summary.outcome == "compared" else summary.outcome.replace("-", " ")
