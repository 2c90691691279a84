"""Reads a `git bisect log`, also as it looks after a trip through mail or a bug tracker."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from bisectperf.bisection.terms import OTHER_COMMANDS
from bisectperf.errors import UsageError

_USUAL_TERMS = ("good", "bad", "old", "new")
_ID = re.compile(r"[0-9a-f]{7,64}")
_COMMENT = re.compile(r"#\s*'?([^\s:]+?)'?:\s*\[([0-9a-f]{7,64})\]")
_COMMAND = re.compile(r"(?:\$\s*)?git[ -]bisect\s+(\S+)\s*(.*)")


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
    logs = [_Reader(name)]
    for number, line in _mend(text):
        if comment := _COMMENT.match(line):
            logs[-1].comments.append(Verdict(comment[1], comment[2], number))
        elif command := _COMMAND.fullmatch(line):
            if command[1] == "start" and logs[-1].log.verdicts:
                logs.append(_Reader(name, logs[-1].take_comments()))
            logs[-1].command(command[1], command[2], number)
    found = [log for log in (reader.finish() for reader in logs) if log.verdicts]
    if not found:
        raise UsageError(f"{name} holds no verdict of `git bisect`", "Save the output of `git bisect log`.")
    said = [[verdict[:2] for verdict in log.verdicts] for log in found]
    longest = max(said, key=len)
    if any(verdicts != longest[: len(verdicts)] for verdicts in said):  # a mail may quote part of its own log
        lines = " and ".join(str(log.verdicts[0].line) for log in found)
        raise UsageError(f"{name} holds different bisections, at lines {lines}", "Keep just one in the file.")
    return found[said.index(longest)]


def _mend(text: str) -> list[tuple[int, str]]:
    """The lines without quoting, and joined again where a mailer broke a command."""
    lines: list[tuple[int, str]] = []
    for number, line in enumerate(text.replace("\xa0", " ").split("\n"), 1):
        unquoted = re.sub(r"^(\s*(>|&gt;|\|))+ ?", "", line).rstrip()
        line, previous = unquoted.strip(), lines[-1][1] if lines else ""
        fresh = line.startswith(("git bisect ", "# "))
        if previous.endswith("=") and not fresh and len(previous) < 2000:  # quoted-printable
            lines[-1] = (lines[-1][0], previous[:-1] + unquoted)
        elif _continues(previous, line):
            lines[-1] = (lines[-1][0], f"{previous} {line}")
        else:
            lines.append((number, line))
    return [(number, line.replace("=3D", "=").replace("=20", " ").strip()) for number, line in lines]


def _continues(previous: str, line: str) -> bool:
    if re.fullmatch(r"git bisect \S+", previous) and _ID.fullmatch(line):
        return True
    if re.fullmatch(r"# \S+:", previous) and line.startswith("["):
        return True
    return previous.startswith("git bisect start") and line.startswith("'") and len(previous) < 20_000


class _Reader:
    def __init__(self, name: str, comments: list[Verdict] | None = None) -> None:
        self.log = BisectLog()
        self.comments = comments or []  # since the last command
        self._name = name
        self._started = False

    def take_comments(self) -> list[Verdict]:
        comments, self.comments = self.comments, []
        return comments

    def command(self, word: str, rest: str, line: int) -> None:
        if word == "start":
            self._start(rest, line)
            return
        revisions = [revision.strip("'") for revision in rest.partition("#")[0].split()]
        known = word in (*_USUAL_TERMS, "skip", self.log.term_old, self.log.term_new)
        if word in OTHER_COMMANDS or not revisions or not (known or _ID.fullmatch(revisions[0])):
            return  # prose
        comments = self.take_comments()
        own = comments.pop() if comments and comments[-1].word == word else None
        if not self._started and not self.log.verdicts:
            self.log.verdicts += comments  # the start line is lost, and these were its ends
        if (
            own
            and len(revisions) == 1
            and (not _ID.fullmatch(revisions[0]) or own.revision.startswith(revisions[0]))
        ):
            revisions = [own.revision]
        self.log.verdicts += [Verdict(word, revision, line) for revision in revisions]

    def _start(self, rest: str, line: int) -> None:
        try:
            words = shlex.split(rest)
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
            elif not word.startswith("--"):
                revisions.append(word)
        # The comments hold the ids that the names had then. HEAD has moved since.
        comments = self.take_comments()[-len(revisions) :] if revisions else []
        self.comments = []
        if comments:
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
