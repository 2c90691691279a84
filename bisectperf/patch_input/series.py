"""Reads what the user has named as a patch: mails, a diff, a quilt queue or commits."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.build.checkout import Checkout
from bisectperf.build.patches import LIMIT_BYTES, Patch, commit_patch
from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.patch_input import mails, threads
from bisectperf.patch_input.mails import Mail
from bisectperf.patch_records import PatchMail
from bisectperf.system import files, text_files
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.repository import Repository

_MAILS_AT_MOST = 1000
_COMMITS_AT_MOST = 100
_MAILDIR = ("cur", "new")
_QUILT_LINE = re.compile(r"(\S+)((?:\s+-(?:p ?\d{1,2}|pab|R))*)")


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
                for listing in (path, path / "series", path / "patches/series"):
                    if listing.name == "series" and listing.is_file():
                        return _from_quilt(path, listing, checkout.git)
                return _from_mails(path, list(_mails_in(path, checkout.git)))
    return _from_commits(name, _commits_named(name, repository, base), repository)


def _mails_in(path: Path, git: PrivateGit) -> Iterator[Mail]:
    paths = [path, *filter(Path.is_file, [path.with_suffix(".cover")] if path.suffix == ".mbx" else [])]
    if path.is_dir():
        folders = [path, *(path / name for name in _MAILDIR)]
        paths = [one for folder in folders for one in sorted(folder.glob("[!.]*")) if one.is_file()]
    room = _MAILS_AT_MOST
    for file in paths:
        split = files.make_empty_folder(git.folder / "mails")
        if data := _contents(file) if len(paths) <= _MAILS_AT_MOST else b"":
            room -= int(git.output("mailsplit", "-b", f"-o{split}", stdin=[data]))
        if room < 0 or len(paths) > _MAILS_AT_MOST:
            raise UsageError(f"{path} holds over {_MAILS_AT_MOST:,} mails", "Save only those of the patch.")
        for one in sorted(split.iterdir()):
            try:
                yield mails.read(one.read_bytes(), git)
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


def _from_quilt(given: Path, listing: Path, git: PrivateGit) -> Series:
    patches = []
    for number, line in enumerate(text_files.read_text(listing, "quilt series").split("\n"), 1):
        if not (entry := re.sub(r"(^|\s)#.*", "", line).strip()):
            continue
        if not (match := _QUILT_LINE.fullmatch(entry)):
            hint = "A line has the name of a patch, and perhaps -pN and -R."
            raise UsageError(f"{listing}, line {number}: cannot read {entry!r}", hint)
        data, strip = _contents(listing.parent / match[1]), re.search(r"-p ?(\d+)", match[2])
        # quilt, too, passes over a patch that has only a description.
        for diff in mails.read(data, git).diffs:
            patches.append(
                Patch(match[1], diff, strip=int(strip[1]) if strip else 1, reverse="R" in match[2])
            )
    if not patches:
        raise UsageError(f"{listing} lists no patch")
    return Series(given.absolute().name, patches, PatchMail(), is_users_own=True)


def _commits_named(name: str, repository: Repository, base: str) -> list[str]:
    first, dots, last = name.partition("..")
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
