"""`watch`: one pass over a branch. Each comparison is an ordinary `run`, in a state folder of its own."""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from bisectperf import config
from bisectperf.builders.cache import BuildCache
from bisectperf.errors import HostError, SetupChanged, UsageError
from bisectperf.journal import Journal, State, Trail
from bisectperf.journal.state_folder import FolderInUse
from bisectperf.model import Start
from bisectperf.report.content import watched
from bisectperf.session import watch_results
from bisectperf.session.bisect import bisect
from bisectperf.session.compare import compare
from bisectperf.session.open import new_invocation
from bisectperf.session.preparation import remove_leftovers
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.commit_info import describe_new_commits
from bisectperf.system import clock, error_lines, files, process
from bisectperf.system.git.repository import Repository
from bisectperf.watch_records import Check, Result

_FIRST_RUNS = 3
_FETCH_TIMEOUT_S = 3600
_ANCESTORS = tuple(4**power for power in range(7))  # how far back those lie that a check keeps
_WHOLE_FOLDERS = 20  # of the latest checks that found something; the others keep only their journals
_ARTIFACTS_BYTES = 2 << 30
_KEPT_ARTIFACTS = 40


@contextlib.contextmanager
def watching(state: State, request: RunRequest, listener: Listener | None = None) -> Iterator[Journal]:
    """Makes a pass over the branch in `request.bad`. The folder stays locked in the block."""
    settings = config.load(request.config_file, request.overrides)
    if settings.good != settings.bad:
        raise UsageError(
            "`good` and `bad` have different options, but each tip of a watched branch is both in turn",
            "Take those sections out. Options for every kernel belong under `build` and `guest`.",
        )
    repository = Repository(settings.tree or Path.cwd()).check()
    listener = listener or Listener()
    if settings.watch.fetch:
        _check_fetch_moves(repository, request.bad, listener)
    elif not state.journal_file.exists():
        repository.resolve(request.bad)
    with state.hold(), Journal(state.journal_file) as journal:
        if settings.watch.fetch:
            _fetch(repository, request.bad)
        _Pass(state, request, listener, settings, repository, journal).run()
        yield journal


def _check_fetch_moves(repository: Repository, branch: str, listener: Listener) -> None:
    """A fetch moves a local branch only if a refspec says so, as in a mirror."""
    git = repository.git
    ref = git.run("rev-parse", "--symbolic-full-name", branch).text.strip() if repository.find(branch) else ""
    refspecs = git.run("config", "--get-regexp", r"^remote\..*\.fetch$").text.split()
    if not ref.startswith("refs/heads/") or any(fnmatchcase(ref, one.partition(":")[2]) for one in refspecs):
        return
    if (upstream := git.output("for-each-ref", "--format=%(upstream)", ref)).startswith("refs/remotes/"):
        hint = f"Watch {upstream.removeprefix('refs/remotes/')}, or leave --fetch out."
        raise UsageError(f"{branch} is a local branch, which `git fetch` does not move", hint)
    listener.note(f"{branch} is a local branch, which `git fetch` does not move.")


def _fetch(repository: Repository, branch: str) -> None:
    """From the remote that the branch is named after, or else from the usual one."""
    urls = repository.git.run("config", "--get-regexp", r"^remote\..*\.url$").text.splitlines()
    remotes = (line.split()[0].removeprefix("remote.").removesuffix(".url") for line in urls)
    named = [
        one for one in remotes if branch.removeprefix("refs/").removeprefix("remotes/").startswith(f"{one}/")
    ]
    result = process.run(
        ["git", "-C", str(repository.path), "fetch", "--quiet", "--", *named[:1]],
        env=process.user_environment() | {"GIT_TERMINAL_PROMPT": "0"},
        timeout_s=_FETCH_TIMEOUT_S,
    )
    if not result.ok:
        raise HostError(f"git fetch failed in {repository.path}: {error_lines.explain(result)}")


