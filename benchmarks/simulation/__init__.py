"""Bisections with a known answer, run in process. See docs/search.md."""
