"""Reads a fio job that was quoted in a mail, copied from a terminal, or written as a command line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.system import shell, text_files

Line = tuple[int, str]  # with its number in the file

_PROMPT = rf"{text_files.PROMPT}(?: +|$|(?=fio ))"
_COMMAND = re.compile(
    rf"(?P<prompt>{_PROMPT})?(?P<before>(?:[^ #;]{{1,200}} +){{0,40}}?)"
    r"`?(?:[^ =]{0,200}/)?fio(?:-?[\d.]+)? +"
    r"(?P<arguments>(?:[-\u2013\u2014]{1,2}[a-z]|\\|\S+\.(?:fio|job|ini)\b).*)"
)
_HARMLESS_BEFORE = re.compile(r"(?:.*: +)?(?:(?:sudo(?: +-[EHins]+)*|time|exec) +)*")
_JOB_LINE = re.compile(rf"(?!{_PROMPT})\[[^\]]+\] *([#;].*)?$|\w[\w-]* *=|include +\S+$")
_OTHER_COMMAND = re.compile(
    rf"(?!#){_PROMPT}\S|(sudo|mkfs\S*|u?mount|modprobe|echo|cd|sysctl|export) |(sync|done)$"
)
_FRAME = re.compile(rf"```\w*|(?!#){_PROMPT}(cat +\S+)?")
_MAIL = re.compile(r"^ *(>|&gt;)|^(From|Subject|Content-Transfer-Encoding): ", re.MULTILINE)
_NOT_FIOS_OWN = re.compile(r"\$(?!(?:ncpus|pagesize|mb_memory|jobname|jobnum|filenum|clientuid))(\w+)")

# Any other option takes the next word as its value.
_SWITCHES = re.compile(
    r"bs_unaligned|exitall(_on_error)?|fixedbufs|group_reporting|hipri|listen|new_group|norandommap|pingpong"
    r"|(refill|zero)_buffers|registerfiles|sqthread_poll|stonewall|wait_for_previous|thread|time_based"
    r"|userspace_reap|verify_only|minimal|append-terse|bandwidth-log|readonly|warnings-fatal|showcmd|parse-only"
)
# They are not options of a job, and change only what fio prints or reserves for itself.
_LEFT_OUT = re.compile(
    r"output(-format)?|minimal|append-terse|terse-version|eta(-interval|-newline)?|status-interval|debug"
    r"|(bandwidth|latency)-log|warnings-fatal|max-jobs|alloc-size|aux-path|idle-prof|showcmd|parse-only"
    r"|readonly|section"
)
# The command line takes the beginning of a name for the whole, and a job file does not.
_OFTEN_SHORTENED = ("numjobs", "group_reporting", "time_based", "ioengine", "runtime", "refill_buffers")


@dataclass(frozen=True)
class PastedJob:
    lines: Sequence[Line]  # as in a job file
    only: Sequence[str] = ()  # the jobs that --section names
    read_only: bool = False


def read(text: str, path: Path) -> PastedJob:
    lines = [(number, line.strip()) for number, line in text_files.numbered_lines(text)]
    lines = [(number, "" if _FRAME.fullmatch(line) else line) for number, line in lines]
    commands, others = _commands([line for line in lines if line[1]])
    # After a `#`, it is a comment if there is anything else to run, and else it follows root's prompt.
    live = [(number, one) for number, one in commands if not one.string.startswith("#")]
    if not live and not any(_JOB_LINE.match(line) for _, line in others):
        live = [(number, one) for number, one in commands if _HARMLESS_BEFORE.fullmatch(one["before"])]
    if not live or any(line.startswith("[") and _JOB_LINE.match(line) for _, line in others):
        return PastedJob(_without_prose(lines) if _MAIL.search(text) else lines)
    if len(live) > 1:
        raise UsageError(f"{path}:{live[1][0]}: this is a second command of fio", "Give one at a time.")
    number, command = live[0]
    if not _HARMLESS_BEFORE.fullmatch(command["before"]):
        raise _more_than_fio(f"{path}:{number}", command["before"])
    for place, line in others:
        is_option = not line.startswith("#") and re.search(r"(^| )--?[a-z][\w-]*=|^--[a-z]", line)
        if is_option or _JOB_LINE.match(line) or _OTHER_COMMAND.match(line):
            raise _more_than_fio(f"{path}:{place}", line)
    return _job_of(_words(command["arguments"], f"{path}:{number}"), f"{path}:{number}", number)


def of_arguments(arguments: str, path: Path, job_file: Path | None) -> PastedJob:
    """The job of fio's command line. Its options come before those of the job file that it may name."""
    words = _words(arguments, "benchmark.line")
    if job_file:
        words = [word for word in words if word.startswith("-") or Path(word).name != job_file.name]
    if missing := [word for word in words if re.fullmatch(r"[^-=][^=]*\.(fio|job|ini)", word)]:
        raise UsageError(
            f"the line names the job file {missing[0]}, "
            + ("and another one" if job_file else "and there is no such file"),
            "Put all jobs into one file." if job_file else "Check the path.",
        )
    job = _job_of(words, "benchmark.line", 1)
    return replace(job, lines=[*job.lines, (1, f"include {job_file.name}")]) if job_file else job


