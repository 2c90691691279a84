"""`mark`: adds the user's own verdict on some commits to the journal."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail, is_bisection, is_watched
from bisectperf.model import Mark, Origin, Word
from bisectperf.report import labels
from bisectperf.report.content import watched
from bisectperf.spaces.commit_ends import check_not_moved
from bisectperf.spaces.commit_info import describe_new_commits
from bisectperf.spaces.differences import NEW_BASE
from bisectperf.system.git.repository import OWN_COMMITTER, Repository
from bisectperf.watch_records import Accepted

_DESCRIBED_AT_MOST = 200


def mark(state: State, word: str, revisions: Sequence[str], tree: Path | None = None) -> Mark:
    """This also works during a run, which reads the mark at its next step."""
    with state.open(is_bisection) as journal:
        trail, start = journal.trail, journal.trail.start
        if is_watched(trail):
            raise UsageError(f"{state.folder} watches a branch, so the only mark is `accepted`")
        if start.is_comparison:
            raise UsageError(f"{state.folder} holds a comparison, which has no verdicts to overrule")
        if start.benchmarks and word not in ("skip", "unknown"):
            raise UsageError(
                f"in a suite, a commit can be {word} for one benchmark and not for another",
                "Only `skip` and `unknown` hold for all of them.",
            )
        meaning = _meaning(trail, word)
        if record := (_of_kernels if start.kernels else _of_options)(trail, meaning, revisions):
            journal.append(record)
            return record
        repository = Repository(tree or Path(start.tree))
        repository.git.lay_over(state.commits)
        check_not_moved(
            repository, shlex.join(["bisectperf", "mark", word, *revisions]) + f"{state.flag} --tree DIR"
        )
        repository.check()
        ends: dict[str, Word] = {start.old: "old", start.new: "new"}
        commits: list[str] = []
        made = {one.id: one for one in trail.commits.values() if one.origin}
        tips = made.keys() - {parent for one in made.values() for parent in one.parents}
        tips = set() if repository.is_ancestor(start.old, start.new) else tips
        own = _own_commits(repository, [start.old, start.new], tips) if state.commits.is_dir() else {}
        resolve = partial(_resolve, repository, own)
        for revision in revisions:
            if ".." in revision and not any(revision == origin.patch for origin in own.values()):
                older, newer = map(resolve, revision.split("..", 1))
                commits += [one for one, *_ in repository.rev_list(older, newer) if one not in ends]
                continue
            commit = resolve(revision)
            if commit in ends and meaning not in ("unknown", ends[commit]):
                raise UsageError(
                    f"{revision} is the {ends[commit]} end, so it cannot be marked {word}",
                    "To bisect between other ends, use `run --restart`.",
                )
            if not any(repository.is_ancestor(commit, tip) for tip in (*ends, *tips)):
                raise UsageError(f"{revision} is not in the history of {start.old_name} or {start.new_name}")
            has_base = any(origin.patch == NEW_BASE for origin in own.values())
            if tips and not (has_base or commit in ends or commit in own):
                raise UsageError(f"{revision} is none of the differences between the two branches")
            commits.append(commit)
        if not commits:
            raise UsageError(
                f"no commit between the ends is in {' '.join(revisions)}", "A range is OLDER..NEWER."
            )
        record = Mark(tuple(dict.fromkeys(commits)), meaning)
        journal.append(*describe_new_commits(repository, record.commits[:_DESCRIBED_AT_MOST], trail), record)
        return record


def _of_kernels(trail: Trail, meaning: Word, names: Sequence[str]) -> Mark:
    """A ready-built kernel goes by its release or by its file."""
    kernels, marked = trail.start.kernels, []
    paths = {name: path for path, release in kernels.items() for name in (Path(path).name, release, path)}
    ends = {end.image: side for end, side in zip(trail.start.given, ("old", "new"), strict=True)}
    for name in names:
        if not (path := paths.get(name) or paths.get(str(Path(name).absolute()))):
            hint = f"They are: {', '.join(kernels.values())}."
            raise UsageError(f"{name} is none of the ready-built kernels that are searched", hint)
        if path in ends and meaning not in ("unknown", ends[path]):
            raise UsageError(f"{name} is the {ends[path]} end, so it cannot be marked {meaning}")
        marked.append(path)
    return Mark(tuple(dict.fromkeys(marked)), meaning, kind="kernel")


def accept(state: State, names: Sequence[str], tree: Path | None = None) -> Accepted:
    """Each name is the commit of an alert, or its range."""
    with state.open(is_watched) as journal:
        if not is_watched(trail := journal.trail):
            raise UsageError(f"{state.folder} watches no branch, so it has no alerts to accept")
        repository = Repository(tree or Path(trail.start.tree))
        alerts = [watched.change_named(trail, repository.find(name) or name) for name in names]
        if not all(one.number for one in alerts):
            raise UsageError("an improvement is no alert, so it cannot be accepted")
        journal.append(record := Accepted(tuple(one.number for one in alerts)))
        return record


def _of_options(trail: Trail, meaning: Word, names: Sequence[str]) -> Mark | None:
    """The mark if the names are those of options or of mixtures, and None if they are revisions."""
    options = {one.name.removeprefix("CONFIG_"): one.name for one in trail.start.differences.options}
    named = [options.get(name.removeprefix("CONFIG_")) for name in names]
    mixtures = [
        next((id for id in trail.mixtures if len(name) >= 7 and id.startswith(name)), None) for name in names
    ]
    if all(named):
        return Mark(tuple(dict.fromkeys(filter(None, named))), meaning, kind="option")
    if all(mixtures):
        if trail.start.given[1].id in mixtures and meaning not in ("new", "unknown"):
            raise UsageError(f"{trail.start.given[1].id} is the new end, so it cannot be marked {meaning}")
        return Mark(tuple(dict.fromkeys(filter(None, mixtures))), meaning, kind="mixture")
    if any(named) or any(mixtures) or trail.start.old == trail.start.new:
        unknown = [name for name, *found in zip(names, named, mixtures, strict=True) if not any(found)]
        raise UsageError(
            f"{unknown[0]} is neither an option that differs nor a mixture that was tried"
            if unknown
            else "one mark cannot name both options and mixtures",
            "Mark commits, options and mixtures each by themselves. `bisectperf status` lists the mixtures.",
        )
    return None


def _meaning(trail: Trail, word: str) -> Word:
    words: dict[str, Word] = {"old": "old", "new": "new", "skip": "skip", "unknown": "unknown"}
    words |= {trail.terms.old: "old", trail.terms.new: "new"}
    if trail.start.assumed and word in ("broken", "fixed"):  # the user may know what a report cannot say
        words.setdefault(word, "old" if word == "broken" else "new")
    if word not in words:
        raise UsageError(f"{word!r} is not a term of this bisection", f"Use one of: {', '.join(words)}.")
    invocation = trail.invocations[-1]
    chosen = word in ("old", "new", "skip", "unknown", invocation.term_old, invocation.term_new)
    if not (chosen or trail.start.assumed) and trail.summary.improved is None:
        raise UsageError(
            f"until the ends are measured, it is not known which of them is {word}", "Use `old` or `new`."
        )
    return words[word]


def _own_commits(repository: Repository, ends: Sequence[str], tips: Collection[str]) -> dict[str, Origin]:
    """Those that we have made for this bisection. Between diverged ends, they lead to the `tips`."""
    walk = (f"--committer={OWN_COMMITTER}", f"^{ends[0]}", *(tips or ends[1:]), "--")
    listed = repository.git.output("rev-list", "--fixed-strings", *walk).split()
    return {one.id: one.origin for one in repository.describe([*ends, *listed]) if one.origin}


def _resolve(repository: Repository, own: Mapping[str, Origin], name: str) -> str:
    """A commit of our own goes by what it stands for. Of a patch, the start of its file's name will do."""
    commit = repository.find(name)
    found = [id for id, origin in own.items() if name == origin.patch or commit == origin.commit]
    if not (found or commit) and name:
        found = [id for id, one in own.items() if one.patch.startswith(name) or f"/{name}" in one.patch]
    if found[1:]:
        raise UsageError(f"{name!r} may mean {labels.short_listing([own[id].name for id in found])}")
    if not (found or commit) and any(origin.patch for origin in own.values()):
        raise UsageError(f"{name!r} is neither a patch of the queue nor a commit")
    return found[0] if found else commit or repository.resolve(name)
