"""Merges the config file, its variants and the flags, and explains what is wrong with them."""

from __future__ import annotations

import copy
import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config import all_keys, kinds, suite
from bisectperf.config.settings import Settings
from bisectperf.config.yaml_reader import Document, Key, parse
from bisectperf.config_fields.section import Role, Section, section_in
from bisectperf.errors import UsageError
from bisectperf.system import arch, text_files

DEFAULT_FILE = "bisectperf.yaml"
# The keys of what is built, booted and run, but for those which only say how to judge it.
_MEASURED = re.compile(r"(arch|build|guest|benchmarks?|suite)\b(?!.*(\.metric|\.better|timeout)$)")


def load(
    path: Path | None, overrides: Mapping[str, Any] | None = None, folder: Path | None = None
) -> Settings:
    """Overrides are by dotted key and win over the file. Without a file, paths start from `folder`."""
    return _validate(_read(path), overrides or {}, path.absolute().parent if path else folder or Path.cwd())


def _read(path: Path | None) -> Document:
    return parse(text_files.read_text(path, "config"), str(path)) if path else Document("the defaults")


def overridden_differences(path: Path | None, overrides: Mapping[str, Any], settings: Settings) -> list[str]:
    """The keys in which the variants of `compare.each` would differ, were it not for the overrides."""
    document = _read(path if path and path.is_file() else None)
    document.data["variants"] = settings.variants

    def differing(flags: Mapping[str, Any]) -> set[str]:
        each = []
        for name in settings.compare.each:
            data = copy.deepcopy(document.data)
            for changes in (*(_variant(document, one) for one in (*settings.use, name)), _nest(flags)):
                _merge(data, changes)
            each.append(set(_leaves(data)))
        return {key for own in each for key, _ in own ^ each[0]}

    return sorted(filter(_MEASURED.match, differing({}) - differing(overrides)))


def _leaves(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)


def read_assignment(text: str) -> tuple[str, str | list[str]] | None:
    """Reads KEY=VALUE, from `--set` or as a variant without a name. Returns None for any other text."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        return None
    if value.startswith("[") and value.endswith("]") and _is_list(key, value):
        return key, [item.strip() for item in value[1:-1].split(",") if item.strip()]
    return key, value


def _is_list(key: str, value: str) -> bool:
    """Brackets are text where the key takes text, and where they are those of a shell's test."""
    model, field = all_keys.model(), None
    for name in key.split("."):
        if own := model.model_fields.get(name):
            field, model = own, section_in(own.annotation) or Section
    if field and field.annotation in (str, str | None, dict[str, str]):
        return False
    is_test = re.match(r"\[\[?\s", value) and not re.fullmatch(r"""\[([^]'"]*, [^]'"]*|\s*)\]""", value)
    return not (field and Role.SHELL_COMMAND in field.metadata and is_test)


def _validate(document: Document, overrides: Mapping[str, Any], folder: Path) -> Settings:
    data = document.data
    flags = _nest(overrides)
    names = _variant_names(flags.get("use", data.get("use", ())))
    for name in names:
        _merge(data, _variant(document, name))
    _merge(data, flags)
    if isinstance(variants := data.get("variants"), dict) and variants:
        _check_variants(variants, document)
    for key in Settings.model_fields.keys() - Settings.config_keys().keys():
        if key in data:
            raise _unknown_key_error(document.place((key,)), (key,))
    try:
        settings = Settings.model_validate(
            {**suite.expanded(data, folder), "folder": folder}, context={"folder": folder}
        )
    except ValidationError as error:
        # A misspelt key is named first, since it is often the cause of the other errors.
        problem = _unknown_key(data, all_keys.model()) or error.errors()[0]
        assigned = dict(filter(None, map(read_assignment, names if "use" in flags else ())))
        raise _explain(problem, document, {**assigned, **overrides}) from error
    each = {name: one.completed(folder, settings.guest.boots) for name, one in settings.benchmarks.items()}
    first = next(iter(each.values()), None) or settings.benchmark.completed(folder, settings.guest.boots)
    completed: dict[str, Any] = {"benchmark": first, "benchmarks": each}
    if "arch" not in data and settings.guest.prefers_hosts_arch:
        completed["arch"] = arch.of_this_host().name
    return settings.model_copy(update=completed)


