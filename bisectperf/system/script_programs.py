"""Finds the programs that shell text starts, behind such wrappers as `taskset`, `perf stat` and `sh -c`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bisectperf.system import shell
from bisectperf.system.shell import ASSIGNMENT, PIPES, Command, Word

SHELL = re.compile(r"(ba|da|a|k|z)?sh")
SHELL_SUFFIXES = (".sh", ".bash")
LANGUAGES = {".py": "python3", ".pl": "perl", ".rb": "ruby"}
INTERPRETER = re.compile(rf"{SHELL.pattern}|python[\d.]*|perl|ruby")  # its first operand is always a file
SCRIPT_SUFFIXES = (*SHELL_SUFFIXES, *LANGUAGES, ".fio", ".job", ".lua", ".sql")
PROGRAM_SUFFIXES = (*SCRIPT_SUFFIXES, ".awk", ".bt", ".c", ".js", ".mk")
_RUNS_FILES = re.compile(rf"{INTERPRETER.pattern}|\.|source|node|lua|[gm]?awk|bpftrace|fio")

# These are built into the shell, and have no effect on what a later name means.
_SIMPLE_BUILTIN = re.compile(r":|\[|cd|echo|false|kill|printf|pwd|read|set|test|true|ulimit|umask|wait")
# This is the rest of the shell's language, including what bash adds where it serves as `sh`.
_OTHER_BUILTIN = re.compile(
    r"[.!{}]|\[\[|alias|[bf]g|break|builtin|case|command|continue|declare|disown|eval|exit|export|for|function"
    r"|getopts|hash|if|jobs|let|local|mapfile|popd|pushd|readonly|return|shift|shopt|source|times|trap|type"
    r"|typeset|unalias|unset|until|while"
)
# These start another program. Each has the letters and the long names of its options that take a value,
# or else a _.
_WRAPPERS = {
    **dict.fromkeys(("eatmydata", "exec", "nohup", "prlimit", "setsid"), "_"),
    "cgexec": "g",
    "chrt": "DPT",
    "doas": "u",
    "env": "Cu chdir unset",
    "flock": "Ew timeout",
    "ionice": "cn class classdata",
    "ip netns exec": "_",
    "ip vrf exec": "_",
    "ltrace": "eo",
    "nice": "n adjustment",
    "nsenter": "t target",
    "numactl": "CNPimp cpunodebind interleave membind physcpubind preferred",
    "perf record": "CFGcejmo call-graph count cpu event freq output",
    "perf stat": "CDGIMeorx cgroup cpu delay event field-separator metrics output post pre repeat",
    "perf trace": "Cemo event output",
    "setarch": "_",
    "stdbuf": "eio",
    "strace": "EPSeos",
    "sudo": "gu group user",
    "systemd-run": "Epu property setenv slice unit",
    "taskset": "_",
    "time": "fo format output",
    "timeout": "ks kill-after signal",
    "trace-cmd record": "Pbeglnop",
    "unshare": "GRSw",
}
_WITH_OPERAND = ("chrt", "flock", "ip netns exec", "ip vrf exec", "setarch", "taskset", "timeout")
_LEFT_OUT = ("doas", "sudo", "time")
_MOST_DEPTH = 3  # of `sh -c`
_EXPANSION = "bisectperf_expansion_{}_"


@dataclass(frozen=True)
class Call:
    """A simple command, split around its program. The words are as they were written."""

    variables: tuple[str, ...]  # the assignments in front
    wrapping: tuple[tuple[str, ...], ...]  # each wrapper, such as taskset, with its arguments
    program: str  # empty if the command has only assignments
    arguments: tuple[str, ...]
    is_timed: bool = False

    @property
    def path(self) -> str:
        return shell.unquoted(self.program)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def wrappers(self) -> list[str]:
        return [word for wrapper in self.wrapping for word in wrapper]

    @property
    def wrapper_names(self) -> list[str]:
        return [_name_of(wrapper[0]) for wrapper in self.wrapping]

    @property
    def words(self) -> list[str]:
        return [*self.variables, *self.wrappers, *filter(None, [self.program]), *self.arguments]


def call_of(command: Command) -> Call:
    """`sudo` and `time` are left out."""
    words = [word.text for word in command.words] if command.kind == "simple" else []
    variables, wrapping, is_timed, place = list[str](), list[list[str]](), bool(command.time), 0
    while place < len(words):
        name, end = _wrapper_at(words, place)
        if ASSIGNMENT.match(words[place]):
            (wrapping[-1] if wrapping else variables).append(words[place])
            end = place + 1
        elif name in _LEFT_OUT:
            is_timed |= name == "time"
        elif name and end < len(words):
            wrapping.append(words[place:end])
        else:
            break
        place = end
    program, *arguments = words[place:] or [""]
    return Call(tuple(variables), tuple(map(tuple, wrapping)), program, tuple(arguments), is_timed)


def script_among(program: str, arguments: Sequence[str]) -> str:
    """The argument that the program runs, if it is one that runs files."""
    operands = (word for word in arguments if not word.startswith("-"))
    return next(operands, "") if _RUNS_FILES.fullmatch(posixpath.basename(program)) else ""


def inline_script(command: Command) -> Word | None:
    """The word after `sh -c`."""
    call = call_of(command)
    words = command.words[len(command.words) - len(call.arguments) - 1 :] if call.program else []
    for place, word in enumerate(words if call.name in ("find", "xargs") else words[:1]):
        if SHELL.fullmatch(posixpath.basename(word.value)):
            for option, script in zip(words[place + 1 :], words[place + 2 :], strict=False):
                if re.fullmatch(r"-[a-z]*c[a-z]*", option.value):
                    return script
                if not option.value.startswith("-") and option.value != "pipefail":
                    break
    return None


def commands(text: str, depth: int = 0) -> Iterator[Command]:
    """Every simple command, also those after `sh -c`."""
    for command in shell.commands(text):
        yield command
        if depth < _MOST_DEPTH and (script := inline_script(command)):
            yield from commands(script.value, depth + 1)


def with_script_changed(script: Word, change: Callable[[str], str]) -> tuple[int, int, str]:
    """An edit of the word after `sh -c`. The outer shell still expands what it did before."""
    text = "".join(_EXPANSION.format(at) if at % 2 else one for at, one in enumerate(script.pieces))
    if (changed := change(text)) == text:
        return script.start, script.start, ""
    quoted = "'" + changed.replace("'", "'\\''") + "'"
    quoted = re.sub(_EXPANSION.format(r"(\d+)"), lambda at: f"'\"{script.pieces[int(at[1])]}\"'", quoted)
    return script.start, script.end, quoted


def is_expansion(word: str) -> bool:
    """Whether the word stands for one of the outer shell's, in a script that is being changed."""
    return bool(re.fullmatch(_EXPANSION.format(r"\d+"), word))


