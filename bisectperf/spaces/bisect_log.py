"""Takes over somebody's `git bisect log`, also as it looks after a trip through mail or a bug tracker."""

from __future__ import annotations

import bisect
import itertools
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.model import Mark, Word
from bisectperf.system import text_files
from bisectperf.system.git.repository import Repository

# The subcommands of git bisect, other than `start` and those that give a verdict.
OTHER_COMMANDS = ("help", "log", "next", "replay", "reset", "run", "terms", "view", "visualize")


def check_terms(repository: Repository, old: str, new: str) -> None:
    for side, term, opposites in (("old", old, ("bad", "new")), ("new", new, ("good", "old"))):
        if not term:
            continue
        if term in (*OTHER_COMMANDS, "start", "skip"):
            why = "it is a command of git bisect"
        elif term in opposites:
            why = "git reserves it for the other side"
        elif term.startswith("-") or not repository.git.run("check-ref-format", f"refs/bisect/{term}").ok:
            why = "it must be valid in a ref name, without spaces or any of ~^:?*[\\"
        else:
            continue
        raise UsageError(
            f"{term!r} cannot be the {side} term: {why}", "Choose another, such as fast or slow."
        )
    if old and old == new:
        raise UsageError(f"both terms are {old!r}", "Choose two different words.")


_USUAL_TERMS = ("good", "bad", "old", "new")
_START_LIMIT = 128 << 10
_ID = re.compile(r"[0-9a-f]{7,64}")
# A mail program may break a line at any space, and join it to the one before.
_ITEM = re.compile(
    r"(?:#\s*+|^ *+(?=(?:good|bad|skip): ))'?(?P<term>[^\s:#]{1,200}?)'?:\s*+\[(?P<id>[0-9a-f]{7,64})\]"
    r"|\bBisecting: [^[]{0,200}\[(?P<head>[0-9a-f]{7,64})\]"
    r"|\bgit\s+(?P<moves>checkout|switch|reset)\b"
    r"|\bgit(?:\s++|-)bisect(?=\s++(?!git\b|#)(?P<word>\S++))",
    re.MULTILINE,
)
_PROMPT = re.compile(rf"(?!#)(?:{text_files.PROMPT})?")
_OWN_WORDS = re.compile(r"(?:\s*+(?:--[\w=-]*+|[0-9a-f]{7,64}+|v\d[\w.-]*+)(?!\S))+")


class Verdict(NamedTuple):
    word: str  # a term, or "skip"
    revision: str
    line: int


@dataclass
class BisectLog:
    verdicts: list[Verdict] = field(default_factory=list)
    term_old: str = ""  # empty where the log does not say
    term_new: str = ""
    first_parent: bool = False
    paths: tuple[str, ...] = ()


def parse(text: str, name: str) -> BisectLog:
    readers = [reader for reader in _read(text, name) if reader.finish().verdicts]
    if not readers:
        raise UsageError(f"{name} holds no verdict of `git bisect`", "Save the output of `git bisect log`.")
    # A mail may quote part of its own log, or the commands that somebody advised.
    weight = max(reader.weight for reader in readers)
    logs = [reader.log for reader in readers if reader.weight == weight]
    longest = max(logs, key=lambda log: len(log.verdicts))
    if other := next((log for log in logs if not _begins(longest, log)), None):
        first, second = sorted(log.verdicts[0].line for log in (longest, other))
        raise UsageError(
            f"{name} holds different bisections, at lines {first} and {second}", "Keep just one in the file."
        )
    return longest


def _begins(log: BisectLog, start: BisectLog) -> bool:
    return all(one[:2] == other[:2] for one, other in zip(log.verdicts, start.verdicts, strict=False))


def _read(text: str, name: str) -> list[_Reader]:
    """One reader for each bisection in the text."""
    numbered = [(number, line.lstrip("|> ").rstrip()) for number, line in text_files.numbered_lines(text)]
    numbered = [(number, line) for number, line in numbered if line]
    starts = [*itertools.accumulate((len(line) + 1 for _, line in numbered), initial=0)]
    text = "\n".join(line for _, line in numbered)
    readers, items = [_Reader(name)], [*_ITEM.finditer(text)]
    for item, following in itertools.zip_longest(items, items[1:]):
        index, reader = bisect.bisect(starts, item.start()) - 1, readers[-1]
        number = numbered[index][0]
        if item["term"]:
            reader.comments.append(Verdict(item["term"], item["id"], number))
        elif not item["word"]:
            reader.head = item["head"] or ""
        else:
            word, before = item["word"], text[max(starts[index], item.start() - 200) : item.start()].strip()
            rest = _arguments(word, text[item.end("word") : following.start() if following else None])
            if not _PROMPT.fullmatch(before) and not reader.expects(word, rest, before):
                continue  # prose, or a command that was commented out
            if word == "start":
                readers.append(_Reader(name, reader.take_comments()))
            readers[-1].command(word, rest, number)
    return readers


