"""Turns somebody's `git bisect log` into ends, terms and marks in this repository."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.model import Mark, Word
from bisectperf.ranges import bisect_log_parser
from bisectperf.system import text_files
from bisectperf.system.git.repository import Repository

LIMIT_COMMITS = 5000  # `git bisect skip A..B` writes a line for each


@dataclass(frozen=True)
class ImportedLog:
    log: bisect_log_parser.BisectLog
    term_old: str
    term_new: str
    old: str  # empty if the log has none
    new: str
    words: dict[str, Word]

    def overrides(self, settings: Settings) -> dict[str, Any]:
        """The log's settings by dotted config key, where the user has none of their own."""
        offered = {
            "terms.old": (settings.terms.old, self.term_old),
            "terms.new": (settings.terms.new, self.term_new),
            "search.first_parent": (settings.search.first_parent, self.log.first_parent),
            "search.paths": (settings.search.paths, self.log.paths),
        }
        return {key: value for key, (own, value) in offered.items() if value and not own}

    def marks(self, ever_marked: set[str]) -> list[Mark]:
        """Return the marks that the journal lacks, so that repeating a command undoes no `mark`."""
        return [
            Mark((commit,), word, "import")
            for commit, word in self.words.items()
            if commit not in (self.old, self.new) and commit not in ever_marked
        ]


def import_log(repository: Repository, path: Path) -> ImportedLog:
    log = bisect_log_parser.parse(text_files.read_text(path, "bisect log"), str(path))
    names = [*dict.fromkeys(verdict.revision for verdict in log.verdicts)]
    if len(names) > LIMIT_COMMITS:
        raise UsageError(
            f"{path} names {len(names)} commits, and the limit for a bisect log is {LIMIT_COMMITS}",
            "Remove its `skip` lines. The search finds out by itself which commits cannot be tested.",
        )
    commits = _look_up(repository, names)
    first: dict[str, str] = {}
    last_word: dict[str, str] = {}
    for verdict in log.verdicts:
        try:
            if verdict.revision.startswith(("HEAD", "@")):
                raise UsageError(
                    f"the log does not say what {verdict.revision} was", "Put the commit's id there."
                )
            commit = commits.get(verdict.revision) or repository.resolve(verdict.revision)
        except UsageError as error:
            raise UsageError(f"{path}:{verdict.line}: {error}", error.hint) from error
        commits[verdict.revision] = commit
        first.setdefault(verdict.word, commit)
        last_word[commit] = verdict.word
    old, new = _terms(
        repository, log, {word: commit for word, commit in first.items() if word != "skip"}, path
    )
    meaning: dict[str, Word] = {old: "old", new: "new", "skip": "skip"}
    words = {commit: meaning[word] for commit, word in last_word.items()}
    return ImportedLog(
        log, term_old=old, term_new=new, old=first.get(old, ""), new=first.get(new, ""), words=words
    )


def _look_up(repository: Repository, names: list[str]) -> dict[str, str]:
    """Resolve those of the names that are plain names of commits, with few calls of git."""
    plain = [name for name in names if re.fullmatch(r"\w[\w./~^-]{0,99}", name, re.ASCII)]
    commits: dict[str, str] = {}
    for start in range(0, len(plain), 250):  # what git prints for them fits into a pipe
        some = plain[start : start + 250]
        lines = "".join(f"{name}^{{commit}}\n" for name in some).encode()
        answers = repository.git.run("cat-file", "--batch-check=%(objectname)", stdin=[lines]).text
        commits |= {
            name: answer for name, answer in zip(some, answers.splitlines(), strict=False) if answer.isalnum()
        }
    return commits


def _terms(
    repository: Repository, log: bisect_log_parser.BisectLog, first: dict[str, str], path: Path
) -> tuple[str, str]:
    pairs = [(log.term_old or "good", log.term_new or "bad")]
    if not (log.term_old or log.term_new):
        pairs.append(("old", "new"))
        if len(first) == 2:  # without a start line, only the history tells which term is which
            one, other = first
            pairs += [
                (old, new)
                for old, new in ((one, other), (other, one))
                if repository.is_ancestor(first[old], first[new])
            ]
    for pair in pairs:
        if set(first) <= set(pair):
            return pair
    raise UsageError(
        f"{path}: cannot tell the old and the new term among {', '.join(first)}",
        "Begin the log with: git bisect start --term-old=WORD --term-new=WORD",
    )
