"""The planners of `run`, `step`, `compare` and `test-patch`."""
