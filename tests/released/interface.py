"""Lists what programs may rely on, one fact to a line.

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

from bisectperf import api, errors, model
from bisectperf.cli.app import cli
from bisectperf.config import all_keys
from bisectperf.profile_records import Share
from tests.report.test_profile import profiled
from tests.report.test_reply import with_fix
from tests.support.journals import Story, around

PINNED = Path(__file__).with_name("interface.txt")


def python():
    for module in (api, model, errors):
        short = module.__name__.rpartition(".")[2]
        for name, value in vars(module).items():
            is_alias = typing.get_origin(value) is typing.Literal
            is_own = getattr(value, "__module__", "") == module.__name__ or (is_alias and module is model)
            if not name.startswith("_") and (is_own or name in getattr(module, "__all__", ())):
                yield from _described(f"{short}.{name}", value)


def _described(name, value):
    yield name
    if typing.get_origin(value) is typing.Literal:
        yield from (f"{name} may be {word}" for word in typing.get_args(value))
    elif inspect.isfunction(value):
        yield from _arguments(name, value)
    elif inspect.isclass(value):
        if inspect.isfunction(value.__init__):
            yield from _arguments(name, value.__init__)
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        inherited = dir(BaseException) + dir(tuple)
        for member in {*fields, *dir(value)}.difference(inherited):
            if not member.startswith("_"):
                yield from _described(f"{name}.{member}", getattr(value, member, None))
        if issubclass(value, BaseException):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
            yield f"{name} exits with {getattr(value, 'exit_code', 'the signal')}"


def _arguments(name, function):
    arguments = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    yield f"{name} needs ({', '.join(one.name for one in arguments if one.default is one.empty)})"
    for place, one in enumerate(arguments):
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
            yield from _described("api.Trail.terms", type(story.trail.terms))
            yield from _keys(json.loads(story("json")), "json ")
            header = next(csv.reader(story("csv").splitlines()))
            fixed = header[: header.index("value") + 1]
            yield from (f"csv column {place} is {name}" for place, name in enumerate(fixed, 1))
            yield from (f"csv column {name}" for name in header if "." in name)


def _stories(folder):
    """Between them, they fill every list of the JSON report."""
    found = Story(folder / "found").bisect()
    (background,) = found.trail.culprit_info.values()
    found.add(dataclasses.replace(background, follow_ups={found.ids[-1]: "a fix"}))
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
    return {*python(), *commands(), *config_keys(), *reports()}


if __name__ == "__main__":
    print(
        "".join(f"{line}\n" for line in sorted(facts().difference(PINNED.read_text().splitlines()))), end=""
    )
