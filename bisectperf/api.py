"""bisectperf for programs. docs/api.md has an example.

Failures are raised as `BisectperfError`: `UsageError` for bad input and `HostError` for the host's faults.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from bisectperf import report as reports
from bisectperf.config.suite import overrides as suite_overrides
from bisectperf.errors import BisectperfError, HostError, UsageError
from bisectperf.journal import State, Trail
from bisectperf.journal.state_folder import DEFAULT_FOLDER
from bisectperf.model import Better
from bisectperf.session.bisect import bisect as run_bisection
from bisectperf.session.compare import compare as run_comparison
from bisectperf.session.explain import explain as run_profiles
from bisectperf.session.narrow import narrow as run_narrowing
from bisectperf.session.patch_testing import try_patch
from bisectperf.session.request import Listener, RunRequest, as_patch_names
from bisectperf.session.watch import watching

__all__ = [
    "BisectperfError",
    "HostError",
    "Listener",
    "Trail",
    "UsageError",
    "bisect",
    "compare",
    "explain",
    "narrow",
    "read",
    "report",
    "test_patch",
    "watch",
]

AnyPath = str | PathLike[str]


def bisect(
    good: str | Sequence[str],
    bad: str = "",
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
    better: Better | None = None,
    pattern: str = "",
    bench: str | Sequence[str] = "",
    suite: AnyPath = "",
    on_host: bool = False,
    good_config: AnyPath | None = None,
    bad_config: AnyPath | None = None,
    good_cmdline: str = "",
    bad_cmdline: str = "",
    good_sysctl: AnyPath | None = None,
    bad_sysctl: AnyPath | None = None,
    patches: AnyPath | Sequence[AnyPath] = (),
    good_patches: AnyPath | Sequence[AnyPath] = (),
    trust: bool = False,
    explain: bool | None = None,
    between: AnyPath | Sequence[AnyPath] = (),
    narrow: bool | None = None,
) -> Trail:
    """Bisect, or resume. `settings` are by dotted config key, and win over the config file."""
    if not good:
        raise UsageError("a bisection needs both ends")
    if not isinstance(bad, str):
        raise UsageError("a bisection has one bad commit, though it may have several good ones")
    paths = {
        "good.config": good_config,
        "bad.config": bad_config,
        "good.sysctl": good_sysctl,
        "bad.sysctl": bad_sysctl,
    }
    ends = {key: str(Path(path).expanduser().absolute()) for key, path in paths.items() if path}
    ends |= {
        key: line for key, line in (("good.cmdline", good_cmdline), ("bad.cmdline", bad_cmdline)) if line
    }
    settings = {**(settings or {}), **ends, **({"patch.trust": True} if trust else {})}
    if between:
        places = [between] if isinstance(between, str | PathLike) else between
        settings["search.between"] = [str(Path(path).expanduser().absolute()) for path in places]
    queues = {"good.patches": good_patches, "bad.patches": patches}
    settings |= {key: as_patch_names(names) for key, names in queues.items() if names}
    for step, is_wanted in (("explain", explain), ("narrow", narrow)):
        if is_wanted is not None:
            settings[f"{step}.after_run"] = "always" if is_wanted else "never"
    goods = (good,) if isinstance(good, str) else tuple(good)
    request = replace(
        _request(config, settings, restart, better, pattern, bench, on_host, suite), good=goods, bad=bad
    )
    return run_bisection(_state(state), request, listener)


def compare(
    revisions: Sequence[str],
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
    better: Better | None = None,
    pattern: str = "",
    until_decided: bool = False,
    fail_if_worse: bool = False,
    bench: str | Sequence[str] = "",
    suite: AnyPath = "",
    on_host: bool = False,
    patch: AnyPath | Sequence[AnyPath] = (),
    trust: bool = False,
) -> Trail:
    """Measure revisions side by side, under the variants in `compare.each`."""
    if isinstance(revisions, str) or not revisions:
        raise UsageError("a comparison needs a list of revisions")
    if patch:
        settings = {**(settings or {}), "compare.patches": as_patch_names(patch)}
    flags = {
        "patch.trust": trust,
        "compare.until_decided": until_decided,
        "compare.fail_if_worse": fail_if_worse,
    }
    settings = {**(settings or {}), **{key: True for key, is_set in flags.items() if is_set}}
    request = replace(
        _request(config, settings, restart, better, pattern, bench, on_host, suite),
        revisions=tuple(revisions),
    )
    return run_comparison(_state(state), request, listener)


def explain(
    old: str = "",
    new: str = "",
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    question: int | None = None,
    benchmark: str = "",
    restart: bool = False,
    listener: Listener | None = None,
    bench: str = "",
    on_host: bool = False,
    runs: int | None = None,
) -> Trail:
    """Profile the culprit and its parent, the subjects of a comparison, or else `old` and `new`."""
    settings = {**(settings or {}), **({"explain.runs": runs} if runs else {})}
    request = _request(config, settings, restart, None, "", bench, on_host)
    return run_profiles(
        _state(state, question, benchmark),
        replace(request, revisions=tuple(filter(None, (old, new)))),
        listener,
    )


def narrow(
    culprit: str = "",
    *,
    question: int | None = None,
    benchmark: str = "",
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
) -> Trail:
    """Find the hunks of this culprit or of all, or resume. They are in `Trail.narrowed`, by commit."""
    request = replace(_request(None, settings, restart, None, "", ""), revisions=(culprit,) * bool(culprit))
    return run_narrowing(_state(state, question, benchmark), request, listener)


def test_patch(
    patch: AnyPath,
    *,
    on: str = "",
    question: int | None = None,
    benchmark: str = "",
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    restart: bool = False,
    listener: Listener | None = None,
    trust: bool = False,
) -> Trail:
    """Test a patch in the folder of a bisection, or resume. The verdict is in `Trail.last_patch_test`."""
    if not patch:
        raise UsageError("the name of the patch is empty")
    if trust:
        settings = {**(settings or {}), "patch.trust": True}
    request = replace(_request(None, settings, restart, None, "", ""), patch=fspath(patch), on=on)
    return try_patch(_state(state, question, benchmark), request, listener)


test_patch.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it in a module that imports it


def watch(
    branch: str,
    *,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    state: AnyPath = DEFAULT_FOLDER,
    listener: Listener | None = None,
    better: Better | None = None,
    pattern: str = "",
    bench: str | Sequence[str] = "",
    suite: AnyPath = "",
    fetch: bool = False,
) -> Trail:
    """Make one pass over a branch. Its alerts so far are in `Trail.history.alerts`."""
    settings = {**(settings or {}), **({"watch.fetch": True} if fetch else {})}
    request = replace(_request(config, settings, False, better, pattern, bench, suite=suite), bad=branch)
    with watching(_state(state), request, listener) as journal:
        return journal.trail


def read(state: AnyPath = DEFAULT_FOLDER, *, question: int | None = None, benchmark: str = "") -> Trail:
    """The folder's latest question or the one of that number, also while a run is writing to it."""
    return _state(state, question, benchmark).read()


