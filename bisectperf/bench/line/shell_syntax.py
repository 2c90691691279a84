"""Splits shell text into commands and words, without expanding anything."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_OPERATOR = re.compile(r"&>>?|\d?(?:<<<|<<-?|>>|[<>]&|[<>](?!\())|&&|\|\||\|&|;;|[;&|()\n]")
_BETWEEN = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_CLOSING = {"$(": ")", "${": "}", "<(": ")", ">(": ")", "(": ")", '"': '"', "`": "`"}
_KEYWORD = re.compile(r"[!{}]|if|then|elif|else|fi|while|until|do|done|esac")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)


@dataclass
class Command:
    """A simple command. All its parts are still as they were written."""

    keywords: list[str] = field(default_factory=list)  # such as `do`, in front of it
    words: list[str] = field(default_factory=list)
    redirections: list[str] = field(default_factory=list)  # each with its target
    ending: str = ""  # the operator after it

    def __str__(self) -> str:
        text = " ".join([*self.keywords, *self.words, *self.redirections])
        return text + self.ending if self.ending in ("", ";", "\n") or not text else f"{text} {self.ending}"


def commands(text: str) -> list[Command]:
    """Raises ValueError for a quote or a bracket that is never closed."""
    found, operator = [Command()], ""
    for token, is_operator in _tokens(text):
        last = found[-1]
        if operator:
            last.redirections.append(operator + token)
            operator = ""
        elif is_operator and ("<" in token or ">" in token):
            operator = token
        elif is_operator:
            if token != "\n" or str(last):
                last.ending = token
                found.append(Command())
        elif not last.words and _KEYWORD.fullmatch(token):
            last.keywords.append(token)
        else:
            last.words.append(token)
    if operator:
        raise ValueError(f"nothing follows its {operator}")
    return [command for command in found if str(command)]


def text_of(parts: list[Command]) -> str:
    return "".join(str(part) + ("" if part.ending == "\n" else " ") for part in parts).removesuffix(" ")


def _tokens(text: str) -> Iterator[tuple[str, bool]]:
    place = 0
    while (place := _skip_space(text, place)) < len(text):
        operator = _OPERATOR.match(text, place)
        end = operator.end() if operator else _end_of_word(text, place)
        yield text[place:end].replace("\\\n", ""), bool(operator)
        place = end


def _skip_space(text: str, place: int) -> int:
    between = _BETWEEN.match(text, place)
    return between.end() if between else place


def _end_of_word(text: str, place: int) -> int:
    awaited: list[str] = []
    while place < len(text):
        one, two = text[place], text[place : place + 2]
        in_quotes = awaited[-1:] == ['"']
        if one == "\\":
            place += 1
        elif awaited and one == awaited[-1]:
            awaited.pop()
        elif one == "'" and not in_quotes:
            if (place := text.find("'", place + 1)) < 0:
                raise ValueError("it has a ' that is never closed")
        elif two in ("$(", "${") or (two in ("<(", ">(") and not in_quotes):
            awaited.append(_CLOSING[two])
            place += 1
        elif one in '"`' or (one == "(" and awaited and not in_quotes):
            awaited.append(_CLOSING[one])
        elif not awaited and one in " \t\n;&|()<>":
            break
        place += 1
    if awaited:
        raise ValueError(f"it lacks a closing {awaited[-1]}")
    return min(place, len(text))
