"""Tells which tool wrote some saved or mailed output, and has that tool's reader parse it."""

from __future__ import annotations

from bisectperf.bench import BENCHMARKS
from bisectperf.bench.base import BadOutput, SavedOutputReader
from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.base import Tool
from bisectperf.bench.tools.reports import REPORTS, Report
from bisectperf.system import error_lines, text_files


def parse(text: str, file_name: str = "") -> tuple[str, dict[str, float]]:
    """Returns the tool and the metrics."""
    text = text_files.unquoted(text)
    known = readers()
    tools = [tool for tool, reader in known.items() if reader.sign.search(text)]
    if len(tools) > 1:
        raise BadOutput(f"this is output of both {tools[0]} and {tools[1]}; give one at a time")
    if not tools:
        *others, last = known
        ending = f"; it says: {error_lines.cause_of(text, 1)}" if text.strip() else ": it is empty"
        raise BadOutput(f"this is no report of {', '.join(others)} or {last}{ending}")
    return tools[0], known[tools[0]].parse(text, file_name)


def readers() -> dict[str, SavedOutputReader]:
    kinds = {tool: kind.saved_output for tool, kind in BENCHMARKS.items() if kind.saved_output}
    tools = {tool.name: _reader_of(tool) for tool in TOOLS}
    return kinds | tools | {report.name: _reader_of_report(report) for report in REPORTS}


def _reader_of_report(report: Report) -> SavedOutputReader:
    return SavedOutputReader(
        report.sign, lambda text, _: {metric.name: value for metric, value in report.read(text).items()}
    )


def _reader_of(tool: Tool) -> SavedOutputReader:
    return SavedOutputReader(tool.sign, lambda text, _: tool.parse(text))
