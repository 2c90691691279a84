"""Asks git who the user is."""

from __future__ import annotations

from pathlib import Path

from bisectperf.system.git.command import Git


def of_user(folder: Path) -> str:
    """Gives "Name <address>" as a commit there would have it, or nothing where git could only guess."""
    result = Git(folder).run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
    return result.text.rpartition(">")[0] + ">" if result.ok else ""
