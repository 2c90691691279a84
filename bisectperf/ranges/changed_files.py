"""Lists the files that each commit of a range changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.system import files, hashing
from bisectperf.system.git.command import Git


def of_each_commit(git: Git, revisions: Sequence[str], folder: Path) -> Iterator[tuple[str, list[str]]]:
    """A merge counts with all that it brings in, since two good branches can interact badly.

    Listing what 30,000 commits change takes git a minute, so later calls find the list in the folder.
    """
    saved = folder / f"changed-{hashing.digest(*revisions)[:16]}"
    if not saved.exists():
        listed = git.output(
            *("-c", "log.showRoot=true", "log", "--no-show-signature", "--format=%x00%x01%H", "-z"),
            *("--name-only", "--no-renames", "--no-relative", "--diff-merges=first-parent", *revisions),
        )
        folder.mkdir(exist_ok=True)
        (draft := folder / "changed-draft").write_text(listed, errors="surrogateescape")
        files.move_into_place(draft, saved)
    for entry in saved.read_text(errors="surrogateescape").split("\0\1")[1:]:
        commit, *paths = entry.replace("\0\n", "\0").split("\0")
        yield commit, [path for path in paths if path]
