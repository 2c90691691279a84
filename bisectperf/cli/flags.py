"""The flags that stand for config keys."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bisectperf.cli.common import absolute

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


set_option = click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Any config key, such as search.max_time=8h.",
)
end_options = _together(
    click.option("--good", "--old", "good", metavar="REV", default="", help="One end; usually the older."),
    click.option("--bad", "--new", "bad", metavar="REV", default="", help="The other end."),
    click.option(
        "--term-old", "--term-good", "term_old", metavar="WORD", help="The word for the old behaviour."
    ),
    click.option(
        "--term-new", "--term-bad", "term_new", metavar="WORD", help="The word for the new behaviour."
    ),
)
config_options = _together(
    click.option(
        "-c", "--config", metavar="FILE", help="The config.  [default: bisectperf.yaml, if it exists]"
    ),
    click.option("--tree", metavar="DIR", help="The git repository.  [default: this folder]"),
    click.option("--fio", metavar="JOBFILE", help="Measure with this fio job."),
    click.option("--sysbench", metavar="ARGS", help="Measure with sysbench, such as 'cpu --time=10'."),
    click.option("--command", metavar="CMD", help="Measure with a command whose last line is a number."),
    click.option("--metric", metavar="NAME", help="What decides, such as read.iops."),
    click.option("--variant", "use", metavar="NAME", multiple=True, help="Apply this variant of the config."),
    set_option,
)


def config_file(flags: dict[str, Any]) -> Path | None:
    from bisectperf.config import DEFAULT_FILE

    if flags.get("config"):
        return Path(flags["config"]).expanduser()
    return Path(DEFAULT_FILE) if Path(DEFAULT_FILE).exists() else None


def overrides(flags: dict[str, Any]) -> dict[str, Any]:
    """By dotted config key. A path in a flag starts from the current folder, not from the config's."""
    found: dict[str, Any] = {}
    benchmarks = [name for name in ("fio", "sysbench", "command") if flags.get(name) is not None]
    if len(benchmarks) > 1:
        raise click.UsageError(f"--{benchmarks[0]} and --{benchmarks[1]} exclude each other")
    if benchmarks:
        found["benchmark.kind"] = benchmarks[0]
    for flag, key in (("tree", "tree"), ("fio", "benchmark.job")):
        if flags.get(flag) is not None:
            found[key] = str(absolute(flags[flag]))
    for flag, key in (
        ("sysbench", "benchmark.args"),
        ("command", "benchmark.command"),
        ("metric", "benchmark.metric"),
        ("term_old", "terms.old"),
        ("term_new", "terms.new"),
        ("first_parent", "search.first_parent"),
        ("paths", "search.paths"),
        ("use", "use"),
        ("each", "compare.each"),
        ("runs", "compare.runs"),
    ):
        if flags.get(flag):
            found[key] = flags[flag]
    for assignment in flags.get("assignments", ()):
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise click.UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        is_list = value.startswith("[") and value.endswith("]") and not key.endswith(("command", "pattern"))
        found[key] = [item.strip() for item in value[1:-1].split(",") if item.strip()] if is_list else value
    return found
