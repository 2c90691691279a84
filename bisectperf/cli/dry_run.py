"""What `run --dry-run` prints."""

from __future__ import annotations

import shlex

from bisectperf.report import formatting
from bisectperf.report.formats import text
from bisectperf.session.preview import Preview


def describe(preview: Preview) -> str:
    start = preview.start
    lines = [
        text.shorten(f"{side} end  {commit.id[:12]}  {name}: {formatting.one_line(commit.subject)}")
        for side, name, commit in zip(
            ("Old", "New"), (start.old_name, start.new_name), preview.ends, strict=True
        )
    ]
    for commit in preview.also_old:
        name = start.also_old[commit.id]
        lines.append(
            text.shorten(f"Also old {commit.id[:12]}  {name}: {formatting.one_line(commit.subject)}")
        )
    if preview.bases:
        bases = formatting.listing([base[:12] for base in preview.bases])
        lines.append(f"The ends have parted at {bases}, which will be measured too.")
    else:
        lines.append("The old end is an ancestor of the new end.")
    commits, merges = formatting.count(start.commits, "commit"), formatting.count(preview.merges, "merge")
    lines += [
        f"{commits} could be the culprit; the range has {merges}.",
        f"Expect about {formatting.count(preview.steps, 'step')}, besides the ends, confirmation and revert.",
        f"{start.metric} decides, and {formatting.direction_of(start)}.",
        *["State the direction with --better higher or --better lower."] * bool(start.assumed),
    ]
    for heading, commands in (
        ("Build", preview.build),
        ("Guest", preview.guest),
        ("Benchmark", preview.benchmark),
    ):
        lines += ["", f"{heading}:", *(f"  {line}" for command in commands for line in fold(command))]
    return formatting.harmless("\n".join(lines))


def fold(command: str) -> list[str]:
    """A plain command on lines that fit a terminal, each flag with its value. A script stays as it is."""
    try:
        argv = shlex.split(command)
    except ValueError:
        argv = []
    if not argv or shlex.join(argv) != command:
        return command.splitlines()
    parts: list[str] = []
    for before, word in zip(["", *argv], argv, strict=False):
        is_value = before.startswith("-") and not word.startswith("-")
        parts.append(f"{parts.pop()} {shlex.quote(word)}" if is_value else shlex.quote(word))
    lines = parts[:1]
    for part in parts[1:]:
        if len(f"  {lines[-1]} {part} \\") <= text.WIDTH:
            lines[-1] += f" {part}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"    {part}"]
    return lines
