"""Collects call stacks during a run: where the CPUs are busy, and where the benchmark's tasks sleep."""
