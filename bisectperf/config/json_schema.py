"""A JSON Schema of the config, for editors."""

from __future__ import annotations

from typing import Any

from bisectperf.config import all_keys

_SCALAR = ["string", "number", "boolean"]


def json_schema() -> dict[str, Any]:
    schema: dict[str, Any] = _as_written(all_keys.model().model_json_schema())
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
