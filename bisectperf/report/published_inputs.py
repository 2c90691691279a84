"""Decides which input files a bundle holds. Any file that is only read could hold a password."""

from __future__ import annotations

import posixpath
import re

import yaml

from bisectperf.journal import Trail
from bisectperf.report import redaction, stored_files
from bisectperf.system import script_programs, shell

_SUFFIXES = (*script_programs.PROGRAM_SUFFIXES, ".cc", ".cpp", ".h", ".S", ".go", ".rs", ".pm")
_MAKEFILES = ("GNUmakefile", "Makefile", "makefile", "Kbuild")
_TABLE_OF_NUMBERS = re.compile(r"(?:[\d.,eE+\- \t\r]++\n++){8,}+[\d.,eE+\- \t]*+")
# The files of these keys describe the kernel or the job.
_KEY_OF_PUBLIC_FILE = re.compile(r"\.(config|fragments|patches|sysctl|job|script)$")


def withheld(trail: Trail) -> list[str]:
    """The stored inputs that are not run, do not describe the kernel or the job, and are no mere numbers."""
    if not (inputs := trail.inputs):
        return []
    try:
        settings = list(redaction.flattened(yaml.safe_load(stored_files.text(trail, inputs.config) or "")))
    except yaml.YAMLError:
        settings = []
    folder = posixpath.dirname(inputs.config)
    public = set(inputs.jobs) | {
        posixpath.join(folder, value)
        for key, value in settings
        if _KEY_OF_PUBLIC_FILE.search(key) and ".env." not in key
    }
    commands = [value for key, value in settings if not re.search(r"\.env\.|\.(args|files)$", key)]
    rest: dict[str, list[str]] = {}
    for name in inputs.files:
        text, last = stored_files.text(trail, name) or "", posixpath.basename(name)
        is_program = last.endswith(_SUFFIXES) or last in _MAKEFILES or text.startswith(("#!", "\x7fELF"))
        if name in public or not text or is_program:
            commands += [text] * ("\0" not in text)
        elif not _TABLE_OF_NUMBERS.fullmatch(text):
            rest.setdefault(last, []).append(name)
    while commands and rest:  # a script needs neither a suffix nor a first line that marks it
        for call in map(script_programs.call_of, script_programs.commands(commands.pop())):
            is_own = call.program.startswith("./")  # in a text that is no shell's, any path may come first
            file = call.program if is_own else script_programs.script_among(call.path, call.arguments)
            names = rest.get(last := posixpath.basename(shell.unquoted(file)), [])
            if len(names) == 1:  # of two files with one name, either could be the one that is only read
                commands.append(stored_files.text(trail, rest.pop(last)[0]) or "")
    return sorted(name for names in rest.values() for name in names)
