"""What someone else needs to repeat the measurements: the config, the job files and the commands."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from bisectperf.journal import State, Trail
from bisectperf.model import TriedGuest
from bisectperf.report import labels, published_inputs, stored_files, subject_runs
from bisectperf.report.blocks import Block, Paragraph, Verbatim
from bisectperf.report.content.comparison import is_gate, until_decided
from bisectperf.report.redaction import Redactor

_LEAST_RUNS, _MOST_RUNS = 5, 20
_QUOTED_LINES_AT_MOST = 60


def config(trail: Trail, redactor: Redactor) -> str | None:
    """The stored config, fit to be handed on."""
    if (text := stored_files.text(trail, trail.inputs.config if trail.inputs else "")) is None:
        return None
    try:
        settings = redactor.data(_with_benchmarks_of(trail, _portable(yaml.safe_load(text)), redactor))
    except yaml.YAMLError:
        return None
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    """Writes a script of several lines as a person would."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _portable(data: Any) -> Any:
    """The config and its variants, without what belongs to the reporter's site."""
    # Only here, because `status` needs neither these nor pydantic.
    from bisectperf.config import all_keys
    from bisectperf.config_fields.section import Role

    model = all_keys.model()
    portable = model.without(Role.SITE_LOCAL, data)
    if isinstance(portable, dict) and isinstance(variants := portable.get("variants"), dict):
        portable["variants"] = {name: model.without(Role.SITE_LOCAL, keys) for name, keys in variants.items()}
    return portable


def _with_benchmarks_of(trail: Trail, data: Any, redactor: Redactor) -> Any:
    """Of a suite's benchmarks, only those of this trail stay, each with the metric that has decided."""
    if not (isinstance(data, dict) and isinstance(stored := data.get("benchmarks"), dict)):
        return data
    kept = {}
    for name, keys in stored.items():
        if own := _benchmarks(trail).get(redactor.data(name)):
            kept[name] = keys | _restated(own)
    return data | {"benchmarks": kept}


def _benchmarks(trail: Trail) -> dict[str, Trail]:
    return trail.benchmarks or {trail.start.benchmark: trail}


def comparison(trail: Trail) -> list[str]:
    """The arguments with which `compare` repeats what the report is about."""
    compared = subject_runs.main_subjects(trail)
    kernels = dict.fromkeys(
        _revision(trail, group.subject.commit) or f"./{posixpath.basename(group.subject.image)}"
        for group in compared
    )
    if trail.start.is_comparison or trail.start.benchmarks:
        runs = trail.invocations[-1].settings.get("compare", {}).get("runs", _LEAST_RUNS)
    else:
        runs = min(max(min(len(group.samples) for group in compared), _LEAST_RUNS), _MOST_RUNS)
    decided = ["--until-decided"] if trail.start.is_comparison and until_decided(trail) else []
    patches = [word for name in patch_files(trail) for word in ("--patch", name)]
    decided += ["--fail-if-worse"] * is_gate(trail)
    return [*kernels, *patches, "--runs", str(runs), *decided, *_changed_keys(trail)]


def patch_files(trail: Trail) -> list[str]:
    """Those of a comparison, as they were applied to its first revision. They lie by the bundle's config."""
    first = trail.start.given[0].commit
    ids = (subject.patch for subject in trail.start.given if subject.patch and subject.commit == first)
    return [f"patches/{id}.diff" for id in dict.fromkeys(ids)]


def _queues(trail: Trail) -> dict[str, str]:
    """The folder of each queue, by the flag that names it."""
    flags = {"old": "--good-patches", "new": "--patches"}
    return {flags[side]: queue.folder for side, queue in trail.start.queues.items() if queue.folder}


def queue_files(trail: Trail) -> Iterator[tuple[str, Path]]:
    """The copies of the queues on the ends, each with the name that it has beside the bundle's config."""
    kept = State(trail.folder or Path()).commits
    for file in (file for folder in _queues(trail).values() for file in (kept / folder).rglob("*")):
        name = os.path.relpath(file, kept)
        if not name.startswith("..") and (path := stored_files.path(trail, f"{kept.name}/{name}")):
            yield name, path


def _changed_keys(trail: Trail) -> list[str]:
    """The stored config has the guest that bisectperf has chosen, but a reader should not have to look."""
    last, chosen = trail.invocations[-1], trail.start.shown_with.items()
    keys = {key: one for key, one in chosen if last.overrides.get(key) == one and key != "build.config"}
    words = [word for text in TriedGuest(keys).assignments for word in ("--set", text)]
    if not (trail.start.benchmarks or trail.start.benchmark):  # a flag would hold for all benchmarks
        for key, value in _restated(trail).items():
            words += [f"--{key}", value] if value else ["--set", f"benchmark.{key}="]
    return words


