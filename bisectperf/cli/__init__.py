"""The command line. Only this package prints, exits and handles signals."""

from bisectperf.cli.app import main

__all__ = ["main"]
