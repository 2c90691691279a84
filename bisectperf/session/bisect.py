"""The two ways to bisect: the whole search, or one step of `git bisect run`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.model import Mark, Start, Subject, Summary
from bisectperf.planning import History
from bisectperf.ranges.bisect_log_import import ImportedLog, import_log
from bisectperf.ranges.bisect_terms import check_terms
from bisectperf.ranges.commit_graph import End, count_suspects, read_history, with_suspects
from bisectperf.ranges.good_commits import Goods, choose_ends
from bisectperf.session import fingerprint
from bisectperf.session.loop import Listener, Loop
from bisectperf.session.open import Opening, RunRequest
from bisectperf.session.planner_input import evidence_of, goal_of
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed


def bisect(state: State, order: RunRequest, listener: Listener | None = None) -> Trail:
    with _open(state, order, listener or Listener()) as (loop, history):
        from bisectperf.search import Search  # after the checks, since scipy is slow to import

        loop.run(Search(history, replace(goal_of(loop.settings, loop.trail.start), slots=loop.slots)))
        return loop.trail


def step(
    state: State, order: RunRequest, listener: Listener | None = None
) -> tuple[Literal["old", "new", "skip", "abort"], Trail]:
    """Judge the commit that `git bisect` has checked out. `run` can take the journal over at any time."""
    with _open(state, order, listener or Listener()) as (loop, _):
        from bisectperf.search import StepPlanner

        repository, trail = loop.repository, loop.trail
        commit = repository.find("BISECT_HEAD") or repository.resolve("HEAD")
        if commit in (trail.start.old, trail.start.new):
            return "old" if commit == trail.start.old else "new", trail

        def publish(summary: Summary) -> Summary:
            """One commit's verdict is no conclusion of the bisection."""
            outcome = summary.outcome if summary.outcome == "no-difference" else "unfinished"
            return replace(summary, outcome=outcome, verdicts={**trail.summary.verdicts, **summary.verdicts})

        judge = StepPlanner(trail.start.old, trail.start.new, commit, goal_of(loop.settings, trail.start))
        summary = loop.run(judge, publish)
        if summary.outcome == "found":
            return summary.verdicts[commit], trail
        unusable = Subject(commit) in evidence_of(trail, loop.settings).unusable
        if summary.outcome == "inconclusive" and (unusable or summary.improved is not None):
            return "skip", trail
        return "abort", trail


@contextlib.contextmanager
def _open(state: State, order: RunRequest, listener: Listener) -> Iterator[tuple[Loop, History]]:
    with contextlib.ExitStack() as stack:
        opening = Opening(stack, state, order, listener)
        start, testbed, history, marks = examine(opening, listener)
        yield opening.begin(start, {"": testbed}, marks), history


def examine(opening: Opening, listener: Listener) -> tuple[Start, Testbed, History, list[Mark]]:
    """Check the question and all that it needs. The marks are those of a log and of further good commits."""
    order = opening.order
    repository, earlier = opening.checked_repository(), opening.earlier
    earlier = None if earlier and earlier.start.subjects else earlier
    log = import_log(repository, order.from_log) if order.from_log else None
    if log:
        opening.order = replace(order, overrides={**log.overrides(opening.settings()), **order.overrides})
    settings = opening.settings()
    check_terms(repository, settings.terms.old, settings.terms.new)
    old, new, also_old = _ends(repository, order, log, earlier.start if earlier else None, listener)
    first_parent, paths = settings.search.first_parent, settings.search.paths
    history = read_history(repository, old.commit, new.commit, first_parent, paths)
    history = with_suspects(repository, history, first_parent, settings.search.suspects)
    goods = Goods(repository, history, first_parent)
    testbed = opening.testbed(settings)
    testbed.check()
    testbed.builder.cover([old.commit, new.commit])
    start = opening.start(
        testbed,
        old,
        new,
        commits=count_suspects(history, goods.ruled_out(also_old)),
        first_parent=first_parent,
        paths=paths,
        inputs=fingerprint.gather(testbed),
        swapped=earlier.start.swapped if earlier and order.resumes else old.name == order.bad,
        also_old=also_old,
    )
    same = opening.continued if earlier and earlier.start.given == start.given else None
    marks = log.marks(same.ever_marked if same else set()) if log else []
    return start, testbed, history, marks + goods.marks(start, same.start if same else None)


def _ends(
    repository: Repository,
    order: RunRequest,
    log: ImportedLog | None,
    earlier: Start | None,
    listener: Listener,
) -> tuple[End, End, dict[str, str]]:
    """The old end, the new end, and the further good commits with their names."""
    pinned: dict[str, str] = {}
    if earlier:
        ends = End(earlier.old_name, earlier.old), End(earlier.new_name, earlier.new)
        if order.resumes:
            for commit in (earlier.old, earlier.new, *earlier.also_old):
                repository.resolve(commit)
            return *ends, earlier.also_old
        if {end.name for end in ends} <= {*order.good, order.bad}:
            pinned = {name: commit for commit, name in earlier.also_old.items()} | dict(ends)

    def named(name: str) -> End:
        end = End(name, repository.resolve(pinned.get(name, name)))
        if name in pinned and repository.find(name) != end.commit:
            listener.note(f"{name} has moved; this bisection stays with {end.commit[:12]}.")
        return end

    def logged(flag: str, commit: str | None) -> End:
        if not commit:
            raise UsageError(f"{flag} is missing", f"A bisection needs both ends. Add {flag} REV.")
        return End(commit[:12], commit)

    goods = [named(name) for name in dict.fromkeys(order.good)] or [logged("--good", log.old if log else "")]
    bad = named(order.bad) if order.bad else logged("--bad", log.new if log else "")
    if earlier and len(goods) == 1 and pinned:  # the order of ends on two branches is pinned too
        return *ends, {}
    old, new = choose_ends(repository, goods, bad, earlier.old if earlier else "")
    return old, new, {good.commit: good.name for good in goods if good.commit not in (old.commit, new.commit)}
