"""Reads a command line as it is pasted from a mail or a terminal."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, replace

from bisectperf.bench.line import shell_syntax
from bisectperf.bench.line.shell_syntax import ASSIGNMENT, Command
from bisectperf.bench.tools.options import unquoted

LIMIT_BYTES = 32 << 10

_QUOTE_MARKS = re.compile(r"^(?: *>)+ ", re.MULTILINE)
# The robot that tests Linux puts the date and the time in front of each command in its logs.
_PROMPT = re.compile(
    r"^ *(?:(?:\[[\w.-]+@[^\]\n]{1,200}\]|[\w.-]+[@:]\S{0,200}?|~\S{0,200}?)? ?[$%] +"
    r"|(?:\[[\w.-]+@[^\]\n]{1,200}\]|[\w.-]+[@:]\S{0,200}?) ?# +|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d +)",
    re.MULTILINE,
)
_TYPOGRAPHY = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\xa0": " ", "\u202f": " ", "\r": None}
    | dict.fromkeys("\u200b\ufeff")
)
# They are left out, each with those of its options that take a value.
_LEFT_OUT = {"sudo": ("-u", "-g", "--user", "--group"), "time": ("-f", "-o", "--format", "--output")}
# These start the program, and change only where or how it runs.
_WRAPPERS = ("taskset", "numactl", "nice", "ionice", "chrt", "env", "stdbuf", "timeout", "nohup", "exec")
_WRAPPERS_WORD = re.compile(r"-.*|[\d,:.!+-]+[smh]?|all|idle|best-effort|realtime|[A-Za-z_]\w*=.*", re.DOTALL)


@dataclass(frozen=True)
class Call:
    """One command, split around its program."""

    variables: tuple[str, ...]  # the assignments in front
    wrappers: tuple[str, ...]  # such as taskset, with its arguments
    program: str  # empty if the command has only assignments
    arguments: tuple[str, ...]

    @property
    def path(self) -> str:
        return unquoted(self.program)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def wrapper_names(self) -> list[str]:
        return [name for name in map(_name_of, self.wrappers) if name in _WRAPPERS]

    @property
    def words(self) -> list[str]:
        return [*self.variables, *self.wrappers, *filter(None, [self.program]), *self.arguments]


def read(line: str) -> list[Command]:
    """Its commands, without prompts, `sudo` and `time`. Raises ValueError."""
    if len(line.encode(errors="replace")) > LIMIT_BYTES or "\0" in line:
        raise ValueError(f"a line is text of at most {LIMIT_BYTES >> 10} KiB; put more into a script")
    found = shell_syntax.commands(_as_typed(line))
    if any(re.match(r"\d?<<(?!<)", one) for command in found for one in command.redirections):
        raise ValueError("a line cannot hold a here-document; put it into a script")
    found = [replace(command, words=call_of(command).words) for command in found]
    if not any(call_of(command).program for command in found):
        raise ValueError("it has no command")
    if found[-1].ending in ("&&", "||", "|"):
        raise ValueError(f"nothing follows its {found[-1].ending}")
    return [*found[:-1], replace(found[-1], ending=")" if found[-1].ending == ")" else "")]


def call_of(command: Command) -> Call:
    words, variables, wrappers = list(command.words), list[str](), list[str]()
    while words:
        name = _name_of(words[0])
        if ASSIGNMENT.match(words[0]):
            (wrappers if wrappers else variables).append(words.pop(0))
        elif name in _LEFT_OUT:
            del words[0]
            while words and words[0].startswith("-"):
                del words[: 2 if words[0] in _LEFT_OUT[name] else 1]
        elif name in _WRAPPERS and 0 < (count := _length_of_wrapper(name, words)) < len(words):
            wrappers += words[:count]
            del words[:count]
        else:
            break
    return Call(tuple(variables), tuple(wrappers), "".join(words[:1]), tuple(words[1:]))


def _name_of(word: str) -> str:
    return re.sub(r"^(/usr)?/s?bin/", "", word)


def _length_of_wrapper(name: str, words: list[str]) -> int:
    count = 1
    while count < len(words) and (
        words[count].startswith("-") if name == "taskset" else _is_wrappers_word(words, count)
    ):
        count += 1
    return count + (name == "taskset")  # its mask or list may look like anything


def _is_wrappers_word(words: list[str], place: int) -> bool:
    is_variable = words[place - 1].startswith("-") and re.fullmatch(r'"?\$[^/]*', words[place])
    return bool(is_variable or _WRAPPERS_WORD.fullmatch(words[place]))


def _as_typed(line: str) -> str:
    text = re.sub(r"\A```\w*\n|\n```\Z", "", line.translate(_TYPOGRAPHY).strip())
    # A quoted reply has these marks on every line, and a terminal on each continued one.
    text = _QUOTE_MARKS.sub("", text) if text.startswith(">") else re.sub(r"\\ *\n> ", "\\\n", text)
    text = re.sub(r"\A`([^`]*)`\Z", r"\1", _PROMPT.sub("", text))
    if all(one.lstrip().startswith("#") for one in re.split(r"(?<!\\)\n(?! *-)", text)):
        text = re.sub(r"(?m)^ *# *", "", text)  # with nothing else to run, that was root's prompt
    text = re.sub(r"(?<!\S)-?[\u2013\u2014]-?(?=[A-Za-z](\w|-)?)", lambda at: "--" if at[1] else "-", text)
    text = re.sub(r"\\ +(?=\n|-)|\\\Z", lambda at: " " if at.string[at.end() :][:1] != "\n" else "\\", text)
    return re.sub(r"(?<!\\)\n *(?=-)", " ", text)  # a mail program has broken the line before an option
