"""Writes JUnit's XML for a CI system, with a test case for each benchmark and revision."""

from __future__ import annotations

import re
from collections import Counter
from xml.etree import ElementTree

from bisectperf.journal import Trail
from bisectperf.report import blocks, labels, number_format
from bisectperf.report.content import outline, results, suite
from bisectperf.report.content.results import Result
from bisectperf.report.redaction import Redactor

_COUNTED_AS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
_LONGEST_NAME, _LONGEST_TEXT = 250, 4000


def render(trail: Trail, redactor: Redactor) -> bytes:
    found, taken = results.of(trail), Counter[tuple[str, str]]()
    kinds = Counter(map(_kind, found))
    counts = {"tests": str(len(found))} | {name: str(kinds[kind]) for kind, name in _COUNTED_AS.items()}
    root = ElementTree.Element("testsuites", counts)
    cases = ElementTree.SubElement(root, "testsuite", {"name": "bisectperf", **counts})
    for result in found:
        group, name = _line(result.revision or labels.revision_range(trail)), _line(result.name)
        # CI systems show only one of the cases that have the same names.
        taken[group, name] += 1
        name += f" ({taken[group, name]})" * (taken[group, name] > 1)
        runs = result.trail.samples
        seconds = sum(run.seconds for run in runs if result.revision in ("", labels.name(trail, run.subject)))
        case = ElementTree.SubElement(cases, "testcase", classname=group, name=name, time=f"{seconds:.3f}")
        message, *details = _lines(result)
        text = _as_xml("\n".join([message, *details]))[:_LONGEST_TEXT]
        if kind := _kind(result):
            ElementTree.SubElement(case, kind, message=_line(message)).text = text
        else:
            ElementTree.SubElement(case, "system-out").text = text
    ElementTree.SubElement(cases, "system-out").text = _line(outline.headline(trail))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _kind(result: Result) -> str:
    if result.way == "worse":
        return "failure"
    if result.state == "failed":
        return "error"
    return "" if result.word in ("better", "flat", "same") else "skipped"


def _lines(result: Result) -> list[str]:
    trail = result.trail
    figure = number_format.change_with_interval(result.change) if result.change else ""
    found = (f"{trail.start.metric} {figure}, where {labels.direction(trail.start)}",) if figure else ()
    reasons = suite.reasons(result)
    return [
        "; ".join((suite.in_words(result), *(reasons[:1] if result.failure else found))),
        *reasons[bool(result.failure) :],
        *(f"culprit: {labels.cite(trail, one.commit)}" for one in trail.summary.culprits),
        trail.invocations[-1].facts.get("benchmark", ""),
    ]


def _line(text: str) -> str:
    return _as_xml(blocks.one_line(text))[:_LONGEST_NAME]


def _as_xml(text: str) -> str:
    """XML has no way to write control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "?", blocks.printable(text))
