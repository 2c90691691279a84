"""What `run --dry-run` prints."""

from __future__ import annotations

from bisectperf.bisection.previewing import Preview
from bisectperf.report import text, words


def describe(preview: Preview) -> str:
    start = preview.start
    lines = [
        text.shorten(f"{side} end  {commit.id[:12]}  {name}: {words.one_line(commit.subject)}")
        for side, name, commit in zip(
            ("Old", "New"), (start.old_name, start.new_name), preview.ends, strict=True
        )
    ]
    if preview.bases:
        bases = words.listing([base[:12] for base in preview.bases])
        lines.append(f"The ends have parted at {bases}, which will be measured too.")
    else:
        lines.append("The old end is an ancestor of the new end.")
    commits, merges = words.count(start.commits, "commit"), words.count(preview.merges, "merge")
    lines += [
        f"{commits} could be the culprit; the range has {merges}.",
        f"Expect about {words.count(preview.steps, 'step')}, besides the ends, confirmation and revert.",
        f"{start.metric} decides, and {start.better} is better.",
    ]
    for heading, commands in (
        ("Build", preview.build),
        ("Guest", preview.guest),
        ("Benchmark", preview.benchmark),
    ):
        lines += ["", f"{heading}:", *(f"  {line}" for command in commands for line in command.splitlines())]
    return words.harmless("\n".join(lines))
