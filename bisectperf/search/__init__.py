"""What to measure next, and what the measurements mean. No I/O. docs/search.md explains the method."""

from bisectperf.search.judge import Judge
from bisectperf.search.planner import Search

__all__ = ["Judge", "Search"]
