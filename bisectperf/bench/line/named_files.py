"""Finds the files of this host that a line names, so that they reach the guest, workers and the bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bisectperf.system import host, script_programs
from bisectperf.system.script_programs import INTERPRETER, Call, call_of
from bisectperf.system.shell import unquoted

SYSTEM_PROGRAM = re.compile(r"(/usr(/local)?)?/s?bin/[^/]+")
_OPTION = re.compile(r"--?[\w-]+=")
_OWN_HEADER = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([\w.+-]+)"', re.MULTILINE)
_SCRIPT_SUFFIXES = (*script_programs.SCRIPT_SUFFIXES, ".ini")
_SOURCE_LIMIT_BYTES = 1 << 20


def names_in(text: str) -> Iterator[tuple[str, str]]:
    """Each word, or value of an option, that may name a file of the user's; with that name."""
    for command in script_programs.commands(text):
        call = call_of(command)
        if call.program and _is_users_program(call):
            yield call.program, call.path
        inputs = [one.target.text for one in command.redirections if one.operator == "<"]
        for place, word in enumerate([*call.arguments, *inputs]):
            word = _OPTION.sub("", word, 1) if _OPTION.match(word) else word
            name, is_script = unquoted(word), place == 0 and bool(INTERPRETER.fullmatch(call.name))
            # Other absolute paths, such as /etc/passwd or /mnt/file, mean those of the guest.
            if is_script or name.endswith(_SCRIPT_SUFFIXES) or re.match(r"(?!/).*[./]", name):
                yield word, name


def find(name: str, folder: Path) -> Path | None:
    """In the config's folder, or else in the current one."""
    if re.search(r"[$`*?\n]", name) or len(name) > 1000:
        return None
    paths = (os.path.normpath(start / os.path.expanduser(name)) for start in (folder, Path.cwd()))  # noqa: PTH111
    return next((Path(path) for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def with_headers(path: Path) -> list[Path]:
    """A C file with the headers beside it that it includes, or any other file alone."""
    found = [path]
    for source in found if path.suffix == ".c" else ():
        headers = (source.with_name(name.decode()) for name in _OWN_HEADER.findall(beginning_of(source)))
        found += [header for header in headers if header.is_file() and header not in found]
    return found


def beginning_of(path: Path) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""  # `benchmark.files` reports it
    with path.open("rb") as file:
        return file.read(_SOURCE_LIMIT_BYTES)


def _is_users_program(call: Call) -> bool:
    if "/" in call.path:
        return not SYSTEM_PROGRAM.fullmatch(call.path)
    return call.name.endswith(".c") or not host.find_program(call.name)
