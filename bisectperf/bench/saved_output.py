"""Tells which tool wrote some saved or mailed output, and has that tool parse it."""

from __future__ import annotations

from bisectperf.bench.base import BadOutput, Benchmark
from bisectperf.bench.tools import TOOLS
from bisectperf.system import error_lines, text_files


def parse(text: str, file_name: str = "") -> tuple[str, dict[str, float]]:
    """Returns the tool and the metrics."""
    text = text_files.unquoted(text)
    tools = tools_in(text)
    if len(tools) > 1:
        raise BadOutput(f"this is output of both {tools[0].name} and {tools[1].name}; give one at a time")
    if not tools:
        *others, last = (tool.name for tool in TOOLS if tool.sign)
        ending = f"; it says: {error_lines.cause_of(text, 1)}" if text.strip() else ": it is empty"
        raise BadOutput(f"this is no report of {', '.join(others)} or {last}{ending}")
    return tools[0].name, tools[0].parse_file(text, file_name)


def tools_in(text: str) -> list[type[Benchmark]]:
    return [tool for tool in TOOLS if tool.sign and tool.sign.search(text)]
