"""Turns the values of flags into config overrides and a RunRequest."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from bisectperf.session.user_options import RunRequest, as_patch_names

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
    from bisectperf.config.loading import read_assignment

    found: dict[str, Any] = {}
    benchmarks = [name for name in ("bench", "fio", "sysbench", "command") if flags.get(name) is not None]
    if len(benchmarks) > 1:
        raise click.UsageError(f"--{benchmarks[0]} and --{benchmarks[1]} exclude each other")
    if benchmarks:
        found["benchmark.kind"] = "line" if benchmarks[0] == "bench" else benchmarks[0]
    for flag, key in _PATH_KEYS.items():
        if flags.get(flag) is not None:
            found[key] = str(absolute(flags[flag]))
    for flag, key in (
        ("bench", "benchmark.line"),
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
        ("notify", "notify"),
        ("trust", "patch.trust"),
    ):
        if flags.get(flag):
            found[key] = flags[flag]
    if flags.get("patches"):
        found["compare.patches"] = as_patch_names(flags["patches"])
    if flags.get("explain") is not None:
        found["explain.after_run"] = "always" if flags["explain"] else "never"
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
