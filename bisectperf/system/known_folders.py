"""Finds the folders of the shipped data and of the cache."""

from __future__ import annotations

from pathlib import Path


def shipped(name: str) -> Path:
    """`configs`, `kconfigs` and `suites` are inside the installed package, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache_folder(name: str) -> Path:
    import platformdirs

    folder = platformdirs.user_cache_path("bisectperf").absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
