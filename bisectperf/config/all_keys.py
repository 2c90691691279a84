"""The config as a file may spell it: each section with the keys of all its kinds together."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import create_model
from pydantic.fields import FieldInfo

from bisectperf.config import kinds
from bisectperf.config.settings import Settings
from bisectperf.config_fields.section import Role, Section, holds_sections_by_name, section_in


def model(described: bool = False) -> type[Section]:
    """It has the keys with their types, defaults and roles, but not the checks of the settings classes."""
    return _merged([Settings], described)


def with_role(role: Role, section: type[Section] | None = None) -> Iterator[str]:
    """The dotted keys that have the role. `*` stands for a name of the user's, such as that of a disk."""
    for key, field in (section or model()).model_fields.items():
        if role in field.metadata:
            yield key
        elif inner := section_in(field.annotation):
            prefix = f"{key}.*" if holds_sections_by_name(field) else key
            yield from (f"{prefix}.{rest}" for rest in with_role(role, inner))


def _meaning_of(key: str, classes: Sequence[type[Section]]) -> str:
    """The first docstring that stands below a declaration of the key, in these classes or their bases.

    pydantic's `use_attribute_docstrings` would parse the source of every settings class at every start.
    """
    owners = (base for own in classes for base in own.__mro__ if issubclass(base, Section))
    return next((_docstrings(owner)[key] for owner in owners if key in _docstrings(owner)), "")


@functools.cache
def _docstrings(owner: type[Section]) -> dict[str, str]:
    docstrings = {}
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(owner) or owner))):
        if isinstance(node, ast.ClassDef) and node.name == owner.__name__:
            for pair in itertools.pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(ast.Constant(str(text))):
                        docstrings[key] = " ".join(text.split())
    return docstrings


def _merged(classes: Sequence[type[Section]], described: bool) -> type[Section]:
    base = next(one for one in classes[0].__mro__ if all(issubclass(own, one) for own in classes))
    by_kind = kinds.classes_of(base)
    classes = list(by_kind.values()) or classes
    fields: dict[str, list[FieldInfo]] = {}
    for own in classes:
        for key, field in own.config_keys().items():
            fields.setdefault(key, []).append(field)
    definitions: dict[str, Any] = {key: _merged_field(alike, described) for key, alike in fields.items()}
    if by_kind:
        definitions["kind"] = kinds.kind_field(base)
    merged: type[Section] = create_model(base.__name__, __base__=Section, **definitions)
    if described:
        for key, field in merged.model_fields.items():
            field.description = _meaning_of(key, classes) or None
    return merged


def _merged_field(fields: Sequence[FieldInfo], described: bool) -> tuple[Any, Any]:
    """One key, as all the kinds that have it declare it. The first of them gives the default."""
    first = copy.copy(fields[0])
    roles = {mark for field in fields for mark in field.metadata if isinstance(mark, Role)}
    if classes := [inner for field in fields if (inner := section_in(field.annotation))]:
        merged: Any = _merged(classes, described)
        if not holds_sections_by_name(first):
            return merged, FieldInfo(default_factory=merged)
        annotation: Any = dict[str, merged]
    else:
        annotation = functools.reduce(operator.or_, dict.fromkeys(field.annotation for field in fields))
    first.metadata = [*first.metadata, *roles]
    return annotation, first


_SCALAR = ["string", "number", "boolean"]


def json_schema() -> dict[str, Any]:
    schema: dict[str, Any] = _as_written(model(described=True).model_json_schema())
    each = schema["properties"]["benchmarks"]
    each["additionalProperties"] = {"anyOf": [{"type": "string"}, each["additionalProperties"]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "bisectperf.yaml"}


def _as_written(node: Any) -> Any:
    """pydantic describes the values once they are read. A file may also spell them as people do."""
    if isinstance(node, list):
        return [_as_written(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _as_written(value) for key, value in node.items() if key != "title"}
    if "$ref" in node:
        node.pop("default", None)
    kind = node.get("type")
    if kind == "string" and "enum" not in node:  # an editor reads 6.10 and `off` as no text
        node.pop("format", None)
        return node | {"type": _SCALAR}
    if kind == "object":  # a section may be empty
        return node | {"type": ["object", "null"]}
    if kind == "array":  # a single item needs no brackets
        return node | {"type": ["array", *_SCALAR], "items": {"type": _SCALAR}}
    return node
