"""The config as a file may spell it: each section with the keys of all its kinds together."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import create_model
from pydantic.fields import FieldInfo

from bisectperf.config import kinds
from bisectperf.config.settings import Settings
from bisectperf.config_fields.section import Role, Section, holds_sections_by_name, section_in


def model() -> type[Section]:
    """It has the keys with their types, defaults and roles, but not the checks of the settings classes."""
    return _merged([Settings])


def with_role(role: Role, section: type[Section] | None = None) -> Iterator[str]:
    """The dotted keys that have the role. `*` stands for a name of the user's, such as that of a disk."""
    for key, field in (section or model()).model_fields.items():
        if role in field.metadata:
            yield key
        elif inner := section_in(field.annotation):
            prefix = f"{key}.*" if holds_sections_by_name(field) else key
            yield from (f"{prefix}.{rest}" for rest in with_role(role, inner))


def _merged(classes: Sequence[type[Section]]) -> type[Section]:
    definitions: dict[str, Any] = {}
    base = next(one for one in classes[0].__mro__ if all(issubclass(own, one) for own in classes))
    if by_kind := kinds.classes_of(base):
        classes, definitions["kind"] = list(by_kind.values()), kinds.kind_field(base)
    fields: dict[str, list[FieldInfo]] = {}
    for own in classes:
        for key, field in own.config_keys().items():
            fields.setdefault(key, []).append(field)
    definitions |= {key: _merged_field(alike) for key, alike in fields.items() if key not in definitions}
    return create_model(base.__name__, __base__=Section, **definitions)


def _merged_field(fields: Sequence[FieldInfo]) -> tuple[Any, Any]:
    """One key, as all the kinds that have it declare it. The first of them gives the default."""
    first = copy.copy(fields[0])
    roles = {mark for field in fields for mark in field.metadata if isinstance(mark, Role)}
    if classes := [inner for field in fields if (inner := section_in(field.annotation))]:
        merged: Any = _merged(classes)
        if not holds_sections_by_name(first):
            return merged, FieldInfo(default_factory=merged)
        annotation: Any = dict[str, merged]
    else:
        annotation = functools.reduce(operator.or_, dict.fromkeys(field.annotation for field in fields))
    first.metadata = [*first.metadata, *roles]
    return annotation, first


_SCALAR = ["string", "number", "boolean"]


def json_schema() -> dict[str, Any]:
    schema: dict[str, Any] = _as_written(model().model_json_schema())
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
