"""The two ways to bisect: the whole search, or one step of `git bisect run`."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from bisectperf.errors import UsageError
from bisectperf.journal import State, Trail
from bisectperf.model import Subject, Summary
from bisectperf.ranges.bisect_log_import import import_log
from bisectperf.ranges.bisect_terms import check_terms
from bisectperf.ranges.commit_ends import moved_names
from bisectperf.ranges.commit_graph import count_candidates, read_history, with_suspects
from bisectperf.ranges.commits import CommitRange
from bisectperf.ranges.good_commits import FurtherGoodCommits
from bisectperf.ranges.options import OptionRange
from bisectperf.session import fingerprint, given_ends
from bisectperf.session.listener import Listener
from bisectperf.session.loop import Session
from bisectperf.session.open import Question, answer_under_other_defaults, open_session
from bisectperf.session.planner_input import evidence_of, goal_of
from bisectperf.session.preparation import Preparation, prepare
from bisectperf.session.user_options import RunRequest

StepVerdict = Literal["old", "new", "skip", "abort"]


def bisect(state: State, request: RunRequest, listener: Listener | None = None) -> Trail:
    with prepare(state, request, listener) as preparation:
        question = bisection_question(preparation)
        if answered := answer_under_other_defaults(preparation, question):
            return answered
        with open_session(preparation, question) as session:
            from bisectperf.search import CommitOrOption  # after the checks, since scipy is slow to import

            history, settings, slots = question.range.history, session.settings, session.slots
            session.run(
                lambda start: CommitOrOption(start, history, replace(goal_of(settings, start), slots=slots))
            )
    from bisectperf.session.explain import explain_if_worthwhile

    return explain_if_worthwhile(state, session.trail, settings, preparation.listener)


def step(state: State, request: RunRequest, listener: Listener | None = None) -> tuple[StepVerdict, Trail]:
    """Judge the commit that `git bisect` has checked out. `run` can take the journal over at any time."""
    with prepare(state, request, listener) as preparation:
        question = bisection_question(preparation)
        if not isinstance(question.range, CommitRange):
            raise UsageError(
                "`git bisect` knows only commits, and these ends also differ in options or are packages",
                "Use `bisectperf run`.",
            )
        with open_session(preparation, question) as session:
            return _judge(session, question.range.checked_out()), session.trail


def _judge(session: Session, commit: str) -> StepVerdict:
    from bisectperf.search import StepPlanner

    trail, start = session.trail, session.trail.start
    if commit in (start.old, start.new):
        return "old" if commit == start.old else "new"

    def to_record(summary: Summary) -> Summary:
        """One commit's verdict does not conclude the bisection."""
        outcome = summary.outcome if summary.outcome == "no-difference" else "unfinished"
        return replace(summary, outcome=outcome, verdicts={**trail.summary.verdicts, **summary.verdicts})

    summary = session.run(
        lambda start: StepPlanner(start.old, start.new, commit, goal_of(session.settings, start)), to_record
    )
    if summary.outcome == "found":
        return summary.verdicts[commit]
    unusable = Subject(commit) in evidence_of(trail, session.settings).unusable
    if summary.outcome == "inconclusive" and (unusable or summary.improved is not None):
        return "skip"
    return "abort"


def _start_anew_if_moved(preparation: Preparation) -> None:
    """An answer about yesterday's branch is none about today's."""
    request, earlier = preparation.request, preparation.earlier
    if earlier and preparation.has_answer and not earlier.start.is_comparison:
        for name in moved_names(preparation.repository, earlier.start):
            if name in (*request.good, request.bad) and preparation.repository.find(name):
                preparation.listener.note(f"{name} has moved since the last bisection, so this is a new one.")
                preparation.start_anew()
                return


def bisection_question(preparation: Preparation) -> Question[CommitRange | OptionRange]:
    """Check the request and all that it needs. An imported log and further good commits become marks."""
    repository = preparation.checked_repository()
    _start_anew_if_moved(preparation)
    request = preparation.request
    earlier = preparation.earlier.start if preparation.earlier else None
    if earlier and earlier.is_comparison:
        earlier = None
    log = import_log(repository, request.from_log) if request.from_log else None
    if log:
        preparation.add_overrides(log.overrides(preparation.settings))
    settings, search = preparation.settings, preparation.settings.search
    check_terms(repository, settings.terms.old, settings.terms.new)
    ends = given_ends.resolve(preparation, earlier, log)
    old, new = ends.old.commit, ends.new.commit
    preparation.announce_fetching()
    history = None
    if old != new:
        history = read_history(repository, old, new, search.first_parent, search.paths)
        history = with_suspects(repository, history, search.first_parent, search.suspects)
    testbed = preparation.open_testbed(
        given_ends.settings_for(ends, settings), [*dict.fromkeys([old, new])], trace=old != new
    )
    testbed.check()
    inputs = fingerprint.of_bisection(testbed, ends.packages)
    # Once there are samples, a resume with other inputs is refused when the session is opened.
    is_bound = request.resumes and preparation.continued and preparation.continued.samples
    is_same = (
        earlier
        and (earlier.old, earlier.new) == (old, new)
        and not fingerprint.differences(earlier.inputs, inputs)
    )
    if earlier and (is_same or is_bound):
        differences = earlier.differences  # asking Kconfig again would take a checkout
    else:
        differences = given_ends.differences(preparation, ends, testbed)
    further_goods = history and FurtherGoodCommits(repository, history, search.first_parent)
    start = preparation.new_start(
        [testbed],
        ends.old,
        ends.new,
        commits=count_candidates(history, further_goods.ruled_out(ends.also_old))
        if history and further_goods
        else 0,
        first_parent=search.first_parent,
        paths=search.paths,
        inputs=inputs,
        swapped=ends.swapped,
        also_old=ends.also_old,
        differences=differences,
        packages=ends.packages,
    )
    resumed = preparation.continued if earlier and earlier.given == start.given else None
    marks = log.marks(resumed.ever_marked if resumed else set()) if log else []
    marks += further_goods.marks(start, resumed.start if resumed else None) if further_goods else []
    commits = CommitRange(history, testbed, preparation.listener) if history else None
    if commits and not (differences.options or ends.packages):
        return Question(start, commits, {"": testbed}, marks)
    return Question(start, OptionRange(start, commits, repository), {"": testbed}, marks)
