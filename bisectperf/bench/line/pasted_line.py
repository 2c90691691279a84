"""Reads a command line as it is pasted from a mail or a terminal."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from bisectperf.system import host, process, script_programs, shell, text_files
from bisectperf.system.machine import STEP_TIMEOUT_S
from bisectperf.system.script_programs import call_of
from bisectperf.system.shell import PIPES, Command

LIMIT_BYTES = 32 << 10

_QUOTE_MARKS = re.compile(r"^(?: *>)+(?: |$)", re.MULTILINE)
_ARROW_PROMPT = r"➜(?: +\S+ git:\(\S+\)(?: ✗)?|  \S+| ~\S*)?|❯"  # of zsh's themes
# The robot that tests Linux puts the date and the time in front of each command in its logs.
_PROMPT = re.compile(
    rf" *(?:(?!#)(?P<shell>{text_files.PROMPT}|{_ARROW_PROMPT})(?: +|$)"
    r"|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d +)"
)
_PRINTS_NOTHING = re.compile(r"(?:cd|export) [^;&|\n]*")
_ROOTS_PROMPT = re.compile(r" *# *")
_OPTION = re.compile(r"\s*[-\u2013\u2014]{1,2}[A-Za-z]")
# No command begins like these lines do.
_OUTPUT = re.compile(
    r"\s*(?:[A-Za-z][\w./ -]{0,60}:(?:\s|$)|[A-Z][a-z]+(?: +[^\s-]\S*){2}"
    r"|\d[\d.,+]*(?:\s|$)|real\s+\d|[-=]{3})"
)
_CONSTANT = re.compile(r"\$(?:\(\([\d\s()*/%+<>-]+\)\)|\[[\d\s()*/%+<>-]+\])")
_COMMENT = re.compile(r"""(\\.|'[^']*'?|"(?:\\.|[^"\\])*+"?)|(?<!\S)#.*""")
_MOST_CONTINUED = 200  # lines of one command


@functools.cache
def read(line: str) -> str:
    """Its commands, without prompts, output, comments and `sudo`. Raises ValueError."""
    if len(line.encode(errors="replace")) > LIMIT_BYTES or "\0" in line:
        raise ValueError(f"a line is text of at most {LIMIT_BYTES >> 10} KiB; put more into a script")
    text = _as_typed(line)
    if mark := shell.unclosed(text):
        raise ValueError(f"it has a {mark} that is never closed")
    outermost = shell.parse(text)
    found = [*shell.walk(outermost)]
    if any(re.fullmatch(r"\d?<<-?", to.operator) for command in found for to in command.redirections):
        raise ValueError("a line cannot hold a here-document; put it into a script")
    if not any(call_of(command).program for command in found):
        raise ValueError("it has no command")
    if outermost[-1].ending in (*PIPES, "&&", "||"):
        raise ValueError(f"nothing follows its {outermost[-1].ending}")
    # A `time` in front of the whole line says nothing, and neither does the `&` of its only job.
    is_one = len(shell.joined_by(outermost, PIPES)) == 1
    edits = [*_plain_commands(outermost, outermost[0] if is_one else None)]
    first, last = outermost[0], outermost[-1]
    edits.append((0, first.time.start if first.time and not is_one else first.start, "! " * first.is_negated))
    if not shell.has_error(text):  # or else the shell is to say what is wrong with all of it
        has_jobs = last.ending == "&" and any(one.ending == "&" for one in found if one is not last)
        edits.append((last.end, len(text), " &" * has_jobs))
    return shell.edited(text, edits)


