"""A made-up history over real kernel source: topic branches, a broken stretch and one slowdown."""

from __future__ import annotations

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass

from bisectperf.errors import UsageError
from bisectperf.report.formats.mail_message import DEMO_AUTHOR
from bisectperf.system.git.command import PrivateGit

# Small files that every config compiles. An innocent commit adds a constant to one, to change the binary.
_TOPICS = {
    "block": "block/blk-timeout.c",
    "fs": "fs/filesystems.c",
    "mm": "mm/mmzone.c",
    "lib": "lib/ctype.c",
    "kernel": "kernel/range.c",
}
_BROKEN_FILE = "lib/bcd.c"
_SLOW_FILE = "block/blk-core.c"
_SLOW_FUNCTION = re.compile(r"^\w+ submit_bio\(struct bio \*bio\)\n\{\n", re.MULTILINE)
_SLOWDOWN = """\
	/* Planted by `bisectperf demo`: useless work for every bio. */
	{
		volatile int spins;

		for (spins = 0; spins < 1500; spins++)
			;
	}

"""
_MERGES = 12
_BREAK_AT, _FIX_AT = 5, 7  # in merges


@dataclass(frozen=True)
class _Commit:
    subject: str
    parents: tuple[int, ...]
    edits: frozenset[str]  # all so far: "TOPIC NUMBER", "slow", "break" and "fix"

    @property
    def broken(self) -> bool:
        return "break" in self.edits and "fix" not in self.edits


@dataclass(frozen=True)
class FakeHistory:
    commits: int
    broken: int
    planted: str


def write(git: PrivateGit, base: str, old_tag: str, new_tag: str, seed: int) -> FakeHistory:
    commits, planted = _invent(random.Random(seed))
    originals = {path: _read(git, base, path) for path in (*_TOPICS.values(), _BROKEN_FILE, _SLOW_FILE)}
    if not _SLOW_FUNCTION.search(originals[_SLOW_FILE]):
        raise UsageError(f"the demo cannot find submit_bio() in this kernel's {_SLOW_FILE}", "Try Linux 6.1.")
    source = git.output("rev-parse", base)
    stream = []
    for number, commit in enumerate(commits[1:], 1):
        stream.append(f"commit refs/tags/{new_tag}\nmark :{number}\n")
        stream.append(f"committer {DEMO_AUTHOR} {1700000000 + 3600 * number} +0000\n")
        stream.append(_data(commit.subject + "\n"))
        for index, parent in enumerate(commit.parents):
            stream.append(f"{'merge' if index else 'from'} {f':{parent}' if parent else source}\n")
        for path, text in _render(originals, commit.edits).items():
            stream.append(f"M 100644 inline {path}\n{_data(text)}")
    stream.append(f"reset refs/tags/{old_tag}\nfrom {source}\n\nget-mark :{planted}\n")
    planted_id = git.output(
        "fast-import", "--quiet", "--force", stdin=(part.encode("latin-1") for part in stream)
    )
    git.output("update-ref", "HEAD", new_tag)  # `git log` and `git bisect replay` need one
    return FakeHistory(len(commits) - 1, sum(commit.broken for commit in commits), planted_id)


def _invent(rng: random.Random) -> tuple[list[_Commit], int]:
    """The commits, parents first, and the index of the slow one. Commit 0 is the source."""
    commits = [_Commit("", (), frozenset())]

    def add(subject: str, parents: tuple[int, ...], *edits: str) -> int:
        commits.append(
            _Commit(subject, parents, frozenset(edits).union(*(commits[p].edits for p in parents)))
        )
        return len(commits) - 1

    main, planted = [0], 0
    slow_merge = rng.randrange(1, _MERGES - 1)
    for merge in range(_MERGES):
        if merge == _BREAK_AT:
            main.append(add("lib: use a type that does not exist yet", (main[-1],), "break"))
        if merge == _FIX_AT:
            main.append(add("lib: mend the build", (main[-1],), "fix"))
        topic = "block" if merge == slow_merge else rng.choice(list(_TOPICS))
        # The slowdown's branch forks where the tree builds, or no search could single it out.
        tip = rng.choice([fork for fork in main if merge != slow_merge or not commits[fork].broken][-3:])
        length = rng.randint(5, 10)
        slow_step = rng.randrange(length) if merge == slow_merge else -1
        for step in range(length):
            if step == slow_step:
                tip = planted = add("block: spin for a while in submit_bio()", (tip,), "slow")
            else:
                tip = add(f"{topic}: add marker {len(commits)}", (tip,), f"{topic} {len(commits)}")
        main.append(add(f"Merge branch '{topic}-{merge + 1}'", (main[-1], tip)))
    return commits, planted


def _render(originals: Mapping[str, str], edits: frozenset[str]) -> dict[str, str]:
    texts = dict(originals)
    for topic, number in sorted(edit.split() for edit in edits if " " in edit):
        texts[_TOPICS[topic]] += f"const int demo_marker_{number} = {number};\n"
    if "break" in edits:
        texts[_BROKEN_FILE] += (
            "typedef int demo_type;\n" if "fix" in edits else ""
        ) + "demo_type demo_value;\n"
    if "slow" in edits:
        texts[_SLOW_FILE] = _SLOW_FUNCTION.sub(lambda head: head[0] + _SLOWDOWN, texts[_SLOW_FILE], count=1)
    return texts


def _read(git: PrivateGit, base: str, path: str) -> str:
    result = git.run("cat-file", "blob", f"{base}:{path}")
    if not result.ok:
        raise UsageError(f"the demo needs {path}, which this kernel does not have", "Try Linux 6.1.")
    return result.stdout.decode("latin-1")


def _data(text: str) -> str:
    return f"data {len(text)}\n{text}\n"
