"""The planners of `run`, `step` and `compare`."""
