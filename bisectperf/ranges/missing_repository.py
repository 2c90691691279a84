"""Notices that the repository which a journal names is no longer there."""

from __future__ import annotations

from bisectperf.errors import UsageError
from bisectperf.system.git.repository import Repository


def check_not_moved(repository: Repository, command: str) -> None:
    """`command` is the one with which the user can name the new place."""
    if not repository.path.is_dir():
        raise UsageError(
            f"the repository {repository.path} is not there",
            f"If it has moved, name its new place: {command}",
        )
