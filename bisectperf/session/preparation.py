"""What comes before the loop: the user's request, the earlier journal, the settings and the testbeds."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisectperf import config
from bisectperf.builders.workspace import require_submodule_commit
from bisectperf.config import suite
from bisectperf.errors import BisectperfError, UsageError
from bisectperf.guests import remote_cleanup
from bisectperf.guests.base import CLEANUP_FOLDER
from bisectperf.journal import Journal, State, Trail, assumed_direction
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Start
from bisectperf.session import watched_files
from bisectperf.session.request import Listener, RunRequest
from bisectperf.spaces.commit_ends import End, check_not_moved
from bisectperf.system import hashing, known_folders
from bisectperf.system.git.own_commits import OwnCommits
from bisectperf.system.git.repository import Repository


@contextlib.contextmanager
def prepare(
    state: State, request: RunRequest, listener: Listener | None, suits: Callable[[Trail], bool] = bool
) -> Iterator[Preparation]:
    """A resume takes the latest question that suits."""
    with contextlib.ExitStack() as stack:
        yield Preparation(stack, state, request, listener or Listener(), suits)


class Preparation:
    """It creates no state folder and writes no record, so that everything can be checked first."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        state: State,
        request: RunRequest,
        listener: Listener,
        suits: Callable[[Trail], bool],
    ) -> None:
        self._stack = stack
        self.state, self.listener = state, listener
        self.holds_lock = state.journal_file.exists()
        if self.holds_lock:
            stack.enter_context(state.hold())
        self._questions = [state.read(suits)] if request.resumes else _questions_in(state, request)
        self.earlier = next(iter(self._questions), None)  # until `choose` is called, the latest
        if self.holds_lock:
            _clean_up_remote_machines(state, listener)

        self._states_direction = request.resumes and "benchmark.better" in request.overrides
        self._states_trust = "patch.trust" in request.overrides
        source = self.earlier if request.resumes else request.narrows  # of the settings and the tree
        if source and state.benchmark:  # the settings are those of the whole suite
            question = source.question_id
            source = replace(state, benchmark="").read(lambda trail: trail.id == question)
        self._resumed = source.invocations[-1] if source else None
        self.request = request.with_config_of(self._resumed) if self._resumed else request
        if self._gone_file:
            listener.note(f"{self._gone_file} is gone, so the settings are those in the journal.")
        self.settings = self._load_settings(self.request.overrides)
        tree = Path(source.start.tree) if source else Path.cwd()
        self.repository = Repository(self.settings.tree or tree)
        self.own_commits = OwnCommits(self.repository, state.commits, stack)

    def choose(self, *tests: Callable[[Trail], bool]) -> None:
        """Make `earlier` the latest question that passes the first test which any of them passes."""
        self.earlier = next((trail for test in tests for trail in self._questions if test(trail)), None)

    @property
    def continued(self) -> Trail | None:
        """`resume --restart` takes only the question from the earlier trail."""
        return None if self.request.restart else self.earlier

    @property
    def has_answer(self) -> bool:
        return bool(self.earlier and self.earlier.summary.outcome in ("found", "no-difference", "compared"))

    @property
    def trusts_new_patch(self) -> bool:
        """Only this call's flag and the config file count. An earlier flag was about other patches."""
        if self._states_trust or not self.settings.patch.trust:
            return self.settings.patch.trust
        keys = {key: one for key, one in self.request.overrides.items() if key != "patch.trust"}
        keys["use"] = [name for name in self.settings.use if not name.startswith("patch.trust=")]
        # The journal's settings do not tell whether it was the file or a flag.
        return not self._gone_file and self._load_settings(keys).patch.trust

    def start_anew(self) -> None:
        """Leave the earlier question. If the folder has no other, its journal is set aside."""
        self._questions = [trail for trail in self._questions if trail is not self.earlier]
        self.earlier = None
        if not self._questions:
            self.request = replace(self.request, restart=True)

    def checked_repository(self) -> Repository:
        if self.request.resumes:
            check_not_moved(self.repository, f"bisectperf resume{self.state.flag} --tree DIR")
        return self.repository.check()

    def announce_fetching(self) -> None:
        """Call this before the first file is read from the repository."""
        if partial := self.repository.partial_clone:
            self.listener.note(
                f"{self.repository.path} is a partial clone. The files that it lacks will be fetched from "
                f"its remote {partial.remotes[0]} into {partial.objects.parent}, and not into the clone."
            )

    def override(self, keys: Mapping[str, Any]) -> None:
        """Set more keys as if by flags."""
        if keys:
            self.request = replace(self.request, overrides={**self.request.overrides, **keys})
            self.settings = self._load_settings(self.request.overrides)

    def drop_direction_of_other_metric(self) -> None:
        """`better` was said of the metric that decided then. For another, it may call a regression a fix."""
        own, earlier = self.settings.benchmark, self.earlier
        if not (earlier and own.metric and own.better) or self._states_direction:
            return
        if (own.metric, own.better) == (earlier.invocations[-1].metric, earlier.invocations[-1].better):
            return
        first = earlier.starts[0].inputs.get("metric", "").split()[:1]
        default = [one.metric for one in earlier.starts if one.inputs.get("metric", "").split()[:1] == first]
        said_of = [one.metric or default[-1] for one in earlier.invocations if one.better == own.better]
        if earlier.start.first_metric and earlier.start.shown_with:
            said_of.append(earlier.start.first_metric)
        if said_of and said_of[0] != own.metric:
            self.override({"benchmark.better": None})

    def settings_of_variant(self, name: str) -> config.Settings:
        return self._load_settings({**self.request.overrides, "use": [*self.settings.use, name]})

    def open_testbed(self, settings: config.Settings, ends: Sequence[str], *, trace: bool) -> Testbed:
        """The testbed is closed when the preparation ends."""
        settings.cluster.check_installed()
        _check_submodules(self.repository, ends, settings)
        testbed = Testbed(settings, self.repository, self.state, self.listener, ends=ends, trace=trace)
        return self._stack.enter_context(contextlib.closing(testbed))

    def new_start(self, testbeds: Sequence[Testbed], old: End, new: End, **fields: Any) -> Start:
        """Fill in the fields of a Start that bisections and comparisons share."""
        return Start(
            id=uuid.uuid4().hex,
            tree=os.path.normpath(self.repository.path),
            old=old.commit,
            new=new.commit,
            old_name=old.name,
            new_name=new.name,
            files=watched_files.digests(testbed.settings for testbed in testbeds),
            seed=int(hashing.digest(old.commit, new.commit)[:8], 16),
            **metric_fields(testbeds),
            **fields,
        )

    @property
    def _gone_file(self) -> Path | None:
        """The config or the suite with which the earlier invocation ran."""
        if not self._resumed:
            return None
        then, paths = self._resumed.settings, [self.request.config_file]
        if then.get("suite") and self._resumed.overrides.get("suite") == self.request.overrides.get("suite"):
            paths.append(suite.file_of(then["suite"], Path(then["folder"])))
        return next((path for path in paths if path and not path.exists()), None)

    def _load_settings(self, overrides: Mapping[str, Any]) -> config.Settings:
        settings, name = self._load_all_settings(overrides), self.state.benchmark
        if name and name not in settings.benchmarks:
            raise UsageError(f"the suite no longer has the benchmark {name}", "Undo that change.")
        return settings.of(name)

    def _load_all_settings(self, overrides: Mapping[str, Any]) -> config.Settings:
        """A resume reads the config file again, so that a raised budget or time-out takes effect."""
        if not self._resumed:
            return config.load(self.request.config_file, overrides)
        if self._gone_file:
            then, stored = self._resumed.overrides, self._resumed.settings
            if stored.get("benchmarks") or stored.get("suite"):  # what the flags said is in each benchmark
                said = [key for key in then if key.startswith(("benchmark", "suite"))]
                overrides = {
                    key: one for key, one in overrides.items() if key not in said or one != then[key]
                }
            return config.restore(stored, overrides)
        return config.load(self.request.config_file, overrides, Path(self._resumed.settings["folder"]))


