"""What to measure next, and what the measurements mean. No I/O. docs/search.md explains the method."""

from bisectperf.search.planners.bisect import Search
from bisectperf.search.planners.commit_or_option import CommitOrOption
from bisectperf.search.planners.step import StepPlanner

__all__ = ["CommitOrOption", "Search", "StepPlanner"]