def first_programs(script: str) -> list[str]:
    """Those that it is sure to start before anything in it could install one, as they are written."""
    found: list[str] = []
    for chain in shell.joined_by([] if shell.unclosed(script) else shell.parse(script), (*PIPES, "&&", "||")):
        if any(command.ending == "||" for command in chain):  # the script handles a failure
            break
        for pipeline in shell.joined_by(chain, PIPES):
            calls = [*map(call_of, pipeline)]
            names = [name for call in calls for name in (*(one[0] for one in call.wrapping), call.program)]
            if (
                any(command.kind != "simple" or command.is_negated for command in pipeline)
                or any(word.startswith("PATH=") for call in calls for word in call.words)
                or any(_OTHER_BUILTIN.fullmatch(name) or re.search(r"\$\(|`", name) for name in names)
            ):
                return found
            found += [name for name in names if name and not is_builtin(name)]
            if not {"sync", "sleep"}.issuperset(found) or "cd" in names or any(c.inner for c in pipeline):
                return found
    return found


def is_builtin(name: str) -> bool:
    return bool(_SIMPLE_BUILTIN.fullmatch(name) or _OTHER_BUILTIN.fullmatch(name)) or name == "exec"


def _name_of(word: str) -> str:
    return re.sub(r"^(/usr)?/s?bin/|^\\", "", word)


def _wrapper_at(words: Sequence[str], start: int) -> tuple[str, int]:
    """Its name, or an empty string, and the place of the first word after its own."""
    names = (" ".join([_name_of(words[start]), *words[start + 1 : start + count]]) for count in (1, 2, 3))
    if not (name := next((name for name in names if name in _WRAPPERS), "")):
        return "", start
    letters, *long_names = _WRAPPERS[name].split()
    with_value = "|".join([f"-[^-{letters}]*[{letters}]", *(f"--{one}" for one in long_names)])
    place, wants_operand = start + len(name.split()), name in _WITH_OPERAND
    while place < len(words) and (words[place].startswith("-") or wants_operand):
        wants_operand &= words[place].startswith("-") and (name, words[place]) != ("setarch", "-R")
        place += 2 if re.fullmatch(with_value, words[place]) else 1
    return name, place
