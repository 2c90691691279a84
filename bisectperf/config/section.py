"""What all sections of the config have in common."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def infer_kind(data: Any, kind_by_key: dict[str, str]) -> Any:
    """A key that only one kind has implies that kind."""
    if isinstance(data, dict) and "kind" not in data:
        for key, kind in kind_by_key.items():
            if key in data:
                return {**data, "kind": kind}
    return data


def check_kind(section: Section, kind: str, keys_by_kind: dict[str, tuple[str, ...]]) -> None:
    """A key of another kind would be ignored, and the user would measure something else than they think."""
    for owner, keys in keys_by_kind.items():
        for key in keys:
            default = type(section).model_fields[key].get_default(call_default_factory=True)
            if key not in keys_by_kind.get(kind, ()) and getattr(section, key) != default:
                raise ValueError(f"`{key}` belongs to `kind: {owner}`, but the kind is {kind}")
    if kind == "command" and not getattr(section, "command", ""):
        raise ValueError("`kind: command` needs `command`")
