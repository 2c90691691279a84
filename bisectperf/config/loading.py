"""The config file and the flags, merged and validated."""

from __future__ import annotations

import copy
import difflib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bisectperf.config.document import Document, Key, parse
from bisectperf.config.settings import Settings
from bisectperf.errors import UsageError
from bisectperf.system import files

DEFAULT_FILE = "bisectperf.yaml"

# What a flag that picks another kind of benchmark takes away from the file's.
_BENCHMARK_KEYS = ("job", "command", "pattern", "metric", "better")


def load(
    path: Path | None, overrides: Mapping[str, Any] | None = None, folder: Path | None = None
) -> Settings:
    """Overrides are by dotted key and win over the file. `folder` stands in for a missing file's."""
    document = parse(files.read_text(path, "config"), str(path)) if path else Document("the defaults")
    return _validate(document, overrides or {}, path.absolute().parent if path else folder or Path.cwd())


def _validate(document: Document, overrides: Mapping[str, Any], folder: Path) -> Settings:
    data = document.data
    benchmark, kind = data.get("benchmark"), overrides.get("benchmark.kind")
    if kind and isinstance(benchmark, dict):
        kind_in_file = benchmark.get("kind", "command" if "command" in benchmark else "fio")
        if kind != kind_in_file:
            data["benchmark"] = {key: value for key, value in benchmark.items() if key not in _BENCHMARK_KEYS}
    for dotted, value in overrides.items():
        _put(data, dotted.split("."), value)
    if "folder" in data:
        raise UsageError(f"{document.place(('folder',))}: unknown key `folder`", _known_keys(("folder",)))
    try:
        return Settings.model_validate({**data, "folder": folder}, context={"folder": folder})
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise _explain(problems[0], document, overrides) from error


def restore(stored: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Settings:
    """The settings that a journal holds."""
    data = copy.deepcopy(dict(stored))
    folder = Path(data.pop("folder"))
    return _validate(Document("the journal's settings", data), overrides or {}, folder)


def _put(data: dict[str, Any], key: list[str], value: Any) -> None:
    for name in key[:-1]:
        if not isinstance(data.get(name), dict):
            data[name] = {}
        data = data[name]
    data[key[-1]] = value


def _explain(problem: ErrorDetails, document: Document, overrides: Mapping[str, Any]) -> UsageError:
    key = problem["loc"]
    dotted = ".".join(map(str, key))
    from_flag = any(f"{name}.".startswith(f"{dotted}.") for name in overrides) and (
        dotted in overrides or key not in document.lines
    )
    place = "command line" if from_flag else document.place(key)
    if problem["type"] == "extra_forbidden":
        return UsageError(f"{place}: unknown key `{dotted}`", _known_keys(key))
    message = {
        "model_type": "expected a section of `key: value` lines",
        "dict_type": "expected a section of `key: value` lines",
        "tuple_type": "expected a list, such as [a, b]",
        "string_type": "expected text; put it in quotes",
        "path_type": "expected a path",
    }.get(
        problem["type"], problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    )
    given = f" is {problem['input'][:80]!r}" if isinstance(problem["input"], str) else ""
    return UsageError(f"{place}: {dotted}{given}: {message}" if dotted else f"{place}: {message}")


def _known_keys(key: Key) -> str:
    model: type[BaseModel] = Settings
    for name in key[:-1]:
        if isinstance(name, str) and name in model.model_fields:
            model = _section_in(model.model_fields[name].annotation) or model
    names = [name for name in model.model_fields if name != "folder"]
    if near := difflib.get_close_matches(str(key[-1]).lower().replace("-", "_"), names, 1):
        return f"Did you mean `{near[0]}`?"
    return f"The keys here are: {', '.join(names)}."


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)
