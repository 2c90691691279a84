"""Reads patch queues, and makes a commit of each patch, so that the search over commits serves them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bisectperf.builders.patches import Patch
from bisectperf.errors import UsageError
from bisectperf.model import Origin
from bisectperf.patch_input import series, threads
from bisectperf.patch_input.mails import Mail
from bisectperf.patch_input.series import QueuedPatch
from bisectperf.progress import Progress
from bisectperf.system import error_lines, files, sandbox
from bisectperf.system.git.command import PrivateGit
from bisectperf.system.git.own_commits import OwnCommits, Step

_MAILS_AT_MOST = 9999  # `git mailsplit` numbers them with four digits
_NAMED_AT_MOST = 5
_ALREADY_THERE = "Left out, since the source has them already"
# As quilt does, this takes any offset, and a fuzz of up to two of the three lines of context.
_WAYS = (
    ("", False, ()),
    (_ALREADY_THERE, True, ("--check", "--ignore-whitespace")),
    ("Applied by ignoring white space", False, ("--ignore-whitespace",)),
    ("Applied with fuzz", False, ("--ignore-whitespace", "-C1")),
)


def read(path: Path, git: PrivateGit) -> list[QueuedPatch]:
    """`git` is a repository of our own, in whose folder the mails are split."""
    if listing := series.series_file(path):
        return series.listed_in(listing, git)
    if not path.exists():
        raise UsageError(
            f"there is no patch queue {path}",
            "Name a quilt folder, a series file, an mbox or a folder of mails.",
        )
    found = dict(series.mails_in(path, git, _MAILS_AT_MOST))
    chosen, sources = _in_order(path.name, [*found]), [*found.values()]
    is_named = len({*sources}) == len(sources) and all(file.parent == path for file in sources)
    return [
        QueuedPatch(found[mail].name if is_named else mail.details.subject or found[mail].name, mail, True)
        for mail in chosen
    ]


def _in_order(name: str, mails: Sequence[Mail]) -> Sequence[Mail]:
    """Mails that were sent must be one series. What `git format-patch` has written may be any selection."""
    patches = [one for one in mails if one.diffs and not one.is_cover]
    if len({one.tags.revision for one in patches}) != 1 or any(one.details.message_id for one in patches):
        return threads.choose(name, mails).patches
    is_numbered = len({one.tags.expected for one in patches}) == 1
    return sorted(patches, key=lambda one: one.tags.counter * is_numbered)


def commit(
    patches: Sequence[QueuedPatch], base: str, base_name: str, own: OwnCommits, progress: Progress
) -> str:
    """Returns the commit with all of them. Raises UsageError for the first one that does not apply."""
    own.repository.fetch_files(base)
    git, steps, remarks = own.git, list[Step](), dict[str, list[str]]()
    before, is_strangers = _fill_index(git, base, [part for one in patches for part in one.parts]), False
    for patch in patches:
        for part in patch.parts:
            remarks.setdefault(_apply(git, part, base_name, bool(steps)), []).append(patch.name)
        after = _index(git)
        changes = [(entry[:6], entry.split()[1], path) for path, entry in after.items() - before.items()]
        changes += [("0", "", path) for path in before.keys() - after.keys()]
        before, mail = after, patch.mail
        if not patch.parts:
            remarks.setdefault("Left out, since they hold no diff", []).append(patch.name)
        if not changes:
            continue
        if is_strangers := is_strangers or patch.is_strangers:
            series.check_plain_files(patch.name, ((mode, path) for mode, _, path in changes))
        origin = Origin(patch.name, is_strangers=is_strangers)
        steps.append(Step(origin, mail.message or patch.name, mail.author, mail.written, changes=changes))
    for remark, names in remarks.items():
        more = f" and {len(names) - _NAMED_AT_MOST:,} more" if names[_NAMED_AT_MOST:] else ""
        if remark:
            progress.note(f"{remark}: {', '.join(names[:_NAMED_AT_MOST])}{more}.")
    if not steps:
        raise UsageError(f"the patches change nothing in {base_name}", "Name a revision that lacks them.")
    if is_strangers:
        sandbox.require()
        progress.note("Mailed patches may be a stranger's code, so they are built in a sandbox.")
    return own.add_line(base, steps)[-1]


def _fill_index(git: PrivateGit, base: str, parts: Sequence[Patch]) -> dict[str, str]:
    """It gets only the files that the patches name. With all of Linux, each patch would take far longer."""
    groups: dict[tuple[str, ...], list[bytes]] = {}
    for part in parts:
        for undo in (False, True):  # of a renamed file, git lists one name each time
            groups.setdefault(tuple(part.options(undo=undo)), []).append(part.data)
    listings = [git.run("apply", "--numstat", "-z", *options, stdin=data) for options, data in groups.items()]
    named = {row.split(b"\t", 2)[-1] for listing in listings for row in listing.stdout.split(b"\0")}
    is_readable = all(listing.ok for listing in listings)  # or else the patch at fault is named later
    rows = git.run("ls-tree", "-r", "-z", base).stdout.split(b"\0")[:-1]
    wanted = (row + b"\0" for row in rows if row.partition(b"\t")[2] in named or not is_readable)
    git.output("read-tree", "--empty")
    git.output("update-index", "-z", "--index-info", stdin=wanted)
    return _index(git)


def _index(git: PrivateGit) -> dict[str, str]:
    rows = (row.partition("\t") for row in git.output("ls-files", "--stage", "-z").split("\0")[:-1])
    return {path: entry for entry, _, path in rows}


def _apply(git: PrivateGit, patch: Patch, base_name: str, has_earlier: bool) -> str:
    """Returns what there is to say about how it went."""
    complaint = ""
    for remark, undo, options in _WAYS:
        command = ("apply", "--cached", "--whitespace=nowarn", *patch.options(undo=undo), *options)
        if (result := git.run(*command, stdin=[patch.data])).ok:
            return remark
        error_lines.raise_if_hosts_fault(result, "git apply")
        complaint = complaint or error_lines.explain(result).partition("\n")[0].removeprefix("error: ")
    why, hint = series.why_refused(patch, complaint)
    where = f"{base_name} with the patches before it" if has_earlier else base_name
    raise UsageError(
        f"the patch {patch.name} does not apply to {where}: {why}",
        hint or "Name the revision that the queue was made for, and first any queue that it builds on.",
    )


def name_of(path: Path) -> str:
    return path.parent.name if path.name == "series" else path.name


def with_distinct_names(queues: Sequence[tuple[Path, Sequence[QueuedPatch]]]) -> Iterator[QueuedPatch]:
    """A name that an earlier patch has gets that of its queue before it."""
    taken: set[str] = set()
    for path, patches in queues:
        for patch in patches:
            while patch.name in taken:
                patch = replace(patch, name=f"{name_of(path)}/{patch.name}")
            taken.add(patch.name)
            yield patch


def save(patches: Sequence[QueuedPatch], folder: Path) -> None:
    """Writes them as one quilt queue, with no other headers of their mails than those of a commit."""
    files.make_empty_folder(folder)
    lines = [series.MAILED] if any(patch.is_strangers for patch in patches) else []
    for number, patch in enumerate(patches, 1):
        mail, name = patch.mail, patch.name
        if not re.fullmatch(r"(\w[\w.+=@,-]{,200}/)*\w[\w.+=@,-]{,200}", name) or name == "series":
            name = f"{number:04}-{re.sub(r'[^A-Za-z0-9_]+', '-', mail.subject)[:52].strip('-')}.patch"
        fields = {"From": mail.author, "Date": mail.details.date, "Subject": mail.subject or patch.name}
        header = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            b"\n".join([header.encode(errors="replace"), *mail.diffs]).rstrip(b"\n") + b"\n"
        )
        lines.append(" ".join([name, *[f"-p{patch.strip}"] * (patch.strip != 1), *["-R"] * patch.reverse]))
    (folder / "series").write_text("".join(f"{line}\n" for line in lines))