def split(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is no comment, with those that continue it, and after its number."""
    start, parts = 0, list[str]()
    for number, line in enumerate(text_files.plain_characters(text).split("\n"), 1):
        line = _QUOTE_MARKS.sub("", line)
        prompt = _PROMPT.match(line)
        line = _COMMENT.sub(lambda found: found[1] or "", line[prompt.end() if prompt else 0 :]).rstrip()
        if not line or line.startswith("```"):
            continue
        if parts and not (parts[-1].endswith(("\\", "|", "&&")) or _OPTION.match(line)):
            yield start, "\n".join(parts)
            parts = []
        start = start if parts else number
        parts.append(line)
    if parts:
        yield start, "\n".join(parts)


def _plain_commands(sequence: Sequence[Command], untimed: Command | None) -> Iterator[tuple[int, int, str]]:
    for command in sequence:
        if command.kind != "simple":
            yield from _plain_commands(command.inner, None)
        elif (call := call_of(command)).words:
            words = [_CONSTANT.sub(_worked_out, word) if "'" not in word else word for word in call.words]
            time = ["time"] * (call.is_timed and command is not untimed)
            text = " ".join([*time, *words, *map(str, command.redirections)])
            yield command.start, command.end, text.replace("\\\n", "")


def _worked_out(arithmetic: re.Match[str]) -> str:
    """Only bash knows `**`, and the arguments of fio and sysbench pass through no shell at all."""
    if not host.find_program("bash"):
        return arithmetic[0]
    result = process.run(["bash", "-c", f"echo {arithmetic[0]}"], timeout_s=STEP_TIMEOUT_S)
    return result.text.strip() if result.ok else arithmetic[0]


def _as_typed(line: str) -> str:
    text = text_files.plain_characters(line).replace("\r\n", "\n").replace("\r", "\n").strip()
    text = re.sub(r"\A```\w*\n|\n```\Z", "", text)
    text = _QUOTE_MARKS.sub("", text) if text.startswith(">") else text
    text = "\n".join(_without_output(re.sub(r"\A`([^`]*)`\Z", r"\1", text).split("\n")))
    text = re.sub(r"\A`([^`]*)`\Z", r"\1", text)
    text = re.sub(r"(?<!\S)-?[\u2013\u2014]-?(?=[A-Za-z](\w|-)?)", lambda at: "--" if at[1] else "-", text)
    text = re.sub(r"\\ +(?=\n|-)|\\\Z", lambda at: " " if at.string[at.end() :][:1] != "\n" else "\\", text)
    return re.sub(r"(?<!\\)\n *(?=-)", " ", text)  # a mail program has broken the line before an option


def _without_output(lines: Sequence[str]) -> list[str]:
    """The commands of a terminal's text, each with the lines that continue it."""
    has_prompts = any(map(_PROMPT.match, lines))
    is_root = not has_prompts and _has_roots_prompt(lines)
    typed: list[str] = []
    is_output = awaits_prompt = False
    for line in lines:
        prompt = (_ROOTS_PROMPT if is_root else _PROMPT).match(line)
        command = line[prompt.end() :] if prompt else line
        if typed and not is_output and (_is_open(typed[-1]) or _OPTION.match(line)):
            typed[-1] += "\n" + re.sub(r"^> ", "", command)  # a terminal marks the lines that continue
        elif prompt and not (is_root and typed and _is_output(command)):
            typed.append(command)
            is_output = False
            awaits_prompt = bool(prompt.groupdict().get("shell")) and not _PRINTS_NOTHING.fullmatch(command)
        elif awaits_prompt:
            is_output = True  # even if it begins with the name of a program, as `read 512 MB/s` does
        elif not typed and line.rstrip().endswith(":"):
            continue  # the sentence that leads up to it
        elif is_output and (has_prompts or is_root or _OUTPUT.match(line) or not line.strip()):
            continue
        elif not (is_output := bool(typed) and _is_output(line, has_prompts or is_root or is_output)):
            typed.append(line)
    return typed


def _has_roots_prompt(lines: Sequence[str]) -> bool:
    """A `#` is that if there is nothing else to run, and otherwise begins a comment."""
    if not (prompt := _ROOTS_PROMPT.match(lines[0])):
        return False
    others = (
        line
        for before, line in itertools.pairwise(lines)
        if line.strip() and not re.match(r" *#|> ", line)
        if not (before.rstrip().endswith("\\") or _OPTION.match(line))
    )
    other = next(others, "")
    return not other or _is_output(other, not _is_output(lines[0][prompt.end() :], lacks_prompt=True))


def _is_output(line: str, lacks_prompt: bool = False) -> bool:
    """Where a prompt is expected, a line without is a command only if it starts a program of this host."""
    name = line.split()[0] if line.strip() else "true"
    is_command = bool(
        re.fullmatch(r"\./[\w./-]+|[A-Za-z_]\w*=\S*", name)
        or script_programs.is_builtin(name)
        or name in ("sudo", "time")
        or (re.match(r"\s*[\w.+/-]{1,200} +\S", line) and host.find_program(name))
    )
    is_version = bool(re.match(r"\s*\S+ +(?:[Vv](?:ersion)? ?)?\d+\.\d+(?:\.\d| \()", line))
    return is_version or (not is_command and (lacks_prompt or bool(_OUTPUT.match(line))))


def _is_open(command: str) -> bool:
    if command.rstrip().endswith("\\") or command.count("\n") > _MOST_CONTINUED:
        return True
    return shell.has_error(command)