def _arguments(word: str, text: str) -> str:
    """The rest of a command's line, and of the lines into which it was broken."""
    rest, *lines = text.split("\n")
    if word != "start":
        return lines[0] if not rest and lines and _ID.fullmatch(lines[0].partition(" ")[0]) else rest
    pieces, quotes = [rest], 0
    for line in lines:
        quotes += pieces[-1].replace("\\'", "").count("'")
        if "#" in pieces[-1] or not (quotes % 2 or line.startswith("'") or _OWN_WORDS.fullmatch(line)):
            break
        pieces.append(line)
    return " ".join(pieces)


class _Reader:
    def __init__(self, name: str, comments: list[Verdict] | None = None) -> None:
        self.log = BisectLog()
        self.comments = comments or []  # since the last command
        self.head = ""  # what git has checked out, in a copy of the terminal
        self._name = name
        self._from_git = False
        self._started = False

    @property
    def weight(self) -> int:
        """How much this looks like a real log, which has git's comments or many ids, and not like advice."""
        ids = sum(bool(_ID.fullmatch(verdict.revision)) for verdict in self.log.verdicts)
        return 2 if self._from_git or ids > 2 else min(ids, 1)

    def expects(self, word: str, rest: str, before: str) -> bool:
        """Whether a command in the middle of a line belongs to the log."""
        first = "".join(rest.split()[:1])
        if before.endswith("#"):
            return False
        if word == "start":
            return first.startswith("'") or (first in ("", "#") and not self.log.verdicts)
        last = self.comments[-1] if self.comments else None
        announced = last and last.word == word and last.revision.startswith(first)
        # Without git's comments, commands that were joined follow each other directly.
        joined = re.search(r"\b[0-9a-f]{7,64}'?$|bisect start$", before)
        return bool(_ID.fullmatch(first) and (announced or joined))

    def take_comments(self) -> list[Verdict]:
        comments, self.comments = self.comments, []
        return comments

    def command(self, word: str, rest: str, line: int) -> None:
        if word == "start":
            self._start(rest, line)
            return
        revisions = [revision.strip("'") for revision in rest.partition("#")[0].split()]
        head, self.head = self.head, self.head if word in ("log", "view", "visualize") else ""
        revisions = revisions or ([head] if head and word in (*_USUAL_TERMS, "skip") else [])
        known = word in (*_USUAL_TERMS, "skip", self.log.term_old, self.log.term_new)
        if word in OTHER_COMMANDS or not revisions or not (known or _ID.fullmatch(revisions[0])):
            return  # prose
        if revisions[0].startswith(("<", "[")):
            return  # advice, such as `git bisect good <commit>`
        comments = self.take_comments()
        own = comments.pop() if comments and comments[-1].word == word else None
        if not self._started and not self.log.verdicts:
            self.log.verdicts += comments  # the start line is lost, and these were its ends
        if own and (
            own.revision.startswith(revisions[0]) or (len(revisions) == 1 and not _ID.fullmatch(revisions[0]))
        ):
            self._from_git = True
            revisions = [own.revision, *itertools.takewhile(_ID.fullmatch, revisions[1:])]
        self.log.verdicts += [Verdict(word, revision, line) for revision in revisions]

    def _start(self, rest: str, line: int) -> None:
        if len(rest) > _START_LIMIT:
            raise UsageError(
                f"{self._name}:{line}: the start line passes its limit of {_START_LIMIT >> 10} KiB"
            )
        try:
            words = shlex.split(re.sub(r"(^| )#( .*|$)", "", rest))
        except ValueError as error:
            raise UsageError(f"{self._name}:{line}: the start line is cut short: {error}") from error
        log, revisions = self.log, []
        self._started = True
        while words:
            word = words.pop(0)
            option, _, value = word.partition("=")
            if word == "--":
                log.paths, words = tuple(words), []
            elif option in ("--term-old", "--term-good"):
                log.term_old = value or "".join(words[:1])
                del words[: not value]
            elif option in ("--term-new", "--term-bad"):
                log.term_new = value or "".join(words[:1])
                del words[: not value]
            elif word == "--first-parent":
                log.first_parent = True
            elif not word.startswith(("--", "<", "[")):
                revisions.append(word)
        # The comments hold the ids that the names had then. HEAD has moved since.
        comments = self.take_comments()[-len(revisions) :] if revisions else []
        self.comments = []
        if comments:
            self._from_git = True
            log.verdicts += comments
            log.paths = log.paths or tuple(revisions[len(comments) :])  # git needs no `--` before a path
        else:
            terms = [log.term_new or "bad", *[log.term_old or "good"] * len(revisions)]
            log.verdicts += [
                Verdict(term, revision, line) for term, revision in zip(terms, revisions, strict=False)
            ]

    def finish(self) -> BisectLog:
        if not self._started and not self.log.verdicts:
            self.log.verdicts += self.comments
        return self.log


LIMIT_COMMITS = 5000  # `git bisect skip A..B` writes a line for each


@dataclass(frozen=True)
class ImportedLog:
    log: BisectLog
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
    log = parse(text_files.read_text(path, "bisect log"), str(path))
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


def _terms(repository: Repository, log: BisectLog, first: dict[str, str], path: Path) -> tuple[str, str]:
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
