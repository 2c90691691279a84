"""Makes commits of our own on top of the user's, without writing to their repository.

They are drafted in a temporary repository. The state folder keeps them as packs, which `Repository` reads.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from bisectperf.model import Origin
from bisectperf.system import files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import OWN_COMMITTER, Repository

_TIME = 1700000000  # fixed, so that the same steps give the same ids


@dataclass(frozen=True)
class Step:
    """A commit to make. It has the whole `tree` if that is given, and else its parent's, with `changes`."""

    origin: Origin
    message: str
    author: str = ""  # Name <address>
    date: str = ""  # in ISO format
    tree: str = ""
    changes: Sequence[tuple[str, str, str]] = ()  # mode, id and path; a mode of zeros removes the file


class OwnCommits:
    def __init__(self, repository: Repository, kept: Path, stack: contextlib.ExitStack) -> None:
        """The repository sees from now on what the folder `kept` has. The draft is removed with the stack."""
        self.repository, self._kept, self._stack = repository, kept, stack
        repository.git.lay_over(kept)

    @cached_property
    def git(self) -> PrivateGit:
        """The draft, a bare repository that sees all of the user's objects. Make blobs and trees there."""
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bisectperf-")))
        git, repository = PrivateGit(folder, bare=True), self.repository
        git.output("init", "--quiet", "--bare", "--template=", f"--object-format={repository.object_format}")
        git.output("config", "fastimport.unpackLimit", "0")  # unpacking would touch the user's equal objects
        repository.lend_objects(folder)
        return git

    @cached_property
    def new_files(self) -> Path:
        """What is put into this folder is kept with the commits."""
        return self.git.folder / "new"

    def add_line(self, base: str, steps: Sequence[Step]) -> list[str]:
        """Makes one commit for each step, each on top of the one before, and returns their ids."""
        self.repository.fetch_trees("--no-walk", base)
        self.git.output("fast-import", "--quiet", "--force", stdin=_stream(base, steps))
        commits = self.git.output("rev-list", "--reverse", "refs/heads/line", f"^{base}", "--").split()
        # What only some other branch of the user's has may be pruned there, so it goes into the pack too.
        theirs = dict.fromkeys([base, *(step.origin.commit for step in steps if step.origin.commit)])
        selection = ["refs/heads/line", f"^{base}", *(f"^{commit}^{{tree}}" for commit in theirs), ""]
        packs = self.new_files / "pack"
        packs.mkdir(parents=True, exist_ok=True)
        pack = ("pack-objects", "--quiet", "--revs", "--missing=allow-any", str(packs / "pack"))
        self.git.output(*pack, stdin=["\n".join(selection).encode()])
        self.repository.git.lay_over(self.new_files)
        return commits

    def keep(self) -> None:
        """Call this once the state folder exists, and before its journal names one of the commits."""
        new = filter(Path.is_file, self.new_files.rglob("*")) if "new_files" in vars(self) else ()
        for path in sorted(new, key=lambda path: path.suffix == ".idx"):  # with that, git reads the pack
            if not (final := self._kept / path.relative_to(self.new_files)).exists():
                final.parent.mkdir(parents=True, exist_ok=True)
                files.move_into_place(Path(shutil.copyfile(path, self._kept / "draft")), final)
        self.repository.git.lay_over(self._kept)


def _stream(base: str, steps: Sequence[Step]) -> Iterator[bytes]:
    yield f"reset refs/heads/line\nfrom {base}\n".encode()
    for step in steps:
        name, _, address = (re.sub(r"[<>\0\s]+", " ", part).strip() for part in step.author.partition("<"))
        when = datetime.fromisoformat(step.date) if step.date else None
        date = f"{max(0, int(when.timestamp()))} {when:%z}" if when and when.tzinfo else f"{_TIME} +0000"
        text = f"{step.message.replace(chr(0), '').strip()}\n\n{json.dumps(vars(step.origin))}\n"
        message = text.encode(errors="replace")
        yield f"commit refs/heads/line\nauthor {name} <{address}> {date}\n".encode(errors="replace")
        yield b"committer %s %d +0000\ndata %d\n%s" % (OWN_COMMITTER.encode(), _TIME, len(message), message)
        if step.tree:
            yield f'M 040000 {step.tree} ""\n'.encode()
        # A file may take the place of a folder, so what goes comes first.
        for mode, id, path in sorted(step.changes):
            quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
            yield (f'M {mode} {id} "{quoted}"\n' if int(mode) else f'D "{quoted}"\n').encode()
