"""The files that `init` writes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from bisectperf import config
from bisectperf.bench.line import pasted_line
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config.all_keys import json_schema
from bisectperf.errors import UsageError
from bisectperf.system import known_folders

SCHEMA_FILE = "bisectperf.schema.json"
_MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
_HEAD = "# Paths start from this file. `bisectperf doctor` checks it.\n"
_PATHS = ("tree", "benchmark.job", "suite")  # flags give these as absolute paths


def examples() -> list[str]:
    return sorted(
        path.stem for path in known_folders.shipped("configs").glob("*.yaml") if path.stem != "demo"
    )


def write(target: Path, example: str, overrides: Mapping[str, Any]) -> list[Path]:
    """Writes either all the files or none, and returns those that are new."""
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and is left as it is", "Name another file with --output.")
    if example and example not in examples():
        raise UsageError(f"there is no example {example!r}", f"There are: {', '.join(examples())}.")
    source = known_folders.shipped("configs") / f"{example}.yaml" if example else None
    settings = config.load(source, overrides, target.parent)
    keys = {
        key: _relative_if_inside(value, target.parent) if key in _PATHS else value
        for key, value in overrides.items()
    }
    if example:
        texts = _from_example(example, keys, target)
    else:
        lines = _take_lines(keys, settings)
        texts = {target: _HEAD + _from_flags(keys, settings) + lines}
    texts[target] = _MODELINE + texts[target]
    texts[target.with_name(SCHEMA_FILE)] = json.dumps(json_schema(), indent=1) + "\n"
    for path, text in texts.items():
        if path.name != SCHEMA_FILE and path.exists() and path.read_bytes() != text.encode():
            raise UsageError(f"{path} exists, and differs from the example's", "Use another folder.")
    new = [path for path in texts if not path.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    for path in reversed(new):
        with path.open("x", encoding="utf-8") as file:
            file.write(texts[path])
    return new


def _relative_if_inside(path: str, folder: Path) -> str:
    return os.path.relpath(path, folder) if Path(path).is_relative_to(folder) else path


def _take_lines(keys: dict[str, Any], settings: config.Settings) -> str:
    """Takes the lines of a suite out of the keys, and returns them with their names as YAML."""
    if not isinstance(keys.get("benchmark.line"), list):
        return ""
    del keys["benchmark.kind"]
    given = {*map(pasted_line.read, keys.pop("benchmark.line"))}
    each = settings.benchmarks or {settings.benchmark.tool_name: settings.benchmark}
    lines = {name: line for name, one in each.items() if (line := getattr(one, "line", "")) in given}
    return yaml.safe_dump({"benchmarks": lines}, sort_keys=False, width=1 << 20) if lines else ""


def _from_example(name: str, keys: Mapping[str, Any], target: Path) -> dict[Path, str]:
    folder = known_folders.shipped("configs")
    if others := set(keys) - {"tree"}:
        raise UsageError(f"an example takes only --tree, not {min(others)}", "Edit the file afterwards.")
    text = (folder / f"{name}.yaml").read_text().replace(f"-c {name}.yaml", f"-c {target.name}")
    if keys:
        text = re.sub(r"(?m)^(?=\w)", lambda _: _line("tree", keys["tree"]) + "\n", text, count=1)
    named = [path for path in sorted(folder.iterdir()) if path.suffix != ".yaml" and path.name in text]
    return {target: text, **{target.with_name(path.name): path.read_text() for path in named}}


def _suggested(settings: config.Settings) -> dict[str, tuple[Any, str]]:
    """Keys that are worth knowing, each with an example and a remark."""
    suggested: dict[str, tuple[Any, str]] = {"tree": ("~/src/linux", "the default is the current folder")}
    for section in ("build", "guest", "benchmark"):
        own = getattr(settings, section).suggested
        suggested |= {f"{section}.{key}": entry for key, entry in own.items()}
    return suggested | {"search.max_time": ("10h", "then stop, and list the commits that remain")}


def _from_flags(keys: Mapping[str, Any], settings: config.Settings) -> str:
    """A suggested key that no flag sets is written as a comment."""
    suggested = _suggested(settings)
    sections: dict[str, list[str]] = {}
    for key in {**suggested, **keys}:
        if key == "benchmark.kind" and keys[key] == BenchmarkSettings.model_fields["kind"].default:
            continue
        section, _, name = key.partition(".")
        example, remark = suggested.get(key, (None, ""))
        value = keys.get(key, example)
        name, _, inner = name.partition(".")
        if inner:
            raise UsageError(f"init cannot write {key}", "Add it to the file afterwards.")
        line = ("" if key in keys else "# ") + _line(name or section, value)
        line = f"{line:<28}  # {remark}" if remark and key not in keys else line
        sections.setdefault(section, [f"{section}:"] if name else []).append(f"  {line}" if name else line)
    return "".join(f"{line}\n" for lines in sections.values() for line in lines)


def _line(key: str, value: Any) -> str:
    flow = yaml.safe_dump([value], default_flow_style=True, width=1 << 20, allow_unicode=True)
    return f"{key}: {flow.strip()[1:-1]}"