def report(
    format: str = "text",
    state: AnyPath = DEFAULT_FOLDER,
    *,
    better: Better | None = None,
    patch: str = "",
    culprit: str = "",
    question: int | None = None,
    benchmark: str = "",
) -> bytes:
    """A report in one of the formats of the `report` command. All but a bundle are UTF-8."""
    if format not in reports.ALL_FORMATS:
        raise UsageError(f"there is no format {format!r}", f"There are: {', '.join(reports.ALL_FORMATS)}.")
    if better not in (None, "higher", "lower"):
        raise UsageError(f"better is {better!r}", "It is 'higher' or 'lower'.")
    trail = _state(state, question, benchmark).read(reports.suits(format, patch))
    return reports.render(format, trail, better, patch, culprit)


def _state(folder: AnyPath, question: int | None = None, benchmark: str = "") -> State:
    return State(Path(folder).expanduser().absolute(), question=question, benchmark=benchmark)


def _request(
    config: AnyPath | None,
    settings: Mapping[str, Any] | None,
    restart: bool,
    better: Better | None,
    pattern: str,
    bench: str | Sequence[str],
    on_host: bool = False,
    suite: AnyPath = "",
) -> RunRequest:
    keys = {
        key: str(value) if isinstance(value, PathLike) else value for key, value in (settings or {}).items()
    }
    keys |= {
        key: value for key, value in (("benchmark.better", better), ("benchmark.pattern", pattern)) if value
    }
    keys |= suite_overrides([bench] if bench and isinstance(bench, str) else bench, fspath(suite))
    keys |= {"benchmark.on_host": True} if on_host else {}
    return RunRequest(
        config_file=Path(config).expanduser() if config else None, overrides=keys, restart=restart
    )
