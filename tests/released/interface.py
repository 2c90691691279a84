"""Lists what the manual shows and programs may rely on, one fact to a line.

At a release, add the new lines: python -m tests.released.interface >> tests/released/interface.txt
"""

import csv
import dataclasses
import inspect
import json
import tempfile
import typing
from pathlib import Path

import click

from bisectperf import api, model
from bisectperf.cli.app import cli
from bisectperf.cli.context import EXIT_CODES, PATCH_CODES, STEP_CODES
from bisectperf.config import all_keys
from bisectperf.profile_records import Share
from tests.report.test_profile import profiled
from tests.report.test_reply import with_fix
from tests.support.journals import Story, around

PINNED = Path(__file__).with_name("interface.txt")
FUNCTIONS = ("bisect", "compare", "explain", "test_patch", "read", "report")
LISTENER_METHODS = ("recorded", "activity", "note")
ERRORS = ("BisectperfError", "UsageError", "HostError")
TRAIL_RECORDS = ("samples", "builds", "boots", "failures", "commits", "summary", "profiles", "patch_tests")


def python():
    """The names in docs/api.md."""
    for name in FUNCTIONS:
        yield from _arguments(f"api.{name}", getattr(api, name))
    for name in LISTENER_METHODS:
        yield from _arguments(f"api.Listener.{name}", getattr(api.Listener, name))
    for name in ERRORS:
        error = getattr(api, name)
        yield from (f"api.{name} is a {base.__name__}" for base in error.__mro__[1:-1])
        yield f"api.{name} exits with {error.exit_code}"
        yield from (f"api.{name}.{member}" for member in vars(error("")))
    for name in TRAIL_RECORDS:
        member = getattr(api.Trail, name, None)
        is_property = isinstance(member, property)
        hints = typing.get_type_hints(member.fget if is_property else api.Trail)
        yield from _record(f"Trail.{name}", hints["return" if is_property else name])
    others = {
        api.Trail: ("start", "last_patch_test"),
        model.Start: ("assumed",),
        model.Comparison: ("verdict",),
        model.Sample: ("place",),
    }
    for owner, names in others.items():
        yield from (f"{owner.__name__}.{name}" for name in names if hasattr(owner, name))
    yield from _record("Comparison.verdict", model.Verdict)


def _record(name, annotation):
    """The field with this name, the words that it may hold, and the fields of the records in it."""
    yield name
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{name} may be {word}" for word in typing.get_args(annotation))
    elif dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"):
        for field, inner in typing.get_type_hints(annotation).items():
            yield from _record(f"{annotation.__name__}.{field}", inner)
    else:
        for inner in typing.get_args(annotation):
            yield from _record(name, inner)


def _arguments(name, function):
    arguments = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    yield f"{name} needs ({', '.join(one.name for one in arguments if one.default is one.empty)})"
    for place, one in enumerate(arguments):
        if one.default is not one.empty and one.kind is not one.KEYWORD_ONLY:  # it may once have been needed
            yield f"{name} needs ({', '.join(earlier.name for earlier in arguments[: place + 1])})"
            yield f"{name} takes {one.name} at {place}"
        default = "" if one.default is one.empty else f" = {one.default!r}"
        yield f"{name} takes {one.name}{'' if one.kind is one.KEYWORD_ONLY else f' at {place}'}{default}"


def commands():
    for name, command in {"": cli, **cli.commands}.items():
        start = f"bisectperf {name}".strip()
        yield start
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                value = "" if parameter.is_flag else " VALUE"
                yield from (f"{start} {flag}{value}" for flag in parameter.opts)
                choices = getattr(parameter.type, "choices", ())
                yield from (f"{start} {parameter.opts[0]} {choice}" for choice in choices)
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        yield from (f"{start} has argument {place}" for place, _ in enumerate(arguments, 1))


def exit_codes():
    yield from (f"outcome {outcome} exits with {code}" for outcome, code in EXIT_CODES.items())
    yield from (f"patch verdict {verdict} exits with {code}" for verdict, code in PATCH_CODES.items())
    yield from (f"step {word} exits with {code}" for word, code in STEP_CODES.items())


def config_keys():
    """From the JSON Schema, which describes the file whatever the classes are."""
    schema = all_keys.model().model_json_schema()

    def walk(node, key):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        yield from (f"config {key} may be {word}" for word in node.get("enum", ()))
        for inner in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            yield from walk(inner, key)
        if isinstance(node.get("additionalProperties"), dict):
            yield from walk(node["additionalProperties"], f"{key}.NAME")
        for name, inner in node.get("properties", {}).items():
            dotted = f"{key}.{name}".lstrip(".")
            is_value = "default" in inner and not isinstance(inner["default"], dict)
            yield f"config {dotted}" + (f" = {json.dumps(inner['default'])}" if is_value else "")
            yield from walk(inner, dotted)

    return walk(schema, "")


def reports():
    with tempfile.TemporaryDirectory() as folder:
        for story in _stories(Path(folder)):
            yield from _keys(json.loads(story("json")), "json ")
            header = next(csv.reader(story("csv").splitlines()))
            fixed = header[: header.index("value") + 1]
            yield from (f"csv column {place} is {name}" for place, name in enumerate(fixed, 1))
            yield from (f"csv column {name}" for name in header if "." in name)


def _stories(folder):
    """Between them, they fill every list of the JSON report."""
    found = Story(folder / "found").bisect()
    (info,) = found.trail.culprit_info.values()
    found.add(dataclasses.replace(info, follow_ups={found.ids[-1]: "a fix"}))
    unfinished, compared = Story(folder / "unfinished"), Story(folder / "compared")
    unfinished.measure(0)
    unfinished.summarise(candidates=(model.Candidate(unfinished.ids[1], 0.5),))
    old, new = (model.Subject(compared.ids[number]) for number in (0, -1))
    compared.add(dataclasses.replace(compared.trail.start, subjects=(old, new)))
    compared.measure(0)
    compared.measure(-1)
    compared.add(model.Summary("compared", comparisons=(model.Comparison(new, old, around(-0.25), True),)))
    waits = (Share("ip_set_swap", 0, 0.9, through="synchronize_rcu"),)
    patched = with_fix(folder / "patched", latencies=(100, 100, 200))
    return found, unfinished, compared, profiled(folder / "profiled", waits=waits), patched


def _keys(value, path):
    for item in value if isinstance(value, list) else ():
        yield from _keys(item, f"{path}[]")
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from _keys(inner, f"{path}.{key}")


def facts():
    return {*python(), *commands(), *exit_codes(), *config_keys(), *reports()}


if __name__ == "__main__":
    print(
        "".join(f"{line}\n" for line in sorted(facts().difference(PINNED.read_text().splitlines()))), end=""
    )
