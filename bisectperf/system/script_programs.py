"""Finds the programs that a shell script is sure to start before anything in it could install one."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

_WORD = r"""(?:'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*"|\\.|\$(?!\()|[^\s'"\\`$|&;()<>])+"""
_TOKEN = re.compile(rf"[ \t]*+(?:#[^\n]*|(?P<operator>\d?[<>]+&?|[|&;]+|\n)|(?P<word>{_WORD}))", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# These are built into the shell, and have no effect on what a later name means.
_SIMPLE_BUILTIN = re.compile(r":|\[|cd|echo|false|kill|printf|pwd|read|set|test|true|ulimit|umask|wait")
# This is the rest of the shell's language, including what bash adds where it serves as `sh`.
_OTHER_BUILTIN = re.compile(
    r"[.!{}]|\[\[|alias|[bf]g|break|builtin|case|command|continue|declare|eval|exit|export|for|function|getopts"
    r"|hash|if|jobs|let|local|mapfile|popd|pushd|readonly|return|shift|shopt|source|times|trap|type|typeset"
    r"|unalias|unset|until|while"
)
# These programs start another one. The number says how many words come between the two.
_WRAPPERS = {"exec": 0, "env": 0, "nice": 0, "nohup": 0, "time": 0, "timeout": 1, "taskset": 1}


def first_programs(script: str) -> list[str]:
    """Returns the names as they are written, with quotes and variables. A doubtful one is left out."""
    found: list[str] = []
    for pipeline in _pipelines(script.replace("\\\n", "")):
        names = [name for words in pipeline for name in _programs(words)]
        if any(word.startswith("PATH=") for words in pipeline for word in words):
            break
        if any(map(_OTHER_BUILTIN.fullmatch, names)):
            break
        found += [name for name in names if not _SIMPLE_BUILTIN.fullmatch(name)]
        if not {"sync", "sleep"}.issuperset(found) or "cd" in names:
            break
    return found


def is_builtin(name: str) -> bool:
    return bool(_SIMPLE_BUILTIN.fullmatch(name) or _OTHER_BUILTIN.fullmatch(name)) or name == "exec"


def _programs(words: list[str]) -> Iterator[str]:
    while words := list(itertools.dropwhile(_ASSIGNMENT.match, words)):
        name, *words = words
        if name != "exec":
            yield name
        if name == "taskset" and words[:1] == ["-c"]:
            words = words[1:]
        if name not in _WRAPPERS or any(word.startswith("-") for word in words[: _WRAPPERS[name] + 1]):
            return
        words = words[_WRAPPERS[name] :]


def _pipelines(script: str) -> Iterator[list[list[str]]]:
    """Stops at the first pipeline whose failure the script handles, or that has more than plain words."""
    pipeline: list[list[str]] = [[]]
    place, redirected = 0, False
    script += "\n"
    while token := _TOKEN.match(script, place):
        place, operator = token.end(), token["operator"]
        if token["word"]:
            if not redirected:
                pipeline[-1].append(token["word"])
            redirected = False
        elif operator == "|":
            pipeline.append([])
        elif operator in ("\n", ";", "&&", "&"):
            if operator == "&&" and "||" in script[place:].partition("\n")[0]:
                return
            yield pipeline
            pipeline = [[]]
        elif operator and ("<<" in operator or not (redirected := "<" in operator or ">" in operator)):
            return
    # The words before a command substitution still name the program.
    if pipeline[0] and re.match(r"[^\n(]*[$]\(|[^\n(]*`", script[place:]) and "||" not in script:
        whole = script[place] in " \t"
        yield [pipeline[0] if whole or len(pipeline) > 1 else pipeline[0][:-1]]
