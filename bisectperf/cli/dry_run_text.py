"""What `run --dry-run` prints."""

from __future__ import annotations

import shlex

from bisectperf.report import labels, number_format, option_labels, sanitize
from bisectperf.report.formats import text
from bisectperf.session.dry_run import DryRun


def describe(dry_run: DryRun) -> str:
    start = dry_run.start
    lines = [
        text.shorten(f"{side} end  {commit.id[:12]}  {name}: {sanitize.one_line(commit.subject)}")
        for side, name, commit in zip(
            ("Old", "New"), (start.old_name, start.new_name), dry_run.ends, strict=True
        )
    ]
    for commit in dry_run.also_old:
        name = start.also_old[commit.id]
        lines.append(text.shorten(f"Also old {commit.id[:12]}  {name}: {sanitize.one_line(commit.subject)}"))
    if dry_run.bases:
        bases = labels.listing([base[:12] for base in dry_run.bases])
        lines.append(f"The ends' histories diverge at {bases}, which will be measured too.")
    elif start.old != start.new:
        lines.append("The old end is an ancestor of the new end.")
    if start.packages:
        lines.append("The ready-built kernels are measured first, and then own builds with their configs.")
    merges = f"; the range has {number_format.count(dry_run.merges, 'merge')}" * (start.old != start.new)
    lines += [
        f"{labels.what_differs(start)} could be the culprit{merges}.",
        *(text.shorten(f"  {option_labels.at_new_end(one)}") for one in start.differences.options),
        f"Expect about {number_format.count(dry_run.steps, 'step')}, "
        "besides the ends, confirmation and revert.",
        "The result that the first run prints decides, and time.elapsed if it prints none."
        if start.may_be_timed
        else f"{start.metric} decides, and {labels.direction(start)}.",
    ]
    if start.assumed and not start.may_be_timed:
        lines.append("State the direction with --better higher or --better lower.")
    for heading, commands in (
        ("Build", dry_run.build),
        ("Guest", dry_run.guest),
        ("Benchmark", dry_run.benchmark),
    ):
        lines += ["", f"{heading}:", *(f"  {line}" for command in commands for line in fold(command))]
    return sanitize.printable("\n".join(lines))


def fold(command: str) -> list[str]:
    """Break a plain command into short lines, keeping each flag with its value. A script stays as it is."""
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
