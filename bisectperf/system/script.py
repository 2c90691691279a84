"""Which programs a shell script is sure to start before anything in it could have installed one."""

from __future__ import annotations

import re
from collections.abc import Iterator

_WORD = r"""(?:'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*"|\\.|\$(?!\()|[^\s'"\\`$|&;()<>])+"""
_TOKEN = re.compile(rf"[ \t]*+(?:#[^\n]*|(?P<sign>\d?[<>]+&?|[|&;]+|\n)|(?P<word>{_WORD}))", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# Built into the shell, and with no effect on what a later name means.
_INERT = re.compile(r":|\[|cd|echo|false|kill|printf|pwd|read|set|test|true|ulimit|umask|wait")
# The rest of the language, including what bash adds where it is `sh`.
_LANGUAGE = re.compile(
    r"[.!{}]|\[\[|alias|[bf]g|break|builtin|case|command|continue|declare|eval|exit|export|for|function|getopts"
    r"|hash|if|jobs|let|local|mapfile|popd|pushd|readonly|return|shift|shopt|source|times|trap|type|typeset"
    r"|unalias|unset|until|while"
)
# Programs that start another, with the number of words between the two.
_WRAPPERS = {"exec": 0, "env": 0, "nice": 0, "nohup": 0, "time": 0, "timeout": 1, "taskset": 1}


def first_programs(script: str) -> list[str]:
    """As they are written, quotes and variables included. Whatever is in doubt is left out."""
    found: list[str] = []
    for pipeline in _pipelines(script.replace("\\\n", "")):
        names = [name for words in pipeline for name in _programs(words)]
        if any(word.startswith("PATH=") for words in pipeline for word in words):
            break
        if any(map(_LANGUAGE.fullmatch, names)):
            break
        found += [name for name in names if not _INERT.fullmatch(name)]
        if not {"sync", "sleep"}.issuperset(found) or "cd" in names:
            break
    return found


def _programs(words: list[str]) -> Iterator[str]:
    while words := words[
        next((n for n, one in enumerate(words) if not _ASSIGNMENT.match(one)), len(words)) :
    ]:
        name, *words = words
        if name != "exec":
            yield name
        if name == "taskset" and words[:1] == ["-c"]:
            words = words[1:]
        if name not in _WRAPPERS or any(word.startswith("-") for word in words[: _WRAPPERS[name] + 1]):
            return
        words = words[_WRAPPERS[name] :]


def _pipelines(script: str) -> Iterator[list[list[str]]]:
    """Up to the first whose failure is provided for, or that is more than plain words."""
    pipeline: list[list[str]] = [[]]
    place, redirected = 0, False
    script += "\n"
    while token := _TOKEN.match(script, place):
        place, sign = token.end(), token["sign"]
        if token["word"]:
            pipeline[-1] += [] if redirected else [token["word"]]
            redirected = False
        elif sign == "|":
            pipeline.append([])
        elif sign in ("\n", ";", "&&", "&"):
            if sign == "&&" and "||" in script[place:].partition("\n")[0]:
                return
            yield pipeline
            pipeline = [[]]
        elif sign and ("<<" in sign or not (redirected := "<" in sign or ">" in sign)):
            return
    # The words before a command substitution still name the program.
    if pipeline[0] and re.match(r"[^\n(]*[$]\(|[^\n(]*`", script[place:]) and "||" not in script:
        whole = script[place] in " \t"
        yield [pipeline[0] if whole or len(pipeline) > 1 else pipeline[0][:-1]]