def _restated(trail: Trail) -> dict[str, str | None]:
    """The stored config is that of the first invocation, and these keys may have been settled since."""
    start, first, keys = trail.start, trail.invocations[0], dict[str, str | None]()
    if trail.invocations[-1].metric != first.metric or start.first_metric:
        keys["metric"] = start.metric
    opening = next(one for one in trail.starts if one.id == start.id)
    said = {invocation.better for invocation in trail.invocations}
    if start.assumed and first.better:
        keys["better"] = None
    elif not start.assumed and ((opening.better, opening.assumed) != (start.better, False) or len(said) > 1):
        keys["better"] = start.better
    return keys


def commands(trail: Trail) -> list[str]:
    """For a folder with the config and its files, and $TREE as the repository."""
    start = trail.start
    calls = [("compare", comparison(trail))] * can_compare(trail)
    calls += [] if start.is_comparison else [("run", bisection(trail))]
    tree = ' --tree "$TREE"' * _needs_tree(trail)
    return [f"bisectperf {command}{tree} {shlex.join(arguments)}" for command, arguments in calls]


def _needs_tree(trail: Trail) -> bool:
    return any(subject.commit for subject in trail.start.given)


def can_compare(trail: Trail) -> bool:
    """`compare` measures the user's commits and ready-built kernels, and no mixture of options."""
    subjects = [runs.subject for runs in subject_runs.main_subjects(trail)]
    is_ours = any(one.settings or labels.origin(trail, one.commit) for one in subjects)
    return trail.start.is_comparison or not is_ours


def bisection(trail: Trail) -> list[str]:
    """The arguments with which `run` repeats the search."""
    start, queues = trail.start.unpatched, [word for pair in _queues(trail).items() for word in pair]
    if start.kernels:
        ends = [f"./{posixpath.basename(end.image)}" for end in start.given[:: -1 if start.swapped else 1]]
        return ["--good", ends[0], "--bad", ends[1], "--between", ".", *_changed_keys(trail)]
    goods = [word for one in (start.old, *trail.also_old) for word in ("--good", _revision(trail, one))]
    bad = [] if start.new == start.old and "--patches" in queues else ["--bad", _revision(trail, start.new)]
    return [*goods, *bad, *queues, *_changed_keys(trail)]


def _revision(trail: Trail, commit: str) -> str:
    """A release's tag means the same in every tree. HEAD or a branch does not."""
    start = trail.start.unpatched
    names = start.names or {**start.also_old, start.old: start.old_name, start.new: start.new_name}
    name = names.get(commit, "")
    return name if labels.is_release(name) else commit[:12]


def in_brief(trail: Trail, redactor: Redactor) -> Iterator[Block]:
    """The benchmark and one command, for the top of a mail."""
    has_files = config(trail, redactor) is not None
    benchmark = () if trail.start.benchmarks else benchmark_lines(trail)
    command = commands(trail)[0] if has_files else shlex.join(trail.invocations[0].command)
    caption = (
        f"The benchmark{'s' * (len(trail.benchmarks) > 1)}, and the command" if benchmark else "The command"
    )
    if command:
        yield Verbatim(
            (*benchmark, command), f"{caption} that repeats it{' with the files below' * has_files}:"
        )


def benchmark_lines(trail: Trail) -> tuple[str, ...]:
    """They are never wrapped, so that they can be pasted. A long script is left to the config."""
    scripts = (
        own.invocations[-1].facts.get("benchmark", "").splitlines() for own in _benchmarks(trail).values()
    )
    return tuple(line for lines in scripts for line in labels.at_most(lines, 3, "[...]"))


def blocks(trail: Trail, redactor: Redactor, brief: bool) -> Iterator[Block]:
    """With `brief`, the commands are left to `in_brief`."""
    inputs, text = trail.inputs, config(trail, redactor)
    if not inputs or text is None:
        if (command := trail.invocations[0].command) and not brief:
            yield Verbatim((shlex.join(command),))
        return
    config_folder = posixpath.dirname(inputs.config) + "/"
    quoted = {inputs.config: text}
    quoted |= {job: redactor.text(found) for job in inputs.jobs if (found := stored_files.text(trail, job))}
    quoted = {name: text for name, text in quoted.items() if text.count("\n") <= _QUOTED_LINES_AT_MOST}
    purpose = "the first compares, and the second bisects" if commands(trail)[1:] else "this measures again"
    source = "the repository in $TREE" if _needs_tree(trail) else "the kernels in this folder"
    if not brief:
        yield Verbatim(tuple(commands(trail)), f"With the files below, and {source}, {purpose}:")
    for name, text in quoted.items():
        yield Verbatim(tuple(text.strip("\n").split("\n")), f"{name.removeprefix(config_folder)}:")
    withheld = published_inputs.withheld(trail)
    bundled = [name for name in (inputs.config, *inputs.files) if name not in withheld]
    bundled += [f"{folder}/" for folder in _queues(trail).values()]
    if rest := [name.removeprefix(config_folder) for name in bundled if name not in quoted]:
        yield Paragraph(f"In the report's bundle, and not shown here: {labels.listing(rest)}.")
    if lacking := (*inputs.left_out, *withheld):
        names = [posixpath.basename(name) for name in redactor.data(lacking)]
        yield Paragraph(f"You need your own {labels.listing(names)}.")
