"""Reads YAML as nested text with line numbers.

Scalars stay text until a setting's type says what they are. PyYAML's own guesses turn 6.10 into 6.1,
0123456 into 42798 and `off` into false, and it keeps the last of two equal keys.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import yaml

from bisectperf.errors import UsageError

MAX_DEPTH = 16
MAX_VALUES = 20_000  # counted with aliases expanded

Key = tuple[str | int, ...]


@dataclass
class Document:
    name: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Key, int] = field(default_factory=dict)

    def place(self, key: Key) -> str:
        """The file and line of a key, or of the nearest section around it."""
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.name}:{self.lines[key]}" if key else self.name


def parse(text: str, name: str) -> Document:
    document = Document(name)
    text = text.replace("\xa0", " ")  # from web pages and mail
    try:
        _check_limits(text, name)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise UsageError(
            f"{name}:{mark.line + 1 if mark else 1}: not valid YAML: "
            + ", ".join(filter(None, (error.context, error.problem))),
            hint or "Check the indentation, and quote a value that holds `: ` or starts with a sign.",
        ) from error
    except yaml.YAMLError as error:
        raise UsageError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from error
    data = _Reader(document).read(root, ()) if root else None
    if not isinstance(data, dict | None):
        raise UsageError(f"{name}:1: expected lines of `key: value`")
    document.data = data or {}
    return document


def _check_limits(text: str, name: str) -> None:
    """This runs before any tree is built, since PyYAML builds it by recursion."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, Loader=yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _refuse_beyond_limits(name, event.start_mark.line + 1 if event.start_mark else 1, depth, count // 2)


def _refuse_beyond_limits(name: str, line: int, depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"{name}:{line}: nested deeper than {MAX_DEPTH} levels, the limit")
    if values > MAX_VALUES:
        raise UsageError(f"{name}:{line}: more than {MAX_VALUES} values with aliases expanded, the limit")


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0

    def read(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        self._values += 1
        _refuse_beyond_limits(self._document.name, node.start_mark.line + 1, depth, self._values)
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                raise UsageError(f"{self._document.place(key)}: a value cannot hold a NUL character")
            return None if node.tag.endswith(":null") and node.value != "~" else node.value
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._document.lines[(*key, index)] = item.start_mark.line + 1
            return [self.read(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        return self._mapping(node, key, depth)

    def _mapping(self, node: yaml.Node, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            place = f"{self._document.name}:{line}"
            if not isinstance(name, str):
                raise UsageError(f"{place}: a key must be a plain word")
            if name in seen:
                raise UsageError(
                    f"{place}: `{name}` is already set on line {seen[name]}", "Keep one of them."
                )
            seen[name] = self._document.lines[(*key, name)] = line
            if name != "<<":
                own[name] = self.read(value_node, (*key, name), depth + 1)
                continue
            sources = self.read(value_node, key, depth + 1)
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, dict):
                    raise UsageError(f"{place}: `<<` takes a mapping")
                merged = {**source, **merged}
        return {name: value for name, value in {**merged, **own}.items() if value is not None}
