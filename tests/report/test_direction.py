"""Until the direction of a command's number is stated, nothing is called a regression or a fix."""

import contextlib
import json
import re
import sqlite3
from email import message_from_string

import pytest

from bisectperf import api, report
from bisectperf.journal import State, assumed_direction
from tests.released.test_journals import restore
from tests.session.test_bisect import replay
from tests.support.repos import line

CLAIM = re.compile(
    r"regress|regzbot|backport|improvement|\bfix(es|ed)?\b|broken|worse|stable@|er is better", re.I
)
UNSTATED = {"benchmark": {"better": None}}


def assert_no_claim(trail):
    documents = {name: report.render(name, trail).decode() for name in report.FORMATS if name != "bundle"}
    for name, document in documents.items():
        assert not CLAIM.search(document), name
        assert name == "csv" or "assumed" in document
    mail = message_from_string(documents["email"])
    assert not mail["To"] and not mail["Cc"]


def subject(planted, *flags):
    return message_from_string(planted("report", "--format", "email", *flags).out)["Subject"]


@pytest.mark.parametrize(("factor", "worse", "helps"), [(2, "lower", "higher"), (0.5, "higher", "lower")])
def test_no_claim_until_the_direction_is_stated_and_stating_it_costs_no_run(project, factor, worse, helps):
    planted = project(parents=line(6), culprit=4, factor=factor, config=UNSTATED)
    assert "higher is assumed to be better" in planted.run("--dry-run").out
    ended = planted.run()
    planted.assert_found(ended)
    assert f"The first bad commit is {planted.culprit}" in ended.out and "--better" in ended.out
    assert not CLAIM.search(ended.out) and replay(planted) == [planted.culprit]
    state, runs = State(planted.folder / ".bisectperf"), planted.counted("runs")

    assert subject(planted, "--better", worse).startswith("[REGRESSION]")
    assert api.report("email", state.folder, better=helps).startswith(b"Subject: Backport request")
    assert planted.report("--better", helps)["terms"] == {"old": "broken", "new": "fixed"}
    assert_no_claim(state.read())

    planted.assert_found(planted("resume", "--better", worse))
    planted.assert_found(planted.run())  # the first command line does not take it back
    assert subject(planted).startswith("[REGRESSION]") and planted.counted("runs") == runs
    found = planted.report()
    assert (found["metric"]["better"], found["metric"]["assumed"]) == (worse, False)
    assert all(command.endswith(f"--better {worse}") for command in found["repeat"])


def test_an_unfinished_search_claims_nothing_and_goes_on_in_the_other_direction(project):
    planted = project(config=UNSTATED)
    assert planted.run("--set", "search.max_builds=3").status == 4
    assert_no_claim(api.read(planted.folder / ".bisectperf"))
    ended = planted("resume", "--better", "lower", "--set", "search.max_builds=50")
    planted.assert_found(ended)
    assert "The first fixed commit" in ended.out
    assert len(planted.report()["samples"]) == len(planted.counted("runs"))


def test_a_newer_end_that_the_user_calls_good_is_not_called_bad(project):
    planted = project(parents=line(4), culprit=3, config=UNSTATED)
    ended = planted("run", "--good", "c4", "--bad", "c0")
    assert f"The first new commit is {planted.culprit}" in ended.out
    assert "The first new commit" in planted("resume").out and replay(planted) == [planted.culprit]
    assert planted("mark", "fixed", "c3").status == 0


def test_compare_says_higher_and_not_better(project):
    planted = project(parents=line(1), culprit=1, factor=2, config=UNSTATED)
    flags = ["--command", "sh bench | sed 's/$/ ticks/'", "--pattern", r"([\d.]+) ticks"]
    assert "yes, higher" in planted("compare", "c0", "c1", *flags).out
    assert_no_claim(api.read(planted.folder / ".bisectperf"))
    assert "yes, worse" in planted("resume", "--better", "lower").out
    assert len(planted.counted("runs")) == 10


def test_the_number_of_a_metric_command_has_no_direction_either(project):
    planted = project(config=UNSTATED)
    planted.write("job.fio", "[read]\nrw=read\nsize=64k\n")
    flags = ["--dry-run", "--fio", "job.fio"]
    assert "higher is better" in planted.run(*flags).out
    flags += ["--set", "benchmark.metric_command=echo 1", "--metric", "elapsed"]
    assert "lower is assumed to be better" in planted.run(*flags).out


def test_runs_that_count_as_slow_need_a_resume_to_turn_round(project):
    planted = project(parents=line(2), culprit=2, config=UNSTATED | {"faults": {"benchmark": "slow"}})
    planted.write("before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/speed/step" ] || exit 1')
    planted.assert_found(planted.run())
    ended = planted("report", "--better", "lower")
    assert ended.status == 2 and "resume --better lower" in ended.err
    planted.assert_found(planted("resume", "--better", "lower"))
    assert subject(planted).startswith("[REGRESSION]")


@pytest.mark.parametrize("name", ["1-finished", "1-interrupted", "1-marks", "1-revisions"])
def test_a_stored_journal_claims_nothing_either(name, tmp_path):
    assert_no_claim(restore(name, tmp_path).read())


@pytest.mark.parametrize("flags", [[], ["--better", "lower"]])
def test_a_stored_journal_resumes_with_or_without_a_direction(project, flags):
    planted = project(config=UNSTATED)
    restore("1-interrupted", planted.folder / ".bisectperf", planted.folder)
    planted.assert_found(planted("resume", *flags))
    assert planted.report()["metric"]["assumed"] == (not flags)
    assert len(planted.counted("runs")) < 15


def test_an_earlier_releases_time_and_swapped_ends(tmp_path):
    state = restore("1-finished", tmp_path)

    def edit(kind, path, value):
        with contextlib.closing(sqlite3.connect(state.journal_file)) as database, database:
            query = "update records set data = json_set(data, ?, json(?)) where kind = ?"
            database.execute(query, (path, json.dumps(value), kind))

    edit("start", "$.metric", "elapsed")
    edit("sitting", "$.command", ["bisectperf", "run", "--good", "c21", "--bad=c0"])
    edit("sitting", "$.settings.benchmark.better", None)
    found = json.loads(report.render("json", state.read()))
    assert (found["metric"]["better"], found["terms"]) == ("lower", {"old": "old", "new": "new"})
    edit("sitting", "$.settings.benchmark.better", "higher")
    assert state.read().terms == ("good", "bad")


def test_the_first_releases_metrics_get_their_units(tmp_path):
    state = restore("1-finished", tmp_path)
    with contextlib.closing(sqlite3.connect(state.journal_file)) as database, database:
        database.execute("""update records set data = json_set(data, '$.metrics."read.clat.p99"', 1)""")
    assert state.read().start.unit_of("read.clat.p99") == "ns"


@pytest.mark.parametrize(
    ("better", "names"),
    [
        (
            "lower",
            "time elapsed seconds latency time.total bootTime p99_latency_us ns/op time_per_op wall_time_sec",
        ),
        ("higher", "value ops_per_second MB/sec ops_sec timers items"),
    ],
)
def test_the_name_of_a_metric_suggests_its_direction(better, names):
    assert {name: assumed_direction.guess(name) for name in names.split()} == dict.fromkeys(
        names.split(), better
    )
