"""If own builds of the plain tags lack the change between two packages, this adds their source's patches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bisectperf.builders import source_package
from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail, is_bisection
from bisectperf.model import IN_THE_DISTRIBUTION, Start, Summary
from bisectperf.progress import Progress
from bisectperf.session import patched_ends
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.commit_ends import End


def with_advice(summary: Summary, start: Start) -> Summary:
    if summary.phase != IN_THE_DISTRIBUTION:
        return summary
    sources = [source_package.of(Path(path)) for path in start.packages.values()]
    advice = "Report it to the distribution, or name two commits of the distribution's own tree as the ends."
    if all(sources) and not start.queues:
        commands = " and ".join(dict.fromkeys(f"`{source.download}`" for source in sources if source))
        advice = (
            f"To search its patches, run {commands} in this folder, which takes a deb-src line in apt's "
            "sources, and then `bisectperf resume`. Debian's snapshot archive has the earlier versions."
        )
    return replace(summary, notes=(f"{summary.notes[0]}\n{advice}", *summary.notes[1:]))


def usable_queues(preparation: Preparation, start: Start, more: Iterable[str] = ()) -> dict[str, list[str]]:
    """As config keys. There are none unless each package has its own, and each of those applies.

    They are looked for beside the packages, in the current folder, and in `more` folders.
    """
    packages = {side: Path(path) for side, path in start.packages.items() if not start.queues}
    folders = [*(path.parent for path in packages.values()), Path.cwd(), *map(Path, more)]
    try:
        sources = {side: source_package.of(path) for side, path in packages.items()}
        found = {side: [*map(str, one.queues_in(folders))] if one else [] for side, one in sources.items()}
        if not all(found.values()):
            return {}
        for side, names in found.items():
            commit = start.old if side == "old" else start.new
            base = End(f"the nearest tag of {packages[side].name}", commit)
            patched_ends.with_queues(preparation, base, names, Progress())
    except UsageError as error:
        preparation.listener.note(
            f"Warning: the search cannot go on in the source package's patches, since {error}. {error.hint}"
        )
        return {}
    keys = ("good.patches", "bad.patches")
    return {keys[(side == "new") != start.swapped]: names for side, names in found.items()}


def go_on(state: State, trail: Trail, listener: Listener) -> tuple[State, RunRequest] | None:
    """Returns how to ask the question with the patches, if that is due."""
    start, command = trail.start, trail.invocations[-1].command
    if trail.summary.phase != IN_THE_DISTRIBUTION or start.queues:
        return None
    with (state := replace(state, question=None)).open() as journal:
        questions = journal.questions
    ends = [start.packages.get("old", start.old_name), start.packages.get("new", start.new_name)]
    good, bad = ends[:: -1 if start.swapped else 1]
    request = RunRequest((good,), bad, command=command, narrows=trail)
    searches = (one.invocations[-1].settings.get("search", {}) for one in questions if one.invocations)
    with prepare(state, request, listener) as preparation:
        keys = usable_queues(
            preparation, start, (path for one in searches for path in one.get("between", ()))
        )
    if keys:
        listener.note("Own builds of the plain tags lack the change, so they now get Debian's patches.")
        return state, replace(request, overrides=keys)
    for number, one in reversed([*enumerate(questions, 1)]):  # the folder has its own copy of the patches
        if is_bisection(one) and one.start.queues and one.start.packages == start.packages:
            return replace(state, question=number), RunRequest(command=command)
    return None
