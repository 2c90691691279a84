"""The flags that several commands share, and the config overrides that they stand for."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bisectperf.session.request import RunRequest, as_patch_names

_PATH = click.Path(readable=False)  # only for completion; the readers say what is wrong with it

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


class StrictCommand(click.Command):
    """Refuses two values for a flag that takes one, where click would let the last win."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        if ctx.resilient_parsing:
            return rest
        params = [copy.copy(param) for param in self.params]
        singles = [
            one for one in params if isinstance(one, click.Option) and not (one.multiple or one.is_flag)
        ]
        for option in singles:
            option.multiple = True
        values, _, _ = click.Command(self.name, params=params).make_parser(ctx).parse_args(given)
        if any(map(is_bundled, values.get("config", ()))):
            return rest
        for option in singles:
            if len(own := list(dict.fromkeys(values.get(option.name or "", ())))) > 1:
                flag = next(name for name in option.opts if name.startswith("--"))
                raise click.UsageError(f"{flag} takes one value, but is given {own[0]!r} and {own[1]!r}", ctx)
        return rest


def complete_revision(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from bisectperf.system.git.command import Git

    git = Git(absolute(ctx.params.get("tree") or "."))
    return [
        name
        for name in git.run("for-each-ref", "--format=%(refname:short)").text.split()
        if name.startswith(start)
    ]


set_option = click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Set any config key, as in search.max_time=8h.",
)

trust_option = click.option(
    "--trust", is_flag=True, help="Build and run a patch from a mail or a file without the sandbox."
)
tree_option = click.option(
    "--tree", type=_PATH, metavar="DIR", help="The git repository, if it has moved since the last run."
)

metric_option = click.option("--metric", metavar="NAME", help="The metric that decides, such as read.iops.")

better_option = click.option(
    "--better", type=click.Choice(["higher", "lower"]), help="Whether higher or lower values are better."
)

after_run_options = _together(
    click.option(
        "--explain/--no-explain",
        default=None,
        help="Whether to profile the culprit.  [default: if that takes little time]",
    ),
    click.option(
        "--narrow/--no-narrow",
        default=None,
        help="Whether to search its hunks.  [default: if it has many, and that takes little time]",
    ),
)

compare_options = _together(
    click.option(
        "--runs", type=click.IntRange(min=1), metavar="N", help="How often to run each subject.  [default: 5]"
    ),
    click.option(
        "--until-decided", is_flag=True, help="Add runs until each difference is shown or ruled out."
    ),
)

end_options = _together(
    click.option(
        "--good",
        "--old",
        "good",
        metavar="REV",
        multiple=True,
        shell_complete=complete_revision,
        help="One end, usually the older one: a commit or a kernel package. It may be repeated.",
    ),
    click.option(
        "--bad",
        "--new",
        "bad",
        metavar="REV",
        default="",
        shell_complete=complete_revision,
        help="The other end of the range.",
    ),
    click.option(
        "--term-old", "--term-good", "term_old", metavar="WORD", help="The word for the old behaviour."
    ),
    click.option(
        "--term-new", "--term-bad", "term_new", metavar="WORD", help="The word for the new behaviour."
    ),
)

end_option_flags = _together(
    *(
        click.option(f"--{end}-{key}", f"--{alias}-{key}", type=kind, metavar=metavar, help=text.format(end))
        for key, kind, metavar, text in (
            ("config", _PATH, "FILE", "The {} end's kernel config."),
            ("cmdline", str, "WORDS", "The {} end's boot options."),
            ("sysctl", _PATH, "FILE", "The {} end's sysctls, as lines of name = value."),
        )
        for end, alias in (("good", "old"), ("bad", "new"))
    )
)

queue_options = _together(
    click.option(
        "--patches",
        "--bad-patches",
        "bad_patches",
        type=_PATH,
        metavar="QUEUE",
        multiple=True,
        help="Put this quilt queue, mbox or folder of mails on the bad end, by default the good one.",
    ),
    click.option(
        "--good-patches", type=_PATH, metavar="QUEUE", multiple=True, help="Put this queue on the good end."
    ),
    trust_option,
)

measurement_options = _together(
    click.option("--tree", type=_PATH, metavar="DIR", help="The git repository.  [default: this folder]"),
    click.option(
        "--bench",
        metavar="LINE",
        multiple=True,
        help="Measure with this command line, as a report gives it, or a C file. It may be repeated.",
    ),
    click.option(
        "--suite", type=_PATH, metavar="FILE", help="Measure with each line of this file, or with `default`."
    ),
    click.option(
        "--on-host", is_flag=True, help="Run that line on this host, as load for the guest's server."
    ),
    click.option("--fio", type=_PATH, metavar="JOBFILE", help="Measure with this fio job."),
    click.option("--sysbench", metavar="ARGS", help="Measure with sysbench, such as 'cpu --time=10'."),
    click.option("--command", metavar="CMD", help="Measure with a command whose last line is a number."),
    click.option(
        "--pattern",
        metavar="REGEX",
        help="Take the number from this regex's first group in the command's output.",
    ),
    metric_option,
    better_option,
    set_option,
)

