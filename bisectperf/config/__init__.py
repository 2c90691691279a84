"""From YAML and flags to validated settings."""

from bisectperf.config.loading import DEFAULT_FILE, load, restore
from bisectperf.config.settings import Settings

__all__ = ["DEFAULT_FILE", "Settings", "load", "restore"]
