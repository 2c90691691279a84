"""Gathers the benchmarks of a suite from the config, the flags and a file of lines, and names them."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bisectperf.bench.line import pasted_line, recognise
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.config import kinds, yaml_reader
from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.system import credentials, hashing, known_folders, shell, text_files
from bisectperf.system.script_programs import call_of

DEFAULT = "default"
MOST_BENCHMARKS = 1000
_LONGEST_NAME = 48  # of those that we make
_OF_AN_UNKNOWN_OUTPUT = ("better", "pattern")


def overrides(lines: Sequence[str], suite: str) -> dict[str, Any]:
    """The keys for each `--bench` and for `--suite`. They replace the benchmarks of the config."""
    if not (lines or suite):
        return {}
    keys = {"benchmark.kind": "line", "benchmark.line": lines[0] if len(lines) == 1 else list(lines)}
    if suite:
        keys["suite"] = suite if suite == DEFAULT else str(Path(suite).expanduser().absolute())
        keys["benchmark.line"] = list(lines)
    return keys


def file_of(suite: str, folder: Path) -> Path:
    return (
        known_folders.shipped("suites") / "default.yaml" if suite == DEFAULT else resolve_path(suite, folder)
    )


def expanded(data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The config's data with all benchmarks under `benchmarks`, or with the only one under `benchmark`."""
    common, named, suite = data.get("benchmark", {}), data.get("benchmarks", {}), data.get("suite", "")
    if not (isinstance(common, dict) and isinstance(named, dict) and isinstance(suite, str)):
        return dict(data)  # validation says what is wrong
    common, lines, entries = dict(common), list[str](), dict[str, Any]()
    if isinstance(common.get("line"), list):
        lines = [_read(str(line), f"the line {str(line)[:80]!r}") for line in common.pop("line")]
    if suite == DEFAULT:
        entries = _of_the_default_suite(file_of(suite, folder))
    elif suite:
        lines += _lines_in(file_of(suite, folder))
    named = with_lines_as_keys(named)
    # One that does not say what to run only gives more keys to the benchmark of that name.
    entries |= {
        name: keys
        for name, keys in named.items()
        if not isinstance(keys, dict) or kinds.named_kind(BenchmarkSettings, keys)
    }
    entries |= {name: {"line": line} for name, line in _names_of(lines, taken=entries).items()}
    entries |= {name: _with(entries.get(name, {}), keys) for name, keys in named.items()}
    _check_count(len(entries), "the suite")
    whole = {name: _with_common_keys(name, keys, common, len(entries) > 1) for name, keys in entries.items()}
    first = next(iter(whole.values()), common)
    if len(whole) > 1:
        return {**data, "benchmark": first, "benchmarks": whole}
    return {**data, "benchmark": first, "benchmarks": {}, "only_benchmark": next(iter(whole), "")}


def with_lines_as_keys(named: Mapping[str, Any]) -> dict[str, Any]:
    """A benchmark may be written as its line alone."""
    return {name: {"line": keys} if isinstance(keys, str) else keys for name, keys in named.items()}


def name_of_line(line: str) -> str:
    return next(iter(_names_of([line], ())))


def _lines_in(path: Path) -> list[str]:
    if path.suffix in (".yaml", ".yml"):
        raise UsageError(f"{path} is YAML, but a suite has one line for each benchmark", "Give it to -c.")
    lines = list(pasted_line.split(text_files.read_text(path, "suite", 16 << 20)))
    if not lines:
        raise UsageError(f"the suite {path} has no benchmark", "Write one command line for each.")
    _check_count(len({line for _, line in lines}), str(path))
    return [_read(line, f"{path}:{number}") for number, line in lines]


def _read(line: str, place: str) -> str:
    """Without its comment and its prompt, so that those may change."""
    try:
        return pasted_line.read(line)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from error


def _check_count(count: int, what: str) -> None:
    if count > MOST_BENCHMARKS:
        raise UsageError(f"{what} has {count} benchmarks, and the limit is {MOST_BENCHMARKS}", "Split it.")


def _of_the_default_suite(path: Path) -> dict[str, Any]:
    """Its programs lie beside it."""
    entries = with_lines_as_keys(yaml_reader.parse(path.read_text(), str(path)).data["benchmarks"])
    for keys in entries.values():
        own = LineSettings.model_validate(keys, context={"folder": path.parent})
        keys["files"] = [*map(str, own.completed(path.parent, boots=True).files)]
    return entries


def _names_of(lines: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """Each line after its program, and after the words that tell it from the others of that program."""
    programs = {line: _program_of(line) for line in lines}
    words = {line: _public_words(line) for line in programs}
    sizes = collections.Counter(programs.values())
    uses = collections.Counter((programs[line], word) for line in programs for word in words[line])
    names = {}
    for line, program in programs.items():
        own = (word for word in words[line] if uses[program, word] < sizes[program])
        names[line] = _slug(" ".join([program, *own]))[:_LONGEST_NAME].rstrip("-")
    counts = collections.Counter([*names.values(), *taken])
    return {
        name if counts[name] == 1 else f"{name}-{hashing.digest(line)[:6]}": line
        for line, name in names.items()
    }


def _program_of(line: str) -> str:
    """Earlier commands prepare for it, and later ones in its pipe pick the result."""
    known, last = recognise.tool_line(line), shell.joined_by(shell.parse(line), shell.PIPES)[-1]
    calls = [known.call] if known else map(call_of, shell.walk(last))
    return next(filter(None, (_slug(call.name) for call in calls)), "line")


def _public_words(line: str) -> list[str]:
    """A name is published, and a password in it would no longer be known as one."""
    secrets = [line[start:end] for start, end in credentials.find(line)]
    for secret in secrets:
        line = line.replace(secret, " ")
    return list(dict.fromkeys(re.findall(r"[^\s=]+", line)))


def _slug(text: str) -> str:
    return "-".join(re.findall(r"\w+(?:[.+]\w+)*", text))


def _with(keys: Mapping[str, Any], own: Any) -> Any:
    if not isinstance(own, dict):
        return own
    are_mappings = isinstance(keys.get("env"), dict) and isinstance(own.get("env"), dict)
    return {**keys, **own, **({"env": keys["env"] | own["env"]} if are_mappings else {})}


def _with_common_keys(name: str, keys: Any, common: Mapping[str, Any], is_one_of_many: bool) -> Any:
    """Those under `benchmark` hold for each benchmark that they suit, unless it has its own."""
    if not isinstance(keys, dict):
        return keys
    common_kind = kinds.named_kind(BenchmarkSettings, common)
    if not (kind := kinds.named_kind(BenchmarkSettings, keys) or common_kind):
        raise UsageError(
            f"benchmarks.{name} does not say what to run", "Give it a `line`, or check its name."
        )
    suited = kinds.benchmark_keys_for(kind, common, had_other_kind=common_kind not in (None, kind))
    if is_one_of_many and _is_known_tool(kind, {**suited, **keys}):
        suited = {key: value for key, value in suited.items() if key not in _OF_AN_UNKNOWN_OUTPUT}
    return _with({**suited, "kind": kind}, keys)


def _is_known_tool(kind: Any, keys: Mapping[str, Any]) -> bool:
    """Then its output is read by its own rules, which also say which way is better."""
    if keys.get("metric_command") or kind == "command":
        return False
    with contextlib.suppress(ValueError):  # validation says what is wrong with the line
        return kind != "line" or bool(recognise.tool_line(pasted_line.read(str(keys.get("line", "")))))
    return False
