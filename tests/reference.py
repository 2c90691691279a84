"""Writes the commands and the config keys into docs/reference.md. Run it as `python -m tests.reference`."""

import collections
import inspect
import re
import textwrap
import typing
from pathlib import Path

import click

from bisectperf.cli.app import cli
from bisectperf.config import all_keys, kinds
from bisectperf.config.settings import Settings
from bisectperf.config_fields import units
from bisectperf.config_fields.section import holds_sections_by_name, section_in

PAGE = Path(__file__).parent.parent / "docs/reference.md"
MARKER = "<!-- `python -m tests.reference` writes the rest of this page from the code. -->"


def page():
    parts = [PAGE.read_text().partition(MARKER)[0] + MARKER, *_commands(), *_config()]
    return "\n\n".join(parts) + "\n"


def _table(heads, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows)]
    head, *body = (f"| {line} |".replace("  ", " ") for line in lines)
    return "\n".join([head, "|---" * len(heads) + "|", *body])


def _code(words):
    return ", ".join(f"`{word}`" for word in words)


def flags_of(command):
    """The spellings and the meaning of each flag, by its main name."""
    flags, context = {}, click.Context(command)
    for option in command.params:
        if isinstance(option, click.Option):
            names = [*option.opts, *option.secondary_opts]
            value = "" if option.is_flag else f" {option.make_metavar(context).strip('[]')}"
            meaning = re.sub(r" +\[default: (.*)\]", r" Default: \1.", option.help or "")
            meaning += f" Default: `{option.default}`." if option.show_default else ""
            main = next(name for name in names if name.startswith("--"))
            flags[main] = _code([names[0] + value, *names[1:]]), meaning
    return flags


def _commands():
    uses = collections.Counter(row for one in cli.commands.values() for row in flags_of(one).values())
    usual = {row[0]: row for row in sorted(uses, key=uses.get)}  # a flag may mean several things
    shared = [row for row, count in uses.items() if count > 1 and row in usual.values()]
    yield "## Commands"
    for command in cli.commands.values():
        text, _, example = inspect.cleandoc(command.help).partition("\b\nExample:\n")
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        flags = flags_of(command)
        yield f"### {command.name}"
        yield f"```\n{textwrap.dedent(example)}\n```"
        text = f"`{' '.join([command.name, *arguments])}`: {text}" if arguments else text
        common = [name for name, row in flags.items() if row in shared and name != "--debug"]
        text += f" [Shared flags](#shared-flags): {_code(common)}." if common else ""
        yield textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)
        if own := [row for row in flags.values() if row not in shared]:
            yield _table(("Flag", "Meaning"), own)
    yield "### Shared flags"
    yield _table(("Flag", "Meaning"), shared)


def keys_of(section, prefix=""):
    """Each dotted key with its field."""
    for name, field in section.config_keys().items():
        if name != "benchmarks" and (inner := section_in(field.annotation)):  # each has those of `benchmark`
            yield from keys_of(inner, f"{prefix}{name}." + "NAME." * holds_sections_by_name(field))
        else:
            yield prefix + name, field


def _default(field):
    value = field.get_default(call_default_factory=True)
    if value in (None, "", (), {}):
        return ""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if units.is_size(field, value):
        return f"`{units.size_text(value).replace(' ', '').removesuffix('iB')}`"
    if units.Seconds.__metadata__[1] in field.metadata:
        size, unit = next(one for one in ((3600, "h"), (60, "m"), (1, "s")) if not value % one[0])
        return f"`{value // size}{unit}`"
    return f"`{value}`"


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _config():
    every_key = dict(keys_of(all_keys.model(described=True)))
    sections = collections.defaultdict(list)
    for key, field in every_key.items():
        name = key.partition(".")[0]
        classes = kinds.classes_of(Settings.model_fields[name].annotation)
        by_kind = {kind: dict(keys_of(own, f"{name}.")).get(key) for kind, own in classes.items()}
        by_kind = {kind: own for kind, own in by_kind.items() if own}
        default = _default(field)
        others = [f"{_default(own)} for {kind}" for kind, own in by_kind.items() if _default(own) != default]
        meaning = field.description or ""
        if choices := _choices(field.annotation):
            meaning += f" One of {_code(choices)}."
        row = [f"`{key}`", ", ".join([default, *others]), meaning]
        if classes:
            row.insert(2, ", ".join(by_kind) if len(by_kind) < len(classes) else "")
        has_table = sum(other.startswith(f"{name}.") for other in every_key) > 4
        sections[name if has_table else "General"].append(row)
    yield "## Config keys"
    for name, rows in sections.items():
        yield f"### {name}"
        yield _table(("Key", "Default", *["Only for"] * (len(rows[0]) > 3), "Meaning"), rows)


if __name__ == "__main__":
    PAGE.write_text(page())
