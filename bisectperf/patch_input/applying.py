"""Applies a series to a commit in a repository of our own, and gives what it changes as one diff."""

from __future__ import annotations

import re
from dataclasses import dataclass

from bisectperf.build.checkout import Checkout
from bisectperf.build.patches import ALREADY_THERE, Patch, PatchedTree, patched_tree
from bisectperf.build.workspace import Workspace
from bisectperf.errors import UsageError
from bisectperf.patch_input.series import Series
from bisectperf.system import hashing, sandbox
from bisectperf.system.git.repository import Repository


@dataclass(frozen=True)
class AppliedSeries:
    diff: bytes
    notes: tuple[str, ...]
    names: tuple[str, ...]  # of the patches that went into the diff
    needs_sandbox: bool

    @property
    def id(self) -> str:
        """What `Subject.patch` holds."""
        return hashing.digest(self.diff.decode("latin-1"))[:16]


def apply(
    series: Series, repository: Repository, base: str, base_name: str, trust: bool = False
) -> AppliedSeries:
    """Raises UsageError if it does not apply, or if the base has it already."""
    notes, applied = list(series.notes), list(series.patches)
    already_there = UsageError(
        f"the patch {series.name} is in {base_name} already", "Name a revision from before it was merged."
    )
    with Checkout.temporary(repository) as checkout, patched_tree(checkout, base) as tree:
        # Of two patches to the same lines, the first would seem neither to apply nor to be there.
        whole = Patch(series.name, b"".join(patch.data for patch in series.patches))
        if not any(patch.options() for patch in series.patches) and tree.has(whole):
            raise already_there
        for patch in series.patches:
            if tree.apply(patch):
                continue
            if tree.refused[patch] != ALREADY_THERE and tree.apply(patch, ignore_space=True):
                notes.append(f"{patch.name} applies only if white space is ignored, so that was done.")
            elif tree.refused[patch] == ALREADY_THERE:
                notes.append(f"{base_name} has {patch.name} already, so it is left out.")
                applied.remove(patch)
            else:
                raise _does_not_apply(series, patch, tree, base_name)
        if (result := tree.result()) == base:
            raise already_there
        diff = checkout.git.run("diff-tree", "--patch", "--binary", "--full-index", base, result).stdout
        if needs_sandbox := not (series.is_users_own or trust):
            _check_plain_files(series, checkout.git.output("diff-tree", "-r", "-z", base, result))
            sandbox.require()
            notes.append(f"{series.name} may be a stranger's code, so it is built in a sandbox.")
    if not diff:
        raise UsageError(f"the patches in {series.name} undo each other, so nothing changes")
    return AppliedSeries(
        diff, tuple(notes), tuple(dict.fromkeys(patch.name for patch in applied)), needs_sandbox
    )


def _check_plain_files(series: Series, changes: str) -> None:
    """We read and write the checkout outside the sandbox, so nothing in it may lead elsewhere."""
    fields = changes.split("\0")
    for entry, path in zip(fields[::2], fields[1::2], strict=False):
        what = {"120000": "a symbolic link", "160000": "a submodule"}.get(entry.split()[1])
        if what or path.split("/")[0] == Workspace.OBJECTS:
            raise UsageError(
                f"the patch {series.name} makes {path!r}, {what or 'which is where the build writes'}",
                "That could lead out of the sandbox. Read the patch, and add --trust.",
            )


def _does_not_apply(series: Series, patch: Patch, tree: PatchedTree, base_name: str) -> UsageError:
    why = tree.refused[patch]
    hint = "Ask for it to be rebased, or name a revision that it was made for."
    if failed := re.fullmatch(r"patch failed: (.+):(\d+)", why):
        path, line = failed.groups()
        of_file = patch.data.decode(errors="replace").partition(f"/{path}")[2]
        hunks = re.findall(r"^@@ -(\d+)(.*)", of_file, re.MULTILINE)
        for number, (start, rest) in enumerate(hunks, 1):
            if start == line:
                why = f"hunk {number} of {path} does not match: @@ -{start}{rest}"
                break
    elif why.startswith(("corrupt patch", "patch fragment")):
        hint = "A mail program may have wrapped its lines. Save the raw mail, or fetch it with `b4 am`."
    if series.base_commit:
        hint += f" Its author names {series.base_commit[:12]} as its base."
    which = f"{patch.name}, in {series.name}," if series.patches[1:] else f"the patch {series.name}"
    return UsageError(f"{which} does not apply to {base_name}: {why}", hint)