def metric_fields(testbeds: Sequence[Testbed]) -> dict[str, Any]:
    """Those of a Start that follow from the benchmark."""
    stating = min(testbeds, key=_direction_is_assumed)  # one variant may state the direction for all
    metric, assumed = stating.benchmark.metric, _direction_is_assumed(stating)
    return {
        "metric": metric.name,
        "better": assumed_direction.guess(metric.name) if assumed else metric.better,
        "assumed": assumed,
        "unit": metric.unit,
        "tool": stating.settings.benchmark.tool_name,
        "may_be_timed": any(testbed.benchmark.metric.may_be_timed for testbed in testbeds),
        "units": {one.name: one.unit for testbed in testbeds for one in testbed.benchmark.metrics()},
    }


def _direction_is_assumed(testbed: Testbed) -> bool:
    """Only a tool's own metrics have a unit and a direction. For a command's number, the user must say."""
    return not (testbed.settings.benchmark.better or testbed.benchmark.metric.unit)


def _check_submodules(repository: Repository, ends: Sequence[str], settings: config.Settings) -> None:
    """One that was never initialised stays empty, as it is for the user, unless the ends differ in it."""
    at_ends = {end: repository.submodules(end) for end in ends}
    for end, submodules in at_ends.items():
        for name, commit in submodules.items():
            clone = repository.submodule(
                name, repository.read_files(end, [".gitmodules"])[".gitmodules"].encode("latin-1")
            )
            if clone or any(other.get(name) != commit for other in at_ends.values()):
                require_submodule_commit(clone, name, commit)
                if settings.cluster.address:
                    hint = "Run it on this host, with --set cluster.address=''."
                    raise UsageError(f"the submodule {name} cannot be sent to a cluster's workers", hint)


def _questions_in(state: State, request: RunRequest) -> list[Trail]:
    if request.restart or not state.journal_file.exists():
        return []
    with Journal(state.journal_file) as journal:
        return journal.latest_first


def _clean_up_remote_machines(state: State, listener: Listener) -> None:
    """Remove what a killed run, or one of its workers on this host, has left on other machines."""
    ids = []
    with contextlib.suppress(BisectperfError), state.open() as journal:  # --restart takes a damaged one too
        ids = [start.id for start in journal.questions[0].starts]
    workers = [path for id in {*ids} for path in known_folders.cache_folder("lab").glob(f"{id}/worker-*")]
    for folder in (state.folder, *(one for one in workers if State(one).running_pid() is None)):
        remove_leftovers(folder, listener)


def remove_leftovers(state_folder: Path, listener: Listener) -> None:
    for name in remote_cleanup.run_pending(state_folder / CLEANUP_FOLDER):
        listener.note(f"Removed {name}, which an earlier run had left.")
