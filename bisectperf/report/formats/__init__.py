"""The formats of `bisectperf report`, each in its own module."""