def restore(stored: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Settings:
    """The settings that a journal holds. For a suite, an override of `benchmark` is one of each benchmark."""
    data, overrides = copy.deepcopy(dict(stored)), dict(overrides or {})
    folder = Path(data.pop("folder"))
    data.pop("setup_version", None)  # journals of format 2 have it
    file = data.pop("suite", "")  # its lines are among the benchmarks
    if data.get("benchmarks"):
        del data["benchmark"]
        common = _nest(overrides).get("benchmark", {})
        for keys in data["benchmarks"].values():
            for key in common.keys() - {"env", "kind"}:
                keys.pop(key, None)

    def validated() -> Settings:
        return _validate(Document("the journal's settings", copy.deepcopy(data)), overrides, folder)

    # The journal has every key, and those that are at their defaults must not count as set.
    settings = validated()
    data["guest"] = settings.guest.model_dump(mode="json", exclude_defaults=True)
    for name in data.get("benchmarks", {}).keys() & settings.benchmarks.keys():
        own = settings.benchmarks[name]
        data["benchmarks"][name] = {"kind": own.kind, **own.model_dump(mode="json", exclude_defaults=True)}
    return validated().model_copy(update={"suite": file} if "suite" not in overrides else {})


def _variant_names(value: Any) -> list[str]:
    names = value if isinstance(value, list | tuple) else [value]
    return [name for name in names if isinstance(name, str)]  # validation names anything else


def _variant(document: Document, name: str) -> dict[str, Any]:
    """The overrides of a variant in the file, or of one written as KEY=VALUE."""
    variants = document.data.get("variants")
    variants = variants if isinstance(variants, dict) else {}
    if isinstance(variants.get(name), dict):
        prefix: Key = ("variants", name)
        for key, line in list(document.lines.items()):  # errors are to point into the variant
            if key[:2] == prefix and key[2:]:
                document.lines[(*str(key[2]).split("."), *key[3:])] = line
        return _nest(variants[name])
    if assignment := read_assignment(name):
        return _nest(dict([assignment]))
    raise UsageError(
        f"there is no variant {name!r} in {document.name}",
        f"It has: {', '.join(variants)}." if variants else "Define it under `variants:`, or write KEY=VALUE.",
    )


def _nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in copy.deepcopy(dict(dotted)).items():
        # A sysctl's own name has dots.
        for name in reversed(key.split(".", 2) if key.startswith("guest.sysctls.") else key.split(".")):
            value = {name: value}
        _merge_mappings(nested, value)
    return nested


def _merge(data: dict[str, Any], changes: dict[str, Any]) -> None:
    """Naming a benchmark's kind replaces a suite, and drops the keys that were meant for another kind."""
    old, new = data.get("benchmark"), changes.get("benchmark")
    if isinstance(new, dict) and "kind" in new:
        was_suite = [data.pop(key) for key in ("benchmarks", "suite") if key in data]
        if isinstance(old, dict):
            # The keys that a suite's benchmarks have in common are not those of the default kind.
            kind = (kinds.named_kind if any(was_suite) else kinds.kind_of)(BenchmarkSettings, old)
            if kind not in (None, new["kind"]):
                data["benchmark"] = kinds.benchmark_keys_for(new["kind"], old, had_other_kind=True)
    if isinstance(named := data.get("benchmarks"), dict):  # so that another key can be added to a line
        data["benchmarks"] = suite.with_lines_as_keys(named)
    _merge_mappings(data, changes)


def _merge_mappings(data: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(data.get(key), dict):
            _merge_mappings(data[key], value)
        else:
            data[key] = value


def _check_variants(variants: Mapping[str, Any], document: Document) -> None:
    """A misspelt key shows at once, even in a variant that will be used only hours later.

    The values are not checked here, since they may depend on the rest of the config.
    """
    model = all_keys.model()
    for name, variant in variants.items():
        if isinstance(variant, dict) and (problem := _unknown_key(_nest(variant), model)):
            key = problem["loc"]
            dotted = ".".join(map(str, key))
            as_written = (dotted,) if ("variants", name, dotted) in document.lines else key
            raise _unknown_key_error(document.place(("variants", name, *as_written)), key)


def _unknown_key(data: dict[str, Any], model: type[Section]) -> ErrorDetails | None:
    try:
        model.model_validate(data)
    except ValidationError as error:
        return next((problem for problem in error.errors() if problem["type"] == "extra_forbidden"), None)
    return None


def _explain(problem: ErrorDetails, document: Document, overrides: Mapping[str, Any]) -> UsageError:
    key = problem["loc"]
    dotted = ".".join(map(str, key))
    from_flag = any(f"{name}.".startswith(f"{dotted}.") for name in overrides) and (
        dotted in overrides or key not in document.lines
    )
    place = "command line" if from_flag else document.place(key)
    if problem["type"] == "extra_forbidden":
        return _unknown_key_error(place, key)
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


def _unknown_key_error(place: str, key: Key) -> UsageError:
    model = all_keys.model()
    for name in key[:-1]:
        if isinstance(name, str) and name in model.model_fields:
            model = section_in(model.model_fields[name].annotation) or model
    names = list(model.model_fields)
    near = difflib.get_close_matches(str(key[-1]).lower().replace("-", "_"), names, 1, 0.7)
    hint = f"Did you mean `{near[0]}`?" if near else f"The keys here are: {', '.join(names)}."
    return UsageError(f"{place}: unknown key `{'.'.join(map(str, key))}`", hint)
