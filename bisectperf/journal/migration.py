"""Turns the rows of journal formats 1 and 2 into those of today. No other code knows the earlier formats.

It happens each time that a journal is read, and the stored rows never change. So reading writes nothing, and
there is no moment at which a kill could leave a journal half migrated.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from bisectperf.model import END_PROFILE, PROFILE

Data = dict[str, Any]

_RENAMED = {
    "sitting": "invocation",
    "pardon": "failures-withdrawn",
    "lineup": "commit-order",
    "background": "culprit-info",
}
_PROFILES = "earlier-profiles"  # the question that gets the runs of all profiles


class Row(NamedTuple):
    question: str
    kind: str
    data: Data


def migrate(rows: Sequence[tuple[str, Data]]) -> list[Row]:
    """Those formats had one question in a journal, and kinds of record of their own for some runs."""
    migration = _Migration(rows)
    return [row for kind, data in rows for row in migration.convert(_RENAMED.get(kind, kind), data)]


class _Migration:
    def __init__(self, rows: Sequence[tuple[str, Data]]) -> None:
        self._start: Data = {}
        self._invocation: Data = {}
        self._follow_ups: set[str] = set()
        self._metrics = {name for kind, data in rows if kind == "sample" for name in data.get("metrics", ())}

    def convert(self, kind: str, data: Data) -> Iterator[Row]:
        match kind:
            case "start":
                self._start = data
                data["kind"] = "compare" if data.get("subjects") else "run"
                data["units"] = data.get("units") or {name: _unit_of(name) for name in self._metrics}
            case "invocation":
                self._invocation = data
                _complete_start(self._start, data)
                _drop_ignored_keys(data.get("settings", {}))
            case "summary":
                for comparison in data.get("comparisons", ()):
                    if comparison.get("min_change") is None:
                        comparison["min_change"] = _setting(self._invocation, "search", "min_change")
            case "short-run" if data.get("sample"):
                kind, data = "sample", data["sample"] | {"length_s": data["length_s"]}
            case "short-run":
                kind, data = "failure", _failure(data, "") | {"length_s": data["length_s"]}
            case "end-profile" if data.get("failure"):
                kind, data = "failure", _failure(data, data["failure"]) | {"purpose": END_PROFILE}
            case "end-profile":
                kind, data = "sample", _sample(data, END_PROFILE)
            case "profile":
                data |= {
                    key: [_sample(run, PROFILE) for run in data[key]] for key in ("old_runs", "new_runs")
                }
            case "profiled-run":
                yield from self._begin(_PROFILES, "explain", [data["subject"]])
                yield Row(_PROFILES, "sample", _sample(data, PROFILE))
                return
            case "patch-test":
                subjects = [data[key] for key in ("good", "unpatched", "patched")]
                yield from self._begin(data["id"], "test-patch", subjects)
            case "patch-run":
                yield from (Row(data["test"], key, data[key]) for key in ("boot", "sample") if data.get(key))
                return
        yield Row("", kind, data)

    def _begin(self, id: str, kind: str, subjects: list[Data]) -> Iterator[Row]:
        if id not in self._follow_ups:
            self._follow_ups.add(id)
            own = {"id": id, "kind": kind, "follows": "", "subjects": subjects}
            yield Row(id, "start", self._start | own | {"may_be_timed": False, "other_results": []})


def _setting(invocation: Data, section: str, key: str) -> Any:
    return invocation.get("settings", {}).get(section, {}).get(key)


def _drop_ignored_keys(settings: Data) -> None:
    """Other kinds of builder and guest accepted these keys, and did nothing with them."""
    for section, kind, keys in (
        ("build", "kbuild", ("ccache", "cache_size", "jobs")),
        ("guest", "qemu", ("qemu",)),
    ):
        if settings.get(section, {}).get("kind", kind) != kind:
            settings[section] = {key: value for key, value in settings[section].items() if key not in keys}


def _complete_start(start: Data, invocation: Data) -> None:
    """It is called for each invocation, since a later one may state the direction that was assumed."""
    stated = _setting(invocation, "benchmark", "better") == start["better"]
    if start.get("assumed") is not None:
        start["assumed"] &= not stated
        return
    if start.get("subjects"):
        variants = invocation["settings"].get("variants", {})
        each = _setting(invocation, "compare", "each") or ()
        stated |= any("better" in str(variants.get(name, name)) for name in each)
    words = [part for word in invocation["command"] for part in word.split("=", 1)]
    start["assumed"] = not (stated or start.get("unit"))  # only the metrics of tools had units
    start["swapped"] = any(
        pair in pairwise(words) for pair in [(f, start["old_name"]) for f in ("--bad", "--new")]
    )


def _unit_of(metric: str) -> str:
    """The first release stored only the deciding metric's unit. Its tools named their metrics alike."""
    if re.search(r"(^|\.)([sc]?lat|latency)(\.|$)", metric):
        return "ns"
    return {"bw": "B/s", "iops": "IOPS"}.get(metric.rpartition(".")[2], "")


def _sample(run: Data, purpose: str) -> Data:
    unknown = {"kernel": "", "boot": "", "machine": "", "order": 0, "value": 0.0}
    return unknown | run | {"purpose": purpose, "about": str(run.get("place", ""))}


def _failure(run: Data, cause: str) -> Data:
    return run | {"stage": "benchmark", "action": "skip", "cause": cause}
