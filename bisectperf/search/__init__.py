"""What to measure next, and what the measurements mean. No I/O. docs/search.md explains the method.

A name such as `lumpy` in a comment is the scenario of benchmarks/simulation that needs the rule.
"""

from bisectperf.search.planners.bisect import Search
from bisectperf.search.planners.commit_or_option import CommitOrOption
from bisectperf.search.planners.ready_built import KernelSearch
from bisectperf.search.planners.step import StepPlanner

__all__ = ["CommitOrOption", "KernelSearch", "Search", "StepPlanner"]
