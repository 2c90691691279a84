"""Validates a section that has a `kind` with the settings class of that kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter, ValidationError, ValidationInfo, create_model
from pydantic.fields import FieldInfo

from bisectperf.bench import BENCHMARKS
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.builders import BUILDERS
from bisectperf.builders.base import BuildSettings
from bisectperf.config_fields.section import BackEndSection, Section, holds_sections_by_name, section_in
from bisectperf.guests import GUESTS
from bisectperf.guests.settings import GuestSettings

_METRIC_KEYS = ("metric", "better", "metric_command")  # they describe one tool's output
_TABLES: Mapping[type[Section], Mapping[str, Any]] = {
    BuildSettings: BUILDERS,
    GuestSettings: GUESTS,
    BenchmarkSettings: BENCHMARKS,
}


def classes_of(base: type[Section]) -> dict[str, type[BackEndSection]]:
    """The settings class of each kind of a section. It is empty for a section without kinds."""
    return {name: kind.settings for name, kind in _TABLES.get(base, {}).items()}


def kind_field(base: type[Section]) -> tuple[Any, str]:
    """The type and the default of the section's key `kind`."""
    return Literal[tuple(classes_of(base))], base.model_fields["kind"].default


def kind_of(base: type[Section], data: Mapping[str, Any]) -> Any:
    kind = named_kind(base, data)
    return base.model_fields["kind"].default if kind is None else kind


def named_kind(base: type[Section], data: Mapping[str, Any]) -> Any:
    """The kind that a section names, or else the one that its keys imply, or else None."""
    implied = (name for name, own in classes_of(base).items() if own.implied_by and own.implied_by in data)
    return data.get("kind", next(implied, None))


def benchmark_keys_for(kind: Any, keys: Mapping[str, Any], *, had_other_kind: bool) -> dict[str, Any]:
    """The keys without those that were meant for another kind of benchmark."""
    classes = classes_of(BenchmarkSettings)
    own = BenchmarkSettings if had_other_kind else classes.get(str(kind), BenchmarkSettings)
    dropped = {key for one in classes.values() for key in one.model_fields} - own.model_fields.keys()
    dropped.update(_METRIC_KEYS * had_other_kind)
    return {key: value for key, value in keys.items() if key not in dropped}


def validate(base: type[Section], data: Any, info: ValidationInfo) -> Any:
    if not isinstance(data, dict):
        return data  # pydantic says what is wrong with it
    classes, kind = classes_of(base), kind_of(base, data)
    if not (isinstance(kind, str) and kind in classes):
        create_model("Kind", kind=kind_field(base)).model_validate({"kind": kind})  # raises, with the choices
    own_keys = _without_other_kinds(data, kind, classes)
    return classes[kind].model_validate({**own_keys, "kind": kind}, context=info.context)


def _without_other_kinds(data: Any, kind: str, classes: Mapping[str, type[Section]]) -> Any:
    """Refuses a key of another kind, since the user would measure something else than they think.

    At its default such a key is only dropped. The journals of earlier releases hold every key of every kind.
    """
    if not isinstance(data, dict):
        return data
    kept = {}
    for key, value in data.items():
        fields = {name: own.config_keys()[key] for name, own in classes.items() if key in own.config_keys()}
        if kind in fields:
            kept[key] = _within(value, kind, fields)
        elif not fields:
            kept[key] = value  # pydantic refuses it as unknown
        elif not any(_has_no_meaning(value, field) for field in fields.values()):
            raise ValueError(f"`{key}` belongs to `kind: {next(iter(fields))}`, but the kind is {kind}")
    return kept


def _within(value: Any, kind: str, fields: Mapping[str, FieldInfo]) -> Any:
    """The keys of an inner section, such as a disk, may differ from kind to kind too."""
    classes = {name: inner for name, field in fields.items() if (inner := section_in(field.annotation))}
    if kind not in classes:
        return value
    if holds_sections_by_name(fields[kind]) and isinstance(value, dict):
        return {name: _without_other_kinds(inner, kind, classes) for name, inner in value.items()}
    return _without_other_kinds(value, kind, classes)


def _has_no_meaning(value: Any, field: FieldInfo) -> bool:
    """Whether another kind may drop this value of the field."""
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    try:
        value = TypeAdapter(annotation).validate_python(value)
    except ValidationError:
        return False
    return bool(value == field.get_default(call_default_factory=True))
