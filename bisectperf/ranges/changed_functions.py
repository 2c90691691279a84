"""Finds the C functions whose source differs between two commits."""

from __future__ import annotations

import re

from bisectperf.system.git.repository import Repository

_FILES_AT_MOST = 100  # beyond that, nearly every function of a profile would be marked
# A head that starts at the left margin, and a body that ends with a brace there.
_FUNCTION = re.compile(
    r"^(?P<head>[A-Za-z_][^;{}=#]{0,1000}?\))\s*\{(?P<body>[^\n]*\}[ \t]*$|.*?^\})", re.MULTILINE | re.DOTALL
)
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
        if syscall := _SYSCALL.search(match["head"]):
            names = [prefix + syscall[1] for prefix in _SYSCALL_PREFIXES]
        else:
            names = re.findall(r"(\w+)\s*\(", _ANNOTATION.sub("", match["head"]))[:1]
        found |= {(name, " ".join(match["body"].split())) for name in names}
    return found