class _Pass:
    def __init__(
        self,
        state: State,
        request: RunRequest,
        listener: Listener,
        settings: config.Settings,
        repository: Repository,
        journal: Journal,
    ) -> None:
        self._state, self._request, self._listener = state, request, listener
        self._settings, self._repository, self._journal = settings, repository, journal
        self._tip, self._began = repository.resolve(request.bad), clock.now()
        self._names = [*settings.benchmarks] or [watch_results.only_name(settings)]
        self._open()
        self._history = journal.trail.history
        self._number = self._history.last.in_pass + 1 if self._history.last else 1

    def _open(self) -> None:
        """The settings are recorded only when they change, or a year of passes would be slow to read."""
        journal, request, branch = self._journal, self._request, self._request.bad
        own = [one for one in journal.questions if (one.start.kind, one.start.new_name) == ("watch", branch)]
        id, tree = uuid.uuid4().hex, os.path.normpath(self._repository.path)
        is_latest = own and own[0] is journal.latest_first[0]
        journal.select(own[0].id if own else id if journal.questions else "")
        start = Start(id, tree, self._tip, self._tip, branch, branch, 0, "", "higher", kind="watch")
        invocation = new_invocation(request, self._settings, facts={})
        if not is_latest or own[0].invocations[-1].settings != invocation.settings:
            journal.append(*([] if own else [start]), invocation)

    def run(self) -> None:
        history, tried = self._history, set[tuple[str, ...]]()
        remove_leftovers(self._state.folder, self._listener)
        last = history.last
        is_open = last and last.is_unfinished and last.results.keys() <= {*self._names}
        check = last if is_open else history.next_check(self._tip, self._names, tried)
        if not check:
            self._listener.note(f"{self._request.bad} has not moved since the last pass.")
        while check:
            done = self._carry_out(replace(check, in_pass=self._number, time=time.time()))
            if done.is_unfinished and not (check is last and _is_stuck(check, done)):
                break
            tried.update(history.keys_of(check))
            check = history.next_check(self._tip, self._names, tried)
        if history.last is not last:
            self._free_space()

    def _carry_out(self, check: Check) -> Check:
        """If the old end is gone or no longer works, a commit near it stands in."""
        folder = check.folder or f"passes/{self._journal.trail.start.id[:8]}-{check.number}"
        ancestors = filter(None, (self._repository.find(f"{check.new}~{back}") for back in _ANCESTORS))
        check = replace(check, folder=folder, ancestors=tuple(ancestors))
        state = State(self._state.folder / folder, shared=self._state.private)
        gone = Result("failed", cause="the repository no longer has one of the commits")
        done = _ended(check, replace(gone, outcome="old-failed") if check.kind == "reference" else gone)
        for old in self._old_ends(check) if self._repository.find(check.new) else ():
            if old != check.old:
                self._listener.note(watched.standing_in(check, old))
                _remove(state)
            asked = replace(check, old=old, kind=check.kind if old else "first")
            self._record(replace(asked, results=dict.fromkeys(check.results, Result("unfinished"))))
            done = self._measure(state, asked)
            if not watch_results.has_lost_old_end(state):
                break
        self._record(done)
        return done

    def _old_ends(self, check: Check) -> Iterator[str]:
        """For a tip, then the first later commit that works, and then none: it is measured alone."""
        find, old = self._repository.find, check.old
        if old and not find(old) and check.kind == "tip":
            earlier = (one for one in reversed(self._history.checks.values()) if one.new == old)
            near = (commit for one in earlier for commit in (one.old, *one.ancestors))
            kept = [commit for commit in dict.fromkeys(near) if commit != check.new and find(commit)]
            old = min(kept, key=lambda one: len(self._repository.rev_list(one, check.new)), default="")
        if not old or find(old):
            yield old
        if old and check.kind == "tip":
            later = [commit for (commit,) in self._repository.rev_list(old, check.new, "--first-parent")]
            later = later[:0:-1]  # the oldest first, and not the tip
            yield from later[bisect_left(later, True, key=partial(self._works, check)) :][:1]
            yield ""

    def _works(self, check: Check, commit: str) -> bool:
        state = State(self._state.folder / f"{check.folder}-try", shared=self._state.private)
        _remove(state)
        results = self._measure(state, replace(check, kind="first", old="", new=commit)).results
        return any(one.outcome != "failed" for one in results.values())

    def _record(self, check: Check) -> None:
        steps = [step for result in check.results.values() for step in result.steps]
        ids = [check.new, *(commit for step in steps for commit in (step.commit, *step.range))]
        commits = describe_new_commits(
            self._repository, filter(self._repository.find, ids), self._journal.trail
        )
        self._journal.append(*commits, check)

    def _measure(self, state: State, check: Check) -> Check:
        cause, trail = "", None
        try:
            trail = self._ask(state, check)
        except HostError as error:
            self._listener.note(str(error))
            cause = str(error)
        if not (trail := trail or (state.read() if state.journal_file.exists() else None)):
            return _ended(check, Result("failed", cause=cause))
        limit_s = trail.invocations[-1].settings["search"]["max_time"]
        is_late = limit_s is not None and trail.spent_s >= limit_s
        done = watch_results.read(check, trail, self._settings, cause, is_late)
        self._journal.append(*watch_results.new_metrics(self._history, done, trail))
        return done

    def _ask(self, state: State, check: Check) -> Trail:
        names = tuple(check.results) if self._settings.is_suite else ()
        request = replace(self._request, overrides=self._overrides(state, check), benchmarks=names)
        if not check.old:
            return compare(
                state, replace(request, revisions=(check.new,), bad="", restart=True), self._listener
            )
        request = replace(request, good=(check.old,), bad=check.new)
        is_resumed = state.journal_file.exists()
        try:
            trail = bisect(state, request, self._listener, stop_if=self._doubts_cache)
        except SetupChanged:
            if not is_resumed:
                raise
            self._listener.note("The set-up has changed since this comparison began, so it starts over.")
        else:
            if not self._doubts_cache(trail):
                return trail
            self._listener.note(
                "Something seems to have moved, so both ends are built again with today's tools."
            )
            files.remove(self._state.private / "artifacts")
        _remove(state)
        return bisect(state, replace(request, overrides=self._overrides(state, check)), self._listener)

    def _doubts_cache(self, trail: Trail) -> bool:
        """Nothing tells which tools a build command uses, so a kernel of an earlier pass proves no change."""
        ends = (one for one in trail.builds if one.subject in trail.start.given)
        if self._settings.build.makes_kernels or not any(build.cached for build in ends):
            return False
        return any(one.summary.improved is not None for one in (trail, *trail.benchmarks.values()))

    def _overrides(self, state: State, check: Check) -> dict[str, Any]:
        """Our defaults for a pass, and what is left of its time."""
        from bisectperf.search.planners.watch import LEAST_GRADUAL, MAX_FLAT

        settings, search = self._settings, self._settings.search
        keys = {**self._request.overrides, "notify": "", "search.other_guests": False}
        keys |= {"compare.runs": _FIRST_RUNS, "compare.until_decided": False, "compare.fail_if_worse": False}
        if "max_flat" not in search.model_fields_set:
            keys["search.max_flat"] = MAX_FLAT
        if "after_run" not in settings.explain.model_fields_set and settings.guest.boots:
            keys["explain.after_run"] = "always"
        if check.kind == "reference":
            keys["search.min_change"] = max(search.min_change, LEAST_GRADUAL)
        if search.max_time:
            spent_s = state.read().spent_s if state.journal_file.exists() else 0.0
            keys["search.max_time"] = spent_s + max(search.max_time - (clock.now() - self._began), 0.001)
        return keys

    def _free_space(self) -> None:
        """All values and alerts are in our own journal, and the report of each change is in its check's."""
        checks = [*self._history.checks.values()]
        found = [one.folder for one in checks if any(result.steps for result in one.results.values())]
        whole = {*found[-_WHOLE_FOLDERS:], *(one.folder for one in checks if one.in_pass == self._number)}
        for folder in (self._state.folder / "passes").glob(f"{self._journal.trail.start.id[:8]}-*"):
            if (name := self._state.stored(folder)) not in whole and State(folder).running_pid() is None:
                for path in [folder / "boots", folder / "builds"] if name in found else [folder]:
                    files.remove(path)
        for path in self._state.private.glob("changed-*"):
            path.unlink()
        BuildCache(self._state.private / "artifacts").trim(_ARTIFACTS_BYTES, _KEPT_ARTIFACTS)


def _remove(state: State) -> None:
    if (pid := state.running_pid()) is not None:
        raise FolderInUse(f"process {pid} is using {state.folder}", "A later pass goes on once it has ended.")
    files.remove(state.folder)


def _is_stuck(before: Check, after: Check) -> bool:
    """An error has kept it from getting any further, which may be due to a tip that is no longer there."""
    causes = {one.cause for one in after.results.values()}
    return after.runs == before.runs and watch_results.TIME_IS_UP not in causes


def _ended(check: Check, result: Result) -> Check:
    return replace(check, results=dict.fromkeys(check.results, result))
