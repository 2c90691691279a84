"""Decides which input files a bundle holds. Any file that is only read could hold a password."""

from __future__ import annotations

import posixpath
import re

import yaml

from bisectperf.journal import Trail
from bisectperf.report import redaction, stored_files

_PROGRAM_NAME = re.compile(
    r".*\.(sh|bash|awk|bt|c|cc|cpp|h|S|go|rs|fio|job|js|lua|mk|pl|pm|py|rb|sql)|(GNUm|M|m)akefile|Kbuild"
)
_TABLE_OF_NUMBERS = re.compile(r"(?:[\d.,eE+\- \t\r]++\n++){8,}+[\d.,eE+\- \t]*+")
# The files of these keys describe the kernel or the job.
_KEY_OF_PUBLIC_FILE = re.compile(r"\.(config|fragments|patches|sysctl|job|script)$")
_RUN = re.compile(
    r"(?:(?:(?<![\w.-])(?:(?:ba|da|k|z)?sh|source|python[\d.]{0,5}|perl|ruby|node|lua|[gm]?awk|bpftrace|fio)"
    r"|(?:^|[;&|(])[ \t]{0,40}\.)(?: {1,9}-[a-zA-Z]{1,9}){0,5} {1,9}"
    r"|(?:^(?<!\\\n)|[;&|(])[ \t]{0,40}(?=\./))"
    r"(?P<file>[^\s;&|<>()]++)",
    re.MULTILINE,
)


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
        if name in public or not text or _PROGRAM_NAME.fullmatch(last) or text.startswith(("#!", "\x7fELF")):
            commands += [text] * ("\0" not in text)
        elif not _TABLE_OF_NUMBERS.fullmatch(text):
            rest.setdefault(last, []).append(name)
    while commands:  # a script needs neither a suffix nor a first line that marks it
        for match in _RUN.finditer(commands.pop()):
            names = rest.get(last := posixpath.basename(match["file"]).strip("\"'"), [])
            if len(names) == 1:  # of two files with one name, either could be the one that is only read
                commands.append(stored_files.text(trail, rest.pop(last)[0]) or "")
    return sorted(name for names in rest.values() for name in names)