def _job_of(words: list[str], place: str, number: int) -> PastedJob:
    options = list(_options(words, place))
    job = [
        f"[{value}]" if name == "name" else name if value is None else f"{name}={value}"
        for name, value in options
        if not _LEFT_OUT.fullmatch(name)
    ]
    only = [value or "" for name, value in options if name == "section"]
    return PastedJob([(number, line) for line in job], only=only, read_only="readonly" in dict(options))


def _commands(lines: Sequence[Line]) -> tuple[list[tuple[int, re.Match[str]]], list[Line]]:
    """The commands of fio, each joined into one line, and all other lines."""
    found: list[tuple[int, list[str]]] = []
    others, is_open, last = [], False, 0
    for number, line in lines:
        # A lone word right below may be the rest of one that a terminal broke, so it is not passed over.
        is_rest = number == last + 1 and re.fullmatch(r"(?!fio-)[a-z0-9/_][\w/.-]*", line)
        last = number
        if is_open and (_continues(found[-1][1][-1], line) or is_rest):
            found[-1][1].append(line)
        elif is_open := "fio" in line and not _JOB_LINE.match(line) and bool(_COMMAND.match(line)):
            found.append((number, [line]))
        else:
            others.append((number, line))
    joined = [(number, re.sub(r"(?<=\w)\\\n(?!-)|(?<=[-=])\n", "", "\n".join(one))) for number, one in found]
    joined = [(number, re.sub(r"\\?\n|\\$", " ", line)) for number, line in joined]
    return [(number, match) for number, line in joined if (match := _COMMAND.match(line))], others


def _continues(before: str, line: str) -> bool:
    """Mail programs break a line at a space or after a hyphen, and add no backslash."""
    if before.startswith("#") and line.startswith("#"):
        return False
    last = re.fullmatch(r"--?([a-z][\w-]*)", before.rpartition(" ")[2])
    wants_value = bool(last and not _SWITCHES.fullmatch(_in_full(last[1])))
    return (
        wants_value or before.endswith(("\\", "-", "=")) or bool(re.match(r"[-\u2013\u2014]{1,2}[a-z]", line))
    )


def _words(arguments: str, place: str) -> list[str]:
    """Up to a comment, a pipe or a redirection."""
    text = re.sub(r"(?<!\S)[\u2013\u2014]-?", "--", text_files.plain_characters(arguments))
    text = re.sub(r"\$\(nproc\)|`nproc`", "$ncpus", text).replace(" \\ -", " -")
    text = text.strip().removesuffix("`") if text.count("`") == 1 else text
    if "$(" in text or "`" in text:
        raise UsageError(f"{place}: the command line needs a shell to run a command", "Put its result there.")
    text = _NOT_FIOS_OWN.sub(r"${\1}", f"fio {text}")
    if mark := shell.unclosed(text):
        raise UsageError(
            f"{place}: no closing quotation or bracket for {mark}", "Check the quotes and backslashes."
        )
    pipeline, *others = shell.joined_by(shell.parse(text), shell.PIPES)
    if others:
        raise _more_than_fio(place, text[others[0][0].start :])
    return pipeline[0].argv[1:]


def _options(words: list[str], place: str) -> Iterator[tuple[str, str | None]]:
    words = words[::-1]
    while words:
        if not (word := words.pop()).startswith("-"):
            raise UsageError(
                f"{place}: {word[:60]!r} is no option of fio's command line",
                "If it is a job file, give that file itself, with the other options written into it.",
            )
        name, equals, value = word.lstrip("-").partition("=")
        name = _in_full(name)
        takes = r"[01]" if _SWITCHES.fullmatch(name) else r"(?!-+[a-z]).*"
        if not equals and words and re.fullmatch(takes, words[-1]):
            equals, value = "=", words.pop()
        if re.fullmatch(r"client|server|daemonize|remote-config|trigger.*", name):
            raise UsageError(f"{place}: --{name} cannot be used, since fio runs by itself in the guest")
        if re.search("[#;]", value) and name != "description":
            raise UsageError(
                f"{place}: a fio job cannot hold the `;` or `#` in --{name}",
                "A shell command belongs in `benchmark.before_run`.",
            )
        if name == "name" and not value:
            raise UsageError(f"{place}: --name has no value")
        yield name, value if equals else None


def _in_full(name: str) -> str:
    return next((one for one in _OFTEN_SHORTENED if len(name) > 4 and one.startswith(name)), name)


def _more_than_fio(place: str, text: str) -> UsageError:
    return UsageError(
        f"{place}: this is not a part of fio's command line: {text.strip()[:60]!r}",
        "The file may hold one command of fio, with a backslash where a line goes on. Other commands belong "
        "in `benchmark.setup`, and variables in `benchmark.env`.",
    )


def _without_prose(lines: Sequence[Line]) -> Sequence[Line]:
    """What a mail says before and after the job. Prose within it is refused, like any other stray line."""
    texts = [text for _, text in lines]
    own = [index for index, text in enumerate(texts) if _JOB_LINE.match(text)]
    if not own:
        return lines
    first, end = own[0], own[-1] + 1
    while first and _SWITCHES.fullmatch(texts[first - 1]):
        first -= 1
    for index in range(end, len(texts)):
        # Right below the job, a line that starts with a small letter is taken for an option.
        word = re.split("[#;]", texts[index])[0].strip()
        if re.fullmatch(r"[a-z]+(_[a-z]+)+", word) or _SWITCHES.fullmatch(word):
            end = index + 1
        elif index == end and word[:1].islower():
            end += 1
        elif word:
            break
    return lines[first:end]