config_options = _together(
    click.option(
        "-c",
        "--config",
        type=_PATH,
        metavar="FILE",
        help="The config file.  [default: bisectperf.yaml, if it exists]",
    ),
    measurement_options,
    click.option("--variant", "use", metavar="NAME", multiple=True, help="Apply this variant of the config."),
)

invocation_options = _together(
    click.option(
        "--workers",
        type=click.IntRange(min=0),
        metavar="N",
        help="Start N local workers, or wait for N workers of the configured cluster.",
    ),
    click.option(
        "--notify", metavar="CMD", help="Run this command at the end, with the answer as its input."
    ),
)


_PATH_KEYS = {
    "tree": "tree",
    "fio": "benchmark.job",
    **{f"{end}_{key}": f"{end}.{key}" for end in ("good", "bad") for key in ("config", "sysctl")},
}


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


def run_request(flags: dict[str, Any]) -> RunRequest:
    return RunRequest(
        good=flags["good"] if any(flags.get("good", ())) else (),
        bad=flags.get("bad", ""),
        config_file=config_file(flags),
        overrides=overrides(flags),
        from_log=Path(flags["from_log"]).expanduser() if flags.get("from_log") else None,
        revisions=flags.get("revisions", ()),
        restart=flags.get("restart", False),
        command=("bisectperf", *sys.argv[1:]),
    )


def config_file(flags: dict[str, Any]) -> Path | None:
    from bisectperf.config import DEFAULT_FILE

    if flags.get("config"):
        return Path(flags["config"]).expanduser()
    return Path(DEFAULT_FILE) if Path(DEFAULT_FILE).exists() else None


def overrides(flags: dict[str, Any]) -> dict[str, Any]:
    """By dotted config key. A path in a flag is relative to the current folder, not to the config's."""
    from bisectperf.config import suite
    from bisectperf.config.loading import read_assignment

    if flags.get("suite") == "":
        raise click.UsageError("--suite takes a file or `default`, and is given nothing")
    found = suite.overrides(flags.get("bench") or (), flags.get("suite") or "")
    benchmarks = [name for name in ("bench", "suite") if flags.get(name)][:1]
    benchmarks += [name for name in ("fio", "sysbench", "command") if flags.get(name) is not None]
    if len(benchmarks) > 1:
        raise click.UsageError(f"--{benchmarks[0]} and --{benchmarks[1]} exclude each other")
    if benchmarks:
        found.setdefault("benchmark.kind", benchmarks[0])
    for flag, key in _PATH_KEYS.items():
        if flags.get(flag) is not None:
            found[key] = str(absolute(flags[flag]))
    for flag, key in (
        ("on_host", "benchmark.on_host"),
        ("sysbench", "benchmark.args"),
        ("command", "benchmark.command"),
        ("pattern", "benchmark.pattern"),
        ("metric", "benchmark.metric"),
        ("better", "benchmark.better"),
        ("good_cmdline", "good.cmdline"),
        ("bad_cmdline", "bad.cmdline"),
        ("term_old", "terms.old"),
        ("term_new", "terms.new"),
        ("first_parent", "search.first_parent"),
        ("paths", "search.paths"),
        ("use", "use"),
        ("each", "compare.each"),
        ("runs", "compare.runs"),
        ("profile_runs", "explain.runs"),
        ("until_decided", "compare.until_decided"),
        ("fail_if_worse", "compare.fail_if_worse"),
        ("fetch", "watch.fetch"),
        ("every", "watch.every"),
        ("notify", "notify"),
        ("trust", "patch.trust"),
    ):
        if flags.get(flag):
            found[key] = flags[flag]
    for flag in filter(flags.get, ("patches", "good_patches", "bad_patches")):
        found["compare.patches" if flag == "patches" else flag.replace("_", ".")] = as_patch_names(
            flags[flag]
        )
    for step in ("explain", "narrow"):
        if flags.get(step) is not None:
            found[f"{step}.after_run"] = "always" if flags[step] else "never"
    if flags.get("between"):
        found["search.between"] = [str(absolute(path)) for path in flags["between"]]
    if flags.get("workers") is not None:
        found["cluster.workers"] = flags["workers"]
    for text in flags.get("assignments", ()):
        if not (assignment := read_assignment(text)):
            raise click.UsageError(f"--set takes KEY=VALUE, not {text!r}")
        key, value = assignment
        if _normalised(key, found.get(key, value)) != _normalised(key, value) and not is_bundled(
            flags.get("config")
        ):
            raise click.UsageError(f"{key} is given twice, as {found[key]!r} and as {value!r}")
        found[key] = value
    return found


def is_bundled(config: str | None) -> bool:
    """A bundle's repeat.sh puts the user's flags after its own, so that they win."""
    return bool(config) and (absolute(config or "").parent.parent / "repeat.sh").is_file()


def _normalised(key: str, value: Any) -> list[str]:
    """Bring a flag's value and that of `--set` into one form, so that they can be compared."""
    items = value if isinstance(value, list | tuple) else [str(value).lower() if value is True else value]
    return [str(absolute(item) if key in _PATH_KEYS.values() else item) for item in items]
