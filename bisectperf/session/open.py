"""Opens a session: takes the lock, begins or resumes the journal, and starts the executor."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter

from bisectperf import __version__
from bisectperf.config import Settings
from bisectperf.errors import SetupChanged
from bisectperf.journal import Journal, Trail
from bisectperf.measure.executor import Executor, ExecutorContext, LocalExecutor
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Invocation, Mark, Start
from bisectperf.progress import Progress
from bisectperf.report import labels
from bisectperf.report.number_format import count
from bisectperf.session import fingerprint, samples
from bisectperf.session.input_copies import Copier
from bisectperf.session.loop import Session
from bisectperf.session.planner_input import expected_run_s, run_timeout_s
from bisectperf.session.preparation import Preparation
from bisectperf.session.question import Question
from bisectperf.session.request import RunRequest
from bisectperf.spaces.commit_ends import moved_names
from bisectperf.spaces.commit_info import describe_new_commits
from bisectperf.system import files, host
from bisectperf.system.git.repository import Repository


def ask(
    preparation: Preparation, question: Question, pause_if: Callable[[Trail], bool] | None = None
) -> Trail:
    """Answer it, and return its trail, or that of the question which it follows."""
    with open_session(preparation, question) as session:
        session.run(pause_if)
        return session.main


@contextlib.contextmanager
def open_session(preparation: Preparation, question: Question) -> Iterator[Session]:
    state, listener, testbeds = preparation.state, preparation.listener, question.testbeds
    earlier = None if question.follows else _reconcile(preparation, question)
    invocation = new_invocation(preparation.request, preparation.settings, _facts_of(question.testbed))

    with contextlib.ExitStack() as stack:
        if not preparation.holds_lock:
            stack.enter_context(state.hold())
        elif preparation.request.restart:
            listener.note(f"The earlier journal is kept in {state.set_aside()}.")
        for testbed in testbeds.values():
            stack.callback(testbed.close)  # before the lock's release kills whatever is still running
        preparation.own_commits.keep()
        for id, diff in question.diffs.items():
            state.keep_patch(id, diff)
        journal = stack.enter_context(Journal(state.journal_file))
        if not state.shared and (earlier.start.id != question.start.id if earlier else not journal.questions):
            files.remove(state.private)
        journal.select(earlier.id if earlier else question.start.id if journal.questions else "")
        _write_first_records(journal, question, invocation, preparation.repository)
        if question.follows:
            listener.reopened(journal.main)
        else:
            listener.opened(journal.trail, earlier is not None)
            if not earlier and journal.questions[1:]:
                number = len(journal.questions)
                listener.note(
                    f"This is question {number} in this folder. `bisectperf status` lists the others."
                )
            keep_input_copies(journal, {variant: one.settings for variant, one in testbeds.items()}, listener)

        context = ExecutorContext(
            testbeds=testbeds,
            trail=journal.trail,
            refresh_trail=journal.refresh,
            run_timeout_s=partial(_run_timeout_s, journal.main, testbeds),
            progress=listener,
            journal_id=journal.questions[0].start.id,
        )
        executor = stack.enter_context(contextlib.closing(_start_executor(context)))
        yield Session(journal, question, executor, listener)


def _run_timeout_s(trail: Trail, testbeds: Mapping[str, Testbed], settings: Settings) -> float:
    name = settings.benchmark_name
    return run_timeout_s(trail.of(name), settings, expected_run_s(one.of(name) for one in testbeds.values()))


def _start_executor(context: ExecutorContext) -> Executor:
    if not context.first_testbed.settings.cluster.wanted:
        return LocalExecutor(context)
    from bisectperf.measure.cluster.coordinator import ClusterExecutor

    return ClusterExecutor(context)


def _reconcile(preparation: Preparation, question: Question) -> Trail | None:
    """Find the trail to go on with, and make the question agree with it. Raises SetupChanged if it cannot."""
    preparation.choose(lambda trail: asks_the_same(trail.start, question.start))
    if not (earlier := preparation.continued):
        return None
    question.start = with_todays_names(preparation, earlier.start, question.start)
    start, inputs = question.start, question.start.inputs
    if question.settings.benchmark.metric != earlier.invocations[-1].metric and not start.may_be_timed:
        is_from_command = any(one.benchmark.metric.from_command for one in question.testbeds.values())
        start = samples.with_named_metric(start, earlier, is_from_command)
        then = earlier.start.inputs.items()
        inputs = inputs | {name: value for name, value in then if name.split()[0] == "metric"}
    else:
        start = samples.as_it_began(start, earlier.start)
    changes = fingerprint.changes(earlier, inputs, question.testbeds)
    if not changes.all:
        question.start = _resumed_start(earlier.start, start)
    elif _has_results(earlier):
        if refused := "; ".join([*changes.own, *changes.tools]):
            raise SetupChanged(
                f"new samples would not be comparable with those in {preparation.state.folder}: {refused}",
                "Undo the change to go on, or add --restart to start over. The old journal is kept.",
            )
        preparation.listener.note(
            f"This release has other defaults than the one that took the samples, for "
            f"{labels.listing(changes.defaults)}. The verdicts so far count as evidence, and their "
            "values are not mixed with new ones."
        )
        question.first_records[:0] = _verdicts_of(earlier)
        preparation.start_anew()
    return preparation.continued


def keep_input_copies(journal: Journal, variants: Mapping[str, Settings], progress: Progress) -> None:
    """Copy the config and the files that it names, unless an earlier invocation has done so."""
    if journal.trail.inputs is not None:
        return
    id, ids = journal.trail.id, [one.id for one in journal.questions]
    name = f"inputs-{ids.index(id) + 1}" if id else "inputs"
    try:
        inputs = Copier(journal.path.parent / name).keep_all(variants)
    except Exception as error:  # whatever it is, it must not prevent the measurements
        progress.note(f"The report will lack the input files: {error}")
    else:
        journal.append(inputs)


def asks_the_same(one: Start, other: Start) -> bool:
    question = attrgetter("kind", "given", "packages", "shown_with")
    return bool(question(one) == question(other))


def _has_results(trail: Trail) -> bool:
    return bool(trail.samples) or any(failure.action == "slow" for failure in trail.failures)


def with_todays_names(preparation: Preparation, earlier: Start, start: Start) -> Start:
    """A report must not call a commit by the name of a branch that has left it."""
    has_commits = any(subject.commit for subject in earlier.given)
    moved = moved_names(preparation.repository, earlier) if has_commits else {}
    for name, commit in moved.items():
        if name in start.commits_by_name and name not in start.moved:
            preparation.listener.note(f"{name} has moved, and this folder stays with {commit[:12]}.")
    return start.renamed(earlier.moved | moved)


def _resumed_start(earlier: Start, start: Start) -> Start:
    if start.assumed and not earlier.assumed and start.metric == earlier.metric:  # once stated, it holds
        start = replace(start, better=earlier.better, assumed=False)
    # The commands have written those that the journal does not list.
    files = start.files if earlier.files is None else earlier.files
    # Another release may declare other units, and that alone must not make this a new Start.
    return replace(start, id=earlier.id, units=earlier.units, tool=earlier.tool, files=files)


def _verdicts_of(earlier: Trail) -> list[Mark]:
    """The measured ones count as those of an imported log do, so that the search notices a wrong one."""
    known = {earlier.start.old, earlier.start.new, *earlier.marks}
    verdicts = earlier.summary.verdicts.items()
    measured = [Mark((commit,), side, "import") for commit, side in verdicts if commit not in known]
    return [*earlier.standing_marks, *measured]


def answer_under_other_defaults(preparation: Preparation, question: Question) -> Trail | None:
    """A culprit that an earlier release has found stays found, and nothing is measured again for it."""
    earlier = preparation.continued
    if not (earlier and earlier.summary.outcome == "found" and asks_the_same(earlier.start, question.start)):
        return None
    changes = fingerprint.changes(earlier, question.start.inputs, question.testbeds)
    return earlier if changes.defaults and changes.all == changes.defaults else None


def new_invocation(request: RunRequest, settings: Settings, facts: dict[str, str]) -> Invocation:
    return Invocation(
        time=time.time(),
        version=__version__,
        machine=host.machine_name(),
        command=request.command,
        config_file=str(request.config_file.absolute()) if request.config_file else "",
        overrides=dict(request.overrides),
        settings=settings.model_dump(mode="json"),
        term_old=settings.terms.old,
        term_new=settings.terms.new,
        facts=facts,
    )


def _facts_of(testbed: Testbed) -> dict[str, str]:
    titles = {f"benchmark {name}": one.benchmark.title for name, one in testbed.members.items() if name}
    suite = count(len(titles), "benchmark")
    return {
        "host": host.describe(),
        **(testbed.builder.facts() if testbed.ends else {}),  # ready-built images need no builder
        **testbed.guest.fingerprint(),
        "benchmark": suite if testbed.settings.is_suite else testbed.benchmark.title,
        **titles,
    }


def _write_first_records(
    journal: Journal, question: Question, invocation: Invocation, repository: Repository
) -> None:
    start, trail = question.start, journal.trail
    marks = (
        record for record in question.first_records if isinstance(record, Mark) and record.kind == "commit"
    )
    marked = [commit for mark in marks for commit in mark.commits]
    named = [*(subject.commit for subject in start.given), *start.also_old, *marked]
    commits = describe_new_commits(repository, named, question.follows or trail)
    new_start = [] if trail.starts[-1:] == [start] else [start]
    journal.append(
        *new_start, *question.records_at_opening(trail), invocation, *commits, *question.first_records
    )
