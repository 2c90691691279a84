"""Writes a line of commits on top of Debian's kernel source, and bisects it with the demo's config."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from bisectperf.journal import State, Trail

JOB = "[job]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nsize=1g\nruntime=10\ntime_based=1\n"
CONFIG = """\
tree: linux.git
build: {fragments: [tiny]}
guest: {accelerator: tcg, memory: 256M, scratch: {size: 256M}}
benchmark: {job: job.fio}
"""
SLOWDOWN = "\t{ volatile int n; for (n = 0; n < 20000; n++); }\n"


def git(folder: Path, *words: str, text: str | None = None) -> str:
    argv = ["git", "-C", str(folder), *words]
    return subprocess.run(argv, input=text, stdout=subprocess.PIPE, encoding="latin-1", check=True).stdout


def with_statement(source: str, function: str, statement: str) -> str:
    """The statement comes first in the function."""
    changed, count = re.subn(
        rf"(?m)^(?:\w[^\n;(]*)?\b{function}\([^;{{]*\)\n\{{\n", lambda head: head[0] + statement, source
    )
    assert count, f"there is no function {function}"
    return changed


def write_commits(tree: Path, changes: Iterable[tuple[str, str]]) -> list[str]:
    """Each change is a file and its new text. The last commit gets the tag `new`. Returns the ids."""
    stream = []
    for number, (path, text) in enumerate(changes, 1):
        stream += ["commit refs/tags/new"]
        stream += [f"committer bisectperf <bisectperf@localhost> {1700000000 + number} +0000"]
        stream += [f"data <<END\nChange {path}\nEND"]
        if number == 1:
            stream += ["from refs/tags/source"]
        stream += [f"M 100644 inline {path}\ndata {len(text)}\n{text}"]
    git(tree, "fast-import", "--quiet", "--force", text="\n".join(stream))
    return git(tree, "rev-list", "--reverse", "source..new").split()


def write_config(folder: Path) -> Path:
    (folder / "job.fio").write_text(JOB)
    (folder / "bisectperf.yaml").write_text(CONFIG)
    return folder / "bisectperf.yaml"


def bisectperf(folder: Path, state: str, *words: str) -> Trail:
    argv = [sys.executable, "-m", "bisectperf", *words, "--state", state]
    subprocess.run(argv, cwd=folder, stdout=sys.stderr, check=True)
    return State(folder / state).read()


def bisect(folder: Path, state: str) -> Trail:
    return bisectperf(folder, state, "run", "--good", "source", "--bad", "new", "--restart", "--no-explain")
