import os
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")  # before any test changes it


def kept_folder():
    """Where the tests keep Debian's kernel source and what they have built of it."""
    folder = _CACHE / "bisectperf-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
