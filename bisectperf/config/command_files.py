"""Finds the files of this host that the user's commands name, and those that their scripts name in turn."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bisectperf.config.settings import Settings
from bisectperf.system import credentials, host, shell
from bisectperf.system.script_programs import PROGRAM_SUFFIXES, SHELL_SUFFIXES, script_among

Use = Literal["data", "program", "output"]  # where a file is named in several ways, the last of these holds

_USES: tuple[Use, ...] = ("data", "program", "output")
_WRITERS = ("rm", "tee", "touch", "truncate")
_COPIERS = ("cp", "install", "ln", "mv")
_READS_NO_FILE = ("echo", "printf", ":")
_VARIABLE = re.compile(r"\$\{?(\w+)(?::?[-=](.*))?\}?")
_LOOP = re.compile(r"for\s+\w+\s+in\s([^;\n]*)")
_USED_VARIABLE = re.compile(r"""\$\{?([A-Za-z_]\w*)|["']([A-Z][A-Z\d_]+)["']""")  # the second as in getenv
# These are bisectperf's own, or differ between two logins of a user.
_OF_THE_LOGIN = re.compile(
    r"(BISECTPERF|SSH|SUDO|XDG|LC|BASH|TMUX)(_.*)?|HOME|PATH|(OLD)?PWD|TMPDIR|USER|LOGNAME|HOSTNAME|SHELL|SHLVL"
    r"|TERM|DISPLAY|COLUMNS|LINES|LANG|RANDOM|_"
)
_UNKNOWN = "\0"
_FILE_LIMIT_BYTES, _SCRIPT_LIMIT_BYTES = 256 << 20, 256 << 10
_MOST_MATCHES, _MOST_FILES, _MOST_FOLDERS, _LONGEST_NAME = 100, 1000, 20, 1000


@dataclass(frozen=True)
class NamedFile:
    use: Use  # a program is anything that is run, such as a script or a job file
    sections: frozenset[str]  # whose commands name it


def find(settings: Settings) -> dict[Path, NamedFile]:
    return Search(settings).files


class Search:
    """A build starts in its checkout, and the commands of a guest that boots see none of the host's files."""

    def __init__(self, settings: Settings) -> None:
        self.files: dict[Path, NamedFile] = {}
        own = {
            name: value for name, value in os.environ.items() if not name.startswith(("BISECTPERF_", "PWD"))
        }
        folder = Path(os.path.normpath(settings.folder))
        reader = _Reader(self.files, "build", {**own, "BISECTPERF_CONFIG_DIR": str(folder)}, [])
        for _, command in settings.build.shell_commands():
            reader.read_shell(command, None)
        self._used = {"build": reader.used_variables, "benchmark": set[str]()}
        boots = settings.guest.boots
        for benchmark in (one for one in settings.measured if one.keys_on_host or not boots):
            reader = _Reader(self.files, "benchmark", dict(own), [folder])
            reader.assign(benchmark.env)
            for key, command in benchmark.shell_commands():
                if key in benchmark.keys_on_host or not boots:
                    reader.read_shell(command, None)
            self._used["benchmark"] |= reader.used_variables - benchmark.env.keys()

    def inherited_variables(self, section: str) -> dict[str, str | None]:
        """What the user's environment holds for each variable that the commands use, but for credentials."""
        return {
            name: os.environ.get(name)
            for name in sorted(self._used.get(section, ()))
            if not (_OF_THE_LOGIN.fullmatch(name) or credentials.is_secret(name, "a-value"))
        }


class _Reader:
    def __init__(
        self, found: dict[Path, NamedFile], section: str, variables: dict[str, str], folders: list[Path]
    ) -> None:
        self.found, self._section, self._variables = found, section, variables
        self.used_variables: set[str] = set()
        self._folders = folders  # in which a command may run
        self._read: set[Path] = set()

    def assign(self, env: Mapping[str, str]) -> None:
        for name, value in env.items():
            pieces = re.split(r"(\$\w+|\$\{\w+\})", value)
            self._variables[name] = self._expand(shell.Word(value, 0, tuple(pieces)), None)

    def read_shell(self, text: str, script: Path | None) -> None:
        self._note_variables(text)
        for command in shell.walk(shell.parse(text)):
            if command.kind == "loop" and (loop := _LOOP.match(text, command.start)):
                for word in (word for one in shell.parse(f": {loop[1]}") for word in one.words[1:]):
                    self._note(self._expand(word, script), "data")
            words = [self._expand(word, script) for word in command.words]
            assignments = list(itertools.takewhile(shell.ASSIGNMENT.match, words[words[:1] == ["export"] :]))
            self._variables |= {name: value for name, _, value in (one.partition("=") for one in assignments)}
            for one in command.redirections:
                self._note(self._expand(one.target, script), "output" if ">" in one.operator else "data")
            if command.kind == "simple" and (argv := words[len(words) - len(command.argv) :]):
                self._read_arguments(*argv)
        # The words inside a quoted command are no arguments.
        for name in _names_in(re.sub(r"(?m)(^|\s)#.*", "", text)):
            self._note(name, None)

    def _note_variables(self, text: str) -> None:
        self.used_variables |= {bare or quoted for bare, quoted in _USED_VARIABLE.findall(text)}

    def _read_arguments(self, program: str, *arguments: str) -> None:
        name = os.path.basename(program)  # noqa: PTH119
        self._note(program if "/" in program else str(host.find_program(program) or ""), "program")
        operands = [word for word in arguments if not word.startswith("-")]
        if name in ("cd", "pushd", "make"):
            named = [path for word in operands for path in self._paths(word) if path.is_dir()]
            self._folders += [path for path in named if path not in self._folders]
        if name == "make":
            self._note("Makefile", "program")
        self._note(script_among(name, arguments), "program", is_shell=name.endswith(("sh", ".", "source")))
        if name in _COPIERS and operands:
            self._note(operands[-1], "output")
        for word in () if name in _READS_NO_FILE else arguments:
            self._note(re.sub(r"^[\w.-]+=", "", word), "output" if name in _WRITERS else "data")

    def _expand(self, word: shell.Word, script: Path | None) -> str:
        def value(piece: str) -> str:
            if script and re.search(r"\$\{?(0|BASH_SOURCE)", piece):  # as in $(dirname "$0")
                return str(script.parent)
            variable = _VARIABLE.fullmatch(piece.removesuffix("}"))
            if piece == "$(pwd)" or (variable and variable[1] == "PWD"):
                return "."
            return self._variables.get(variable[1], variable[2] or _UNKNOWN) if variable else _UNKNOWN

        pieces = (value(piece) if place % 2 else piece for place, piece in enumerate(word.pieces))
        return "".join(pieces)[:_LONGEST_NAME]

    def _paths(self, name: str) -> Iterator[Path]:
        """An unknown part within a file's name matches anything, as in `jobs/$name.fio`."""
        folder, _, last = name.rpartition("/")
        if not name or _UNKNOWN in folder or (_UNKNOWN in last and last.strip(_UNKNOWN) == ""):
            return
        pattern = os.path.expanduser(name.replace(_UNKNOWN, "*"))  # noqa: PTH111
        for start in [Path("/")] if pattern.startswith("/") else tuple(self._folders):
            matches = glob.iglob(pattern, root_dir=start)  # noqa: PTH207
            for match in (pattern, *itertools.islice(matches, _MOST_MATCHES)):
                if os.path.exists(path := os.path.normpath(start / match)):  # noqa: PTH110
                    yield Path(path)

    def _note(self, name: str, use: Use | None, is_shell: bool = False) -> None:
        """Without a use, the file counts only if it plainly is a program."""
        for path in self._paths(name):
            if not (path.is_file() and os.access(path, os.R_OK)) or host.is_of_the_system(path):
                continue
            if path.stat().st_size > _FILE_LIMIT_BYTES or len(self.found) >= _MOST_FILES:
                continue
            with path.open("rb") as file:
                data = file.read(_SCRIPT_LIMIT_BYTES)
            is_program = path.suffix in PROGRAM_SUFFIXES or data.startswith((b"#!", b"\x7fELF"))
            if not (own := "program" if is_program and use != "output" else use):
                continue
            known = self.found.get(path, NamedFile(own, frozenset()))
            own = max(own, known.use, key=_USES.index)
            self.found[path] = replace(known, use=own, sections=known.sections | {self._section})
            if own == "program" and path not in self._read and b"\0" not in data:
                self._read.add(path)
                self._read_script(path, data.decode(errors="replace"), is_shell)

    def _read_script(self, path: Path, text: str, is_shell: bool) -> None:
        if text.startswith("#!"):
            is_shell |= bool(re.match(r"#!.*sh\b", text))
        if is_shell or (not text.startswith("#!") and path.suffix in ("", *SHELL_SUFFIXES)):
            self.read_shell(text, path)
            return
        self._note_variables(text)
        names = _names_in(text)
        folders = [path.parent, *self._folders]  # a script may join a path from its parts
        for folder in itertools.islice(folders, _MOST_FOLDERS):
            inner = (folder / name for name in names if name[0] not in "./")
            folders += [one for one in inner if one not in folders and os.path.isdir(one)]  # noqa: PTH112
            for name in (name for name in names if re.search(r"\w\.\w+$", name)):
                self._note(str(folder / name), "data")
        for name in names:
            self._note(name, "data" if "." in name else None)
            for beside in (name, f"{name}.py"):  # it may be included or imported
                self._note(str(path.parent / beside), None)


def _names_in(text: str) -> list[str]:
    """Those that follow a variable are left out, since they lie in a folder that is not known."""
    names = re.findall(r"(?<![\w.+/$})\"-])[\w.+/-]+|(?<=[\s(=,\[]\")[\w.+/-]+", text)
    return [name for name in dict.fromkeys(names) if len(name) < _LONGEST_NAME]
