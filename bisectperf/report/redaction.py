"""Keeps secrets, and what belongs to the reporter's site, out of reports, which get published."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from bisectperf.journal import Trail
from bisectperf.model import Commit, CulpritInfo, Invocation, Setting
from bisectperf.patch_records import PatchMail
from bisectperf.report import stored_files
from bisectperf.system import credentials

T = TypeVar("T")

WITHHELD = "WITHHELD"  # this needs no quoting in a shell, in YAML or in a URL

_RANDOM_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=-]{24,}", re.ASCII)
_ASSIGNMENTS = re.compile(r"(?:^(?:export |declare -x )?[A-Za-z_]\w*=.*(?:\n|\Z)){4,}", re.MULTILINE)
_SET_BY_EVERY_SHELL = re.compile(r"^(?:export |declare -x )?(PATH|HOME|PWD|SHLVL)=", re.MULTILINE)
# Such a secret would match other text, and blanking it there would also tell what it is.
_SHORT_OR_A_WORD = re.compile(r".{0,5}|(?=.*[aeiouy])[A-Za-z][a-z]{1,13}|[A-Z]{1,14}", re.DOTALL)
_SCRIPT_LIMIT, _KNOWN_AT_MOST, _LONGEST_KNOWN = 64 << 10, 200, 1000
_BETWEEN_ARGUMENTS = "\x1f"
_SITE_FLAGS = ("--notify", "--between", "--patches", "--bad-patches", "--good-patches")  # they set its keys
_VARIANT_KEYS = (".use", ".compare.each")  # their values may be KEY=VALUE
_NAMED_BENCHMARK = re.compile(r"\.benchmark(s\.[^.]+| .*)", re.DOTALL)  # in a key, or in the name of a fact


class Redactor:
    """Recognises a secret by what stands before it. Those of the settings are then withheld everywhere."""

    def __init__(self, trail: Trail) -> None:
        # Only here, because `status` needs neither these nor pydantic.
        from bisectperf.config import all_keys
        from bisectperf.config_fields.section import Role

        self._site_keys = list(all_keys.with_role(Role.SITE_LOCAL))
        self._commits = set(trail.commits)
        self._redacted: dict[str, str] = {}
        self._copies: dict[tuple[int, str], tuple[Any, Any]] = {}  # each after its original, by id and key
        self._command_line = functools.cache(lambda words: tuple(self._arguments(words)))
        invocations = [(one.settings, one.overrides, one.command) for one in trail.invocations]
        tests = (test for own in (trail, *trail.benchmarks.values()) for test in own.patch_tests.values())
        settings = list(flattened([invocations, [test.overrides for test in tests]]))
        texts = (
            stored_files.text(trail, name) or "" for name in (trail.inputs.files if trail.inputs else ())
        )
        scripts = [text for text in texts if len(text) <= _SCRIPT_LIMIT and "\0" not in text]
        self._variables = credentials.secret_variables([*dict.fromkeys(one for _, one in settings), *scripts])
        self._known = self._known_secrets(trail, settings, scripts)
        # Two variants or benchmarks stay two, even if they differ only in what is withheld.
        taken, variants = Counter[str](), (one.variant for start in trail.starts for one in start.subjects)
        for name in dict.fromkeys([*variants, *_benchmarks(trail)]):
            taken[public := self.text(self._assignment(name))] += 1
            self._redacted[name] = f"{public}-{taken[public]}" if taken[public] > 1 else public

    def _known_secrets(
        self, trail: Trail, settings: list[tuple[str, str]], scripts: list[str]
    ) -> re.Pattern[str] | None:
        found = []
        for key, value in settings:
            found += [value] if self._is_secret(key, value) else self._secrets_in(value)
            if self._is_of_the_site(key) and not value.startswith("/"):
                host = re.fullmatch(r"(?:\w+://)?(?:[^@\s]+@)?([\w.-]+)(?:[:/]\d+)?", value)
                found.append(host[1] if host else value)
        found += [secret for script in scripts for secret in self._secrets_in(script)]
        benchmarks = _benchmarks(trail)
        telling = [name for name, keys in benchmarks.items() if _tells_of(name, keys, found)]
        found += [*telling, *("-".join(re.findall(r"\w+", name, re.ASCII)) for name in telling)]  # as folders
        starts = [*trail.starts, *(own.start for own in trail.benchmarks.values())]
        public = {name for one in starts for name in (one.metric, one.old_name, one.new_name, *one.units)}
        values = [
            value
            for value in dict.fromkeys(found)
            if len(value) <= _LONGEST_KNOWN and value not in public and not _SHORT_OR_A_WORD.fullmatch(value)
        ]
        patterns = (
            rf"(?<![\w.]){value}(?!\.?\w)" if value.isdigit() else re.escape(value)
            for value in sorted(values[: _KNOWN_AT_MOST * (len(benchmarks) or 1)], key=len, reverse=True)
        )
        return re.compile("|".join(patterns)) if values else None

    def text(self, text: str) -> str:
        text = credentials.without_private_keys(text, f"[a private key: {WITHHELD}]")
        text = _ASSIGNMENTS.sub(_withhold_if_environment, text)
        known = (match.span() for match in (self._known.finditer(text) if self._known else ()))
        parts, done = [], 0
        for start, end in sorted([*known, *self._find(text)]):
            if start >= done:
                parts += [text[done:start], WITHHELD]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def data(self, value: T) -> T:
        """Returns a copy of records or settings in which every string is redacted."""
        copy: T = self._copy(value, "")
        self._copies.clear()
        return copy

    def _copy(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            if self._is_secret(key, value):
                return WITHHELD
            if value in self._commits:  # a password of digits can be part of an id by chance
                return value
            if value not in self._redacted:
                self._redacted[value] = self.text(value)
            return self._redacted[value]
        if isinstance(value, float | int):
            return value
        if (id(value), key) not in self._copies:  # the benchmarks of a suite share most of their records
            self._copies[id(value), key] = value, self._copy_parts(value, key)
        return self._copies[id(value), key][1]

    def _copy_parts(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {self._copy(name, ""): self._copy(one, _inner(key, name)) for name, one in value.items()}
        if isinstance(value, Setting):
            return value._replace(text=self._copy(value.text, ""))
        if isinstance(value, list | tuple | set):
            if key.endswith(".args") and all(isinstance(word, str) for word in value):
                return type(value)(self.text(_BETWEEN_ARGUMENTS.join(value)).split(_BETWEEN_ARGUMENTS))
            return type(value)(self._copy(inner, key) for inner in value)
        if isinstance(value, Invocation):
            value = dataclasses.replace(value, command=self._command_line(value.command))
        # The git history and a patch's mail come from others, and a report must quote them exactly.
        if dataclasses.is_dataclass(value) and not isinstance(value, type | Commit | CulpritInfo | PatchMail):
            keys = {one.name: ".benchmarks" * (one.name == "benchmarks") for one in dataclasses.fields(value)}
            return dataclasses.replace(
                value, **{name: self._copy(getattr(value, name), key) for name, key in keys.items()}
            )
        return value

    def _arguments(self, words: Iterable[str]) -> Iterator[str]:
        for before, word in itertools.pairwise(["", *words]):
            flag, value = word.split("=", 1) if re.match(r"--[\w-]+=", word) else (before, word)
            if flag in _SITE_FLAGS:
                yield word.removesuffix(value) + WITHHELD
            elif flag in ("--set", "--each", "--variant"):
                yield word.removesuffix(value) + self._assignment(value)
            else:
                yield word

    def _assignment(self, text: str) -> str:
        key, equals, value = text.partition("=")
        inner = re.findall(r"([\w.-]+)=([^,\]]*)", value) if f".{key}" in _VARIANT_KEYS else []
        is_private = any(
            self._is_of_the_site(name) or self._is_secret(f".{name}", own)
            for name, own in [(key, value), *inner]
        )
        return f"{key}={WITHHELD}" if equals and is_private else text

    def _is_of_the_site(self, key: str) -> bool:
        key = re.sub(r"^variants\.[^.]+\.", "", key.strip(". "))
        return any(fnmatch.fnmatchcase(key, pattern) for pattern in self._site_keys)

    def _is_secret(self, key: str, value: str) -> bool:
        if not key or ".options." in key or ".sysctls." in key:
            return False
        if key.partition(".env.")[2] in self._variables and credentials.could_be_secret(value):
            return True
        return credentials.is_secret(key, value) or bool(".env." in key and _RANDOM_TOKEN.fullmatch(value))

    def _find(self, text: str) -> list[tuple[int, int]]:
        return [*credentials.find(text), *credentials.find_assigned(text, self._variables)]

    def _secrets_in(self, text: str) -> list[str]:
        return [text[start:end] for start, end in self._find(text)]


def _inner(key: str, name: Any) -> str:
    """A benchmark's name is left out, since it must not decide what counts as a secret."""
    if key.endswith(".benchmarks"):
        return key.removesuffix("s")
    return _NAMED_BENCHMARK.sub(".benchmark", f"{key}.{name}")


def _benchmarks(trail: Trail) -> dict[str, Any]:
    """The settings of all in the suite, also if the trail is that of only one."""
    return {
        name: keys for one in trail.invocations for name, keys in one.settings.get("benchmarks", {}).items()
    }


def _tells_of(name: str, keys: Any, secrets: list[str]) -> bool:
    """A name that was made from a line has its words without their punctuation, and may end within one."""
    line, words = str(keys.get("line", "")), set(re.findall(r"\w{4,}", name))
    return any(word in secret for secret in secrets if secret in line for word in words)


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string after its dotted key. A variant may be named KEY=VALUE."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from flattened(inner, _inner(key, name))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from flattened(inner, key)
    elif isinstance(value, str):
        name, equals, rest = value.partition("=")
        yield (f".{name}", rest) if equals and key in _VARIANT_KEYS else (key, value)


def _withhold_if_environment(match: re.Match[str]) -> str:
    """A script may set PATH among other variables. A dump has more of those that every shell has."""
    is_dump = len(set(_SET_BY_EVERY_SHELL.findall(match[0]))) >= 2
    return f"[the environment: {WITHHELD}]\n" if is_dump else match[0]
