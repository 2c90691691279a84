"""A bisection whose benchmark takes a sixteenth of the length that it is given."""

from functools import partial

from bisectperf.journal import State
from tests.session.test_resume import die_at_write
from tests.support.repos import line

WAIT = 'sleep $(awk "BEGIN { print $BISECTPERF_LENGTH / 16 }")\n'
CONFIG = {"benchmark": {"length": "32s"}, "search": {"build_cost": 0.5}}


def test_short_runs_probe_survive_a_kill_and_stand_apart_in_reports(project):
    planted = project(parents=line(600), culprit=222, factor=0.1, config=CONFIG)
    planted.write("before-run", WAIT)
    for moment in ("inside", "after"):
        assert planted.run(hook=partial(die_at_write, "short run", moment, 3)).status == -9
    ended = planted.run()
    planted.assert_found(ended)
    assert "tell the ends apart too" in ended.err
    report = planted.report()
    assert {run["purpose"] for run in report["samples"]} == {"ends", "confirm", "revert"}
    (length_s,) = {run["length_s"] for run in report["short_runs"]}
    probed = {run["commit"] for run in report["short_runs"]}
    assert len(probed) > 8 and all(row["verdict"] for row in report["trail"] if not row["reverts"])
    assert f"({length_s} s)" in planted("report").out
    assert all(commit in planted("log").out for commit in probed)

    some = next(run["commit"] for run in report["short_runs"] if run["purpose"] == "search")
    assert planted("mark", "unknown", some).status == 0
    assert some not in {run.subject.commit for run in State(planted.folder / ".bisectperf").read().short_runs}


def test_a_benchmark_that_fails_when_it_is_short_costs_no_commit(project):
    planted = project(parents=line(600), culprit=222, factor=0.1, config=CONFIG)
    planted.write(
        "before-run", f'[ "$BISECTPERF_LENGTH" = 32 ] || exit 1\n[ $(wc -l < runs) -gt 4 ] || {WAIT}'
    )
    planted.assert_found(planted.run())
    trail = State(planted.folder / ".bisectperf").read()
    assert trail.short_runs and not trail.short_samples and not trail.failures
