"""Finds the files and the C functions that commits change."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisectperf.system import files, hashing
from bisectperf.system.git.command import Git
from bisectperf.system.git.repository import Repository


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


_FILES_AT_MOST = 100  # beyond that, nearly every function of a profile would be marked
# A head that starts at the left margin, and a body that ends with a brace there.
_FUNCTION = re.compile(
    r"^(?P<head>[A-Za-z_][^;{}=#]{0,1000}?\))\s*\{(?P<body>[^\n]*\}[ \t]*$|.*?^\})", re.MULTILINE | re.DOTALL
)
_HEAD = re.compile(r"^[A-Za-z_][^;{}=#\n(]*\([^;\n]*$", re.MULTILINE)  # its first line with a bracket
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_SYSCALL = re.compile(r"\bSYSCALL_DEFINE\d\(\s*(\w+)")
_SYSCALL_PREFIXES = ("__do_sys_", "__se_sys_", "__x64_sys_", "__arm64_sys_", "sys_", "SyS_", "SYSC_")
_ANNOTATION = re.compile(
    r"\b(__(acquires|releases|must_hold|printf|aligned|section|attribute__)|[A-Z][A-Z_0-9]+)"
    r"\s*\((?:[^()]|\([^()]*\))*\)"
)


def between(repository: Repository, old: str, new: str) -> tuple[str, ...] | None:
    """Their names as symbols. None if too many files differ."""
    listed = repository.git.output("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)
    paths = [path for path in listed.split("\0") if path.endswith((".c", ".h"))]
    if len(paths) > _FILES_AT_MOST:
        return None
    changed: set[str] = set()
    for commit in (old, new) if paths else ():
        repository.fetch_files(commit, paths)
    for path in paths:
        before, after = (
            functions_in(repository.git.run("cat-file", "blob", f"{commit}:{path}").text)
            for commit in (old, new)
        )
        changed |= {name for name, _ in before ^ after}
    return tuple(sorted(changed))


def functions_in(source: str) -> set[tuple[str, str]]:
    """Each function's name with its body. One name may have several, under different #ifs."""
    found = set()
    for match in _FUNCTION.finditer(_COMMENT.sub("", source)):
        found |= {(name, " ".join(match["body"].split())) for name in _names(match["head"])}
    return found


def names_in(source: str) -> set[str]:
    """The functions that it seems to define. This is much faster than `functions_in`, and less exact."""
    return {name for head in _HEAD.findall(source) for name in _names(head)}


def by_commit(repository: Repository, commits: Sequence[str], paths: Sequence[str]) -> dict[str, set[str]]:
    """By git's hunk headers. A partial clone gets none, since it would fetch every version of each file."""
    if repository.partial_clone or not (commits and paths):
        return {}
    heads = [
        word
        for driver in ("default", "cpp")
        for word in ("-c", f"diff.{driver}.xfuncname=^[A-Za-z_].*\\(.*$")
    ]
    listed = repository.git.output(
        *(*heads, "--literal-pathspecs", "log", "--no-walk", "--stdin", "--format=%x01%H", "--unified=0"),
        *("--no-show-signature", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames"),
        *("--no-relative", "--diff-merges=first-parent", "--patch"),
        stdin=["\n".join([*commits, "--", *paths, ""]).encode(errors="surrogateescape")],
    )
    found: dict[str, set[str]] = defaultdict(set)
    commit, around = "", ""
    for line in listed.split("\n"):
        if line.startswith("\1"):
            commit = line[1:]
        elif line.startswith("@@"):
            around = line.partition(" @@ ")[2]
        elif line.startswith(("+", "-")) and _HEAD.match(line[1:]):
            found[commit].update(_names(around := line[1:]))
        elif line.startswith(("+\t", "-\t", "+ ", "- ")) and not line[1:].lstrip().startswith(("*", "/*")):
            found[commit].update(_names(around))
    return found


def _names(head: str) -> list[str]:
    if syscall := _SYSCALL.search(head):
        return [prefix + syscall[1] for prefix in _SYSCALL_PREFIXES]
    return re.findall(r"(\w+)\s*\(", _ANNOTATION.sub("", head))[:1]
