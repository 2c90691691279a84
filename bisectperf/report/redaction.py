"""Keeps passwords, private keys and dumps of the environment out of reports, which get published."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from bisectperf.journal import Trail
from bisectperf.model import Commit, CulpritInfo, Setting
from bisectperf.patch_records import PatchMail

T = TypeVar("T")

WITHHELD = "WITHHELD"  # this needs no quoting in a shell, in YAML or in a URL

_NAME = r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|(?<=[_-])(?:pass|pwd|key)|apikey)"
_VALUE = r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?P<bare>[^\s"',;&|]+))"""
_NAMED_SECRETS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}={_VALUE}",
        rf"(?:(?<=[_-])(?:password|passwd|secret|token)|--password|--token|sshpass -p|identified by)"
        rf" +(?!-){_VALUE}",
        rf"""(?:password|passwd|secret|token)["']?: +{_VALUE}""",
        rf"\b(?:mysql|mariadb)\w* [^\n;|&]{{0,200}}?(?<= )(?-i:-p){_VALUE}",
        r"://[^\s/:@]{1,100}:(?P<bare>[^\s/@]+)@",
        r"\bAuthorization: \w+ (?P<bare>[\w.+/=~-]+)",
    )
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_RANDOM_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=-]{24,}", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(-----END [A-Z ]*-----|\Z)", re.DOTALL
)
_ASSIGNMENTS = re.compile(r"(?:^(?:export |declare -x )?[A-Za-z_]\w*=.*(?:\n|\Z)){4,}", re.MULTILINE)
_SET_BY_EVERY_SHELL = re.compile(r"^(?:export |declare -x )?(PATH|HOME|PWD|SHLVL)=", re.MULTILINE)
_SECRET_FILE = re.compile(
    r".*\.(env|key|p12|pfx)|\.(netrc|pgpass|my\.cnf)|id_[a-z0-9]+|.*_host_key"
    r"|(.*[._-])?(passw(or)?d|secret|token|credential)s?(\.\w+)?",
    re.IGNORECASE,
)
# A shorter secret would match other text by chance, so it is withheld only where its name stands beside it.
_DISTINCTIVE_LENGTH = 6


def is_secret_file(name: str, data: bytes) -> bool:
    return bool(_SECRET_FILE.fullmatch(name) or _PRIVATE_KEY.search(data.decode("latin-1")))


class Redactor:
    """Recognises secrets by names such as PASSWORD. Those of the settings are withheld wherever they are."""

    def __init__(self, trail: Trail) -> None:
        settings = [
            (invocation.settings, invocation.overrides, " ".join(invocation.command))
            for invocation in trail.invocations
        ]
        values = {value for value in _secrets_in(settings, "") if len(value) >= _DISTINCTIVE_LENGTH}
        self._secrets = sorted(values, key=len, reverse=True)
        self._commits = set(trail.commits)
        self._redacted: dict[str, str] = {}

    def text(self, text: str) -> str:
        for value in self._secrets:
            text = text.replace(value, WITHHELD)
        text = _PRIVATE_KEY.sub(f"[a private key: {WITHHELD}]", text)
        text = _ASSIGNMENTS.sub(_withhold_if_environment, text)
        for pattern in _NAMED_SECRETS:
            text = pattern.sub(_withhold, text)
        return text

    def data(self, value: T) -> T:
        """Returns a copy of records or settings in which every string is redacted."""
        copy: T = self._copy(value, "")
        return copy

    def _copy(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            if _is_secret(key, value):
                return WITHHELD
            if value in self._commits:  # a password of digits can be part of an id by chance
                return value
            if value not in self._redacted:
                self._redacted[value] = self.text(value)
            return self._redacted[value]
        if isinstance(value, float | int):
            return value
        if isinstance(value, dict):
            return {self._copy(name, ""): self._copy(inner, f"{key}.{name}") for name, inner in value.items()}
        if isinstance(value, Setting):
            return value._replace(text=self._copy(value.text, ""))
        if isinstance(value, list | tuple | set):
            return type(value)(self._copy(inner, key) for inner in value)
        # The git history and a patch's mail come from others, and a report must quote them exactly.
        if dataclasses.is_dataclass(value) and not isinstance(value, type | Commit | CulpritInfo | PatchMail):
            fields = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(
                value, **{name: self._copy(getattr(value, name), "") for name in fields}
            )
        return value


def _is_secret(key: str, value: str) -> bool:
    if not value or value.startswith("$") or ".options." in key:
        return False
    return bool(_SECRET_NAME.search(key) or (".env." in key and _RANDOM_TOKEN.fullmatch(value)))


def _secrets_in(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, f"{key}.{name}")
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, key)
    elif isinstance(value, str):
        if _is_secret(key, value):
            yield value
        for match in (match for pattern in _NAMED_SECRETS for match in pattern.finditer(value)):
            if _withhold(match) != match[0]:
                yield match[match.lastgroup or 0]


def _withhold(match: re.Match[str]) -> str:
    group, text = match.lastgroup or 0, match.string
    line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
    if not match[group] or match[group].startswith("$") or re.fullmatch(r"CONFIG_\w*", line):
        return match[0]
    return text[match.start() : match.start(group)] + WITHHELD + text[match.end(group) : match.end()]


def _withhold_if_environment(match: re.Match[str]) -> str:
    """A script may set PATH among other variables. A dump has more of those that every shell has."""
    is_dump = len(set(_SET_BY_EVERY_SHELL.findall(match[0]))) >= 2
    return f"[the environment: {WITHHELD}]\n" if is_dump else match[0]
