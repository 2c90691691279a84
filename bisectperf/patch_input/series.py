"""Reads what the user has named as a patch: mails, a diff, a quilt queue or commits."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.builders.patches import (
    ALREADY_THERE,
    LIMIT_BYTES,
    Patch,
    PatchedTree,
    commit_patch,
    patched_tree,
)
from bisectperf.builders.workspace import Checkout, Workspace
from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.patch_input import mails, threads
from bisectperf.patch_input.mails import Mail
from bisectperf.patch_records import PatchMail
from bisectperf.system import files, hashing, sandbox, text_files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

_MAILS_AT_MOST = 1000
_COMMITS_AT_MOST = 100
_MAILDIR = ("cur", "new")
_QUILT_LINE = re.compile(r"(\S+)((?:\s+-(?:p ?\d{1,2}|pab|R))*)")
_OTHER_DIFF = re.compile(rb"^(\*{15}|@@ -\d|\d[\d,]*[acd][\d,]+$)", re.MULTILINE)
MAILED = "# These patches have come by mail, so bisectperf builds them in its sandbox."


@dataclass(frozen=True)
class QueuedPatch:
    name: str
    mail: Mail
    is_strangers: bool
    strip: int = 1
    reverse: bool = False

    @property
    def parts(self) -> list[Patch]:
        return [Patch(self.name, diff, strip=self.strip, reverse=self.reverse) for diff in self.mail.diffs]


@dataclass(frozen=True)
class Series:
    name: str
    patches: Sequence[Patch]  # in the order in which they apply
    mail: PatchMail
    base_commit: str = ""  # that its author has named
    notes: Sequence[str] = ()
    is_users_own: bool = False  # commits and quilt queues are; anything else may come from a stranger


def read(name: str, folder: Path, repository: Repository, base: str) -> Series:
    """A branch stands for those of its commits that `base` lacks. The name `-` is standard input."""
    with contextlib.suppress(ValueError):
        path = Path(name) if name == "-" else resolve_path(name, folder)
        if name == "-" or path.exists():
            with Checkout.temporary(repository) as checkout:
                if not (listing := series_file(path)):
                    return _from_mails(path, [mail for mail, _ in mails_in(path, checkout.git)])
                listed = listed_in(listing, checkout.git)
                parts, is_own = [part for one in listed for part in one.parts], not listed[0].is_strangers
                return Series(path.absolute().name, parts, PatchMail(), is_users_own=is_own)
    return _from_commits(name, _commits_named(name, repository, base), repository)


def series_file(path: Path) -> Path | None:
    listings = (path, path / "series", path / "patches/series")
    return next((one for one in listings if one.name == "series" and one.is_file()), None)


def mails_in(path: Path, git: PrivateGit, most: int = _MAILS_AT_MOST) -> Iterator[tuple[Mail, Path]]:
    """Each with its file."""
    paths = [path, *filter(Path.is_file, [path.with_suffix(".cover")] if path.suffix == ".mbx" else [])]
    if path.is_dir():
        folders = [path, *(path / name for name in _MAILDIR)]
        paths = [one for folder in folders for one in sorted(folder.glob("[!.]*")) if one.is_file()]
    room = most
    for file in paths:
        split = files.make_empty_folder(git.folder / "mails")
        if data := _contents(file) if len(paths) <= most else b"":
            room -= int(git.output("mailsplit", "-b", f"-o{split}", stdin=[data]))
        if room < 0 or len(paths) > most:
            raise UsageError(f"{path} holds over {most:,} mails", "Save only those of the patch.")
        for one in sorted(split.iterdir()):
            try:
                yield mails.read(one.read_bytes(), git), file
            except RecursionError as error:
                raise UsageError(f"{file} is a mail whose parts are nested without end") from error


def _contents(file: Path) -> bytes:
    """A diff keeps its bytes, whatever their encoding, unless a program has saved it as Unicode."""
    data = text_files.read_bytes(file, "patch", LIMIT_BYTES, gzipped=file.suffix == ".gz")
    if data.startswith(codecs.BOM_UTF8) or b"\0" in data[:100]:
        data = text_files.decode(data).encode()
    return mails.as_written(data).lstrip()


def _from_mails(path: Path, found: Sequence[Mail]) -> Series:
    name = "standard input" if str(path) == "-" else path.absolute().name
    # A mail that was sent to several lists may be there several times.
    found = list({one.details.message_id or place: one for place, one in enumerate(found)}.values())
    chosen, notes = threads.choose(name, found), []
    if left_out := sum(bool(one.diffs) and not one.is_cover for one in found) - len(chosen.patches):
        notes.append(
            f"Of the mails with a diff in {name}, {left_out} left out, as replies or earlier versions. "
            "To test one of those, save it alone."
        )
    if (total := chosen.answered.tags.expected) > len(chosen.patches):
        notes.append(f"{name} holds only one patch of a series of {total}, and that one is tested alone.")
    patches = [Patch(one.details.subject or name, diff) for one in chosen.patches for diff in one.diffs]
    bases = (one.base_commit for one in (chosen.cover, *chosen.patches) if one)
    return Series(name, patches, chosen.answered.details, next(filter(None, bases), ""), notes)


def listed_in(listing: Path, git: PrivateGit) -> list[QueuedPatch]:
    patches, lines = [], text_files.read_text(listing, "quilt series").split("\n")
    for number, line in enumerate(lines, 1):
        if not (entry := re.sub(r"(^|\s)#.*", "", line).strip()):
            continue
        if not (match := _QUILT_LINE.fullmatch(entry)):
            hint = "A line has the name of a patch, and perhaps -pN and -R."
            raise UsageError(f"{listing}, line {number}: cannot read {entry!r}", hint)
        data, strip = _contents(listing.parent / match[1]), re.search(r"-p ?(\d+)", match[2])
        # quilt, too, passes over a patch that has only a description.
        if not (mail := mails.read(data, git)).diffs and _OTHER_DIFF.search(data):
            hint = "Only unified diffs are read. `quilt refresh -u` makes one."
            raise UsageError(f"cannot read the patch {listing.parent / match[1]}", hint)
        level = int(strip[1]) if strip else 1
        patches.append(QueuedPatch(match[1], mail, MAILED in lines, level, "R" in match[2]))
    if not any(patch.parts for patch in patches):
        raise UsageError(f"{listing} lists no patch")
    return patches


def _commits_named(name: str, repository: Repository, base: str) -> list[str]:
    first, dots, last = name.partition("..")
    if edited := repository.uncommitted_files((last or "HEAD") if dots else name):
        raise UsageError(
            f"the patch {name} has uncommitted changes, such as in {edited[0]}, and only commits are built",
            "Commit them to have them measured, or `git stash` them to leave them out.",
        )
    if dots and (start := repository.find(first)) and (tip := repository.find(last or "HEAD")):
        base = start
    elif not (tip := repository.find(name)):
        raise UsageError(
            f"the patch {name} is neither a file nor a commit of {repository.path}",
            "Check the path, or `git fetch` the commit.",
        )
    elif not _is_branch(name, repository):
        return [tip]
    options = ("--reverse", "--topo-order", "--no-merges", f"--max-count={_COMMITS_AT_MOST + 1}")
    commits = [commit for (commit,) in repository.rev_list(base, tip, *options)]
    if len(commits) > _COMMITS_AT_MOST:
        raise UsageError(
            f"{name} has over {_COMMITS_AT_MOST} commits that {base[:12]} lacks",
            f"Name only those of the patch, as in {last or name}~3..{last or name}.",
        )
    if dots and not commits:
        raise UsageError(f"the range {name} is empty", "The older commit comes first.")
    return commits or [tip]


def _is_branch(name: str, repository: Repository) -> bool:
    full = repository.git.run("rev-parse", "--symbolic-full-name", name).text
    return name not in ("HEAD", "@") and full.startswith(("refs/heads/", "refs/remotes/"))


def _from_commits(name: str, commits: Sequence[str], repository: Repository) -> Series:
    last = repository.describe(commits[-1:])[0]
    patches = [patch for commit in commits if (patch := commit_patch(repository, commit)).data]
    if not patches:
        raise UsageError(f"{name} changes no file")
    short = name[:12] if re.fullmatch(r"[0-9a-f]{40,}", name) else name
    return Series(short, patches, PatchMail(last.subject, (last.author,)), is_users_own=True)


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
            fields = checkout.git.output("diff-tree", "-r", "-z", base, result).split("\0")
            modes = (entry.split()[1] for entry in fields[:-1:2])
            check_plain_files(series.name, zip(modes, fields[1::2], strict=True))
            sandbox.require()
            notes.append(f"{series.name} may be a stranger's code, so it is built in a sandbox.")
    if not diff:
        raise UsageError(f"the patches in {series.name} undo each other, so nothing changes")
    return AppliedSeries(
        diff, tuple(notes), tuple(dict.fromkeys(patch.name for patch in applied)), needs_sandbox
    )


def check_plain_files(name: str, modes_and_paths: Iterable[tuple[str, str]]) -> None:
    """We read and write the checkout outside the sandbox, so nothing in it may lead elsewhere."""
    for mode, path in modes_and_paths:
        what = {"120000": "a symbolic link", "160000": "a submodule"}.get(mode)
        if what or path.split("/")[0] == Workspace.OBJECTS:
            raise UsageError(
                f"the patch {name} makes {path!r}, {what or 'which is where the build writes'}",
                "That could lead out of the sandbox. Read the patch, and add --trust.",
            )


def _does_not_apply(series: Series, patch: Patch, tree: PatchedTree, base_name: str) -> UsageError:
    why, hint = why_refused(patch, tree.refused[patch])
    hint = hint or "Ask for it to be rebased, or name a revision that it was made for."
    if series.base_commit:
        hint += f" Its author names {series.base_commit[:12]} as its base."
    which = f"{patch.name}, in {series.name}," if series.patches[1:] else f"the patch {series.name}"
    return UsageError(f"{which} does not apply to {base_name}: {why}", hint)


def why_refused(patch: Patch, why: str) -> tuple[str, str]:
    """Says git's complaint more plainly, and adds a hint if the patch itself is damaged."""
    hint = ""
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
    return why, hint
