"""`compare`, and the variants of a config."""

import math
import random
from functools import partial

import pytest

from bisectperf import api
from bisectperf.errors import UsageError
from bisectperf.guests.local import LocalSettings
from bisectperf.journal import State
from bisectperf.measure import option_effects
from bisectperf.model import Sample, Subject
from bisectperf.planning import Evidence
from bisectperf.search.planners.compare import ComparePlanner
from tests.session.test_resume import die_at_write
from tests.support.repos import line

VARIANTS = {
    "plain": {"benchmark.timeout": "1m"},
    "doubled": {"benchmark": {"command": "sh bench | tail -n 1 | awk '{print 2 * $1}'"}},
}
EACH = ["--each", "plain", "--each", "doubled"]


def ratios(planted):
    trail = State(planted.folder / ".bisectperf").read()
    assert trail.summary.outcome == "compared"
    return {
        (trail.start.names[one.subject.commit], one.subject.variant): (
            round(1 + one.change.value, 1),
            one.real,
        )
        for one in trail.summary.comparisons
    }


def test_revisions_times_variants_interleaved_with_builds_reused(project):
    planted = project(parents=line(4), culprit=3, config={"variants": VARIANTS})
    ended = planted("compare", "c0", "c4", "--each", "plain", "--each", "doubled")
    assert ended.status == 0 and "doubled" in ended.out
    assert ratios(planted) == {
        ("c4", "plain"): (0.5, True),
        ("c4", "doubled"): (0.5, True),
    }
    assert [one["baseline"] for one in planted.report()["subjects"]] == [True, True, False, False]
    assert len(planted.counted("builds")) == 2
    runs = planted.counted("runs")
    assert [sorted(runs[at : at + 4]) for at in range(0, 20, 4)] == [sorted(planted.ids[::4] * 2)] * 5


def test_an_unchanged_kernel_is_not_worse_for_the_smaller_numbers_of_another_command(project):
    planted = project(parents=line(2), culprit=None, config={"variants": VARIANTS})
    ended = planted("compare", "c0", "c2", "--each", "doubled", "--each", "plain")
    assert ratios(planted) == {("c2", "plain"): (1, False), ("c2", "doubled"): (1, False)}
    assert "worse" not in ended.out and "-50" not in planted("report").out


def test_variants_of_one_benchmark_keep_their_ratios(project):
    command = "sh bench | tail -n 1 | awk -v f=$F '{print f * $1}'"
    planted = project(parents=line(4), culprit=3, config={"benchmark": {"command": command}})
    planted("compare", "c0", "c4", "--each", "benchmark.env.F=1", "--each", "benchmark.env.F=2")
    assert sorted(ratios(planted).values()) == [(0.5, True), (1, False), (2, True)]


def test_resumes_and_takes_more_runs(project):
    planted = project(parents=line(4), culprit=3)
    assert planted("compare", "c0", "c4", hook=partial(die_at_write, "sample", "after", 2)).status == -9
    assert planted("resume").status == 0
    assert len(planted.counted("runs")) == 10
    assert planted("compare", "c0", "c4", "--runs", "7").status == 0
    assert len(planted.counted("runs")) == 14


def test_a_failure_is_shown_and_the_rest_compared(project):
    planted = project(parents=line(4), culprit=3, broken=[1])
    ended = planted("compare", "c1", "c2", "c4")
    assert ended.status == 1 and "does not compile" in ended.out
    assert ratios(planted) == {("c4", ""): (0.5, True)}


def test_a_variant_applies_to_a_run(project):
    planted = project(config={"variants": VARIANTS})
    planted.assert_found(planted.run("--variant", "doubled"))
    assert planted.report()["trail"][0]["median"] == pytest.approx(2000, rel=0.05)


@pytest.mark.parametrize(
    ("variants", "args", "message"),
    [
        (VARIANTS, ["c0", "--each", "tripled"], "no variant 'tripled'"),
        ({"unused": {"guest.memroy": "1G"}}, ["c0"], "unknown key `guest.memroy`"),
        ({}, ["c0", "--each", "benchmark.metric=a", "--each", "benchmark.metric=b"], "different metrics"),
        (VARIANTS, ["c0", *EACH, "--set", "benchmark.command=echo 1"], "differ in benchmark.command, but"),
        (VARIANTS, ["c0", *EACH, "--bench", "sh bench"], "differ in benchmark.command, but"),
        ({}, ["c0", "--each", "arch=arm64", "--each", "arch=x86_64", "--set", "arch=arm64"], "a flag"),
        ({}, ["c4", "main"], "named twice"),
        ({}, ["c0", "./noise"], "not an x86 kernel image"),
        ({}, ["c0", "/no/vmlinuz"], "cannot read the kernel image"),
    ],
)
def test_refuses(project, variants, args, message):
    ended = project(parents=line(4), culprit=3, config={"variants": variants})("compare", *args)
    assert ended.status == 2 and message in ended.err


def test_a_flag_may_set_what_does_not_tell_the_variants_apart(project):
    planted = project(parents=line(1), culprit=1, config={"variants": VARIANTS})
    flags = ["--set", "benchmark.timeout=2m", "--set", "benchmark.env.A=1", "--runs", "1"]
    assert planted("compare", "c0", *EACH, *flags).status == 0


def test_named_variants_that_differ_in_an_ignored_boot_option_are_refused(project, monkeypatch):
    variants = {name: {"benchmark.env.LINE": words} for name, words in (("on", "a"), ("off", "a nosmt"))}
    planted = project(parents=line(1), culprit=1, config={"variants": variants})
    monkeypatch.chdir(planted.folder)
    # The local guest has no command line of its own.
    monkeypatch.setattr(option_effects, "_guests_words", lambda one: one.benchmark.env["LINE"].split())
    monkeypatch.setattr(LocalSettings, "is_virtual", True)
    with pytest.raises(UsageError, match=r"ignores the boot option nosmt.*the variants cannot be compared"):
        api.compare(["c0", "c1"], config="bisectperf.yaml", settings={"compare.each": ["on", "off"]})


def test_on_a_drifting_host_intervals_cover_and_false_alarms_are_rare():
    rng, subjects = random.Random(0), [Subject(name) for name in "abcd"]
    covered = alarms = 0
    for seed in range(300):
        planner, samples, level = ComparePlanner(subjects, 5, 0.01, seed), [], 0.0
        while (plan := planner.plan(Evidence(samples))).requests:
            for request in plan.requests:
                level += rng.gauss(0, 0.02)
                value = math.exp(level + rng.gauss(0, 0.03))
                samples.append(Sample(request.subject, "", "", "", len(samples), "compare", value))
        alarms += any(one.real for one in plan.summary.comparisons)
        covered += sum(one.change.low < 0 < one.change.high for one in plan.summary.comparisons)
    assert alarms / 300 < 0.08
    assert 0.92 < covered / 900 < 0.98


def subjects_of(planted):
    return [one for one in planted.report()["subjects"] if not one["baseline"]]


def test_too_few_runs_are_undecided_and_more_decide(project):
    planted = project(parents=line(4), culprit=3)
    ended = planted("compare", "c0", "c1", "c4", "--runs", "2", "--set", "search.min_change=2%")
    assert ended.status == 0 and "c1: undecided" in ended.out and "resume --until-decided" in ended.out
    first = subjects_of(planted)[0]
    assert (first["real"], first["verdict"], first["within"]) == (False, "undecided", None)
    for name in ("markdown", "email", "html", "csv"):
        assert "undecided" in planted("report", "--format", name).out

    ended = planted("resume", "--until-decided")
    assert ended.status == 0 and "c1: no difference larger than 2%." in ended.out
    assert "undecided" not in ended.out
    assert [(one["real"], one["verdict"], one["within"]) for one in subjects_of(planted)] == [
        (False, "same", 0.02),
        (True, "different", None),
    ]
    runs = planted.counted("runs")
    assert len(runs) == 3 * runs.count(planted.ids[0]) < 60
    assert planted("resume").status == 0 and planted.counted("runs") == runs
    assert "--until-decided" in planted.report()["repeat"][0]


@pytest.mark.parametrize(("key", "runs"), [("search.max_runs=13", 12), ("search.max_time=1ms", 10)])
def test_a_budget_ends_the_further_rounds(project, key, runs):
    planted = project(parents=line(4), culprit=3, config={"search": {"min_change": "0.001%"}})
    ended = planted("compare", "c0", "c1", "--until-decided", "--set", key)
    assert ended.status == 4 and f"Raise {key.partition('=')[0]}" in " ".join(ended.out.split())
    assert len(planted.counted("runs")) == runs


def test_the_same_binary_is_called_so_unless_the_settings_differ(project):
    build = {"command": 'cp -r speed "$BISECTPERF_ARTIFACTS"'}
    planted = project(parents=line(4), culprit=3, config={"build": build, "variants": VARIANTS})
    ended = planted("compare", "c0", "c1", "--each", "plain", "--each", "doubled", "--until-decided")
    assert ended.status == 0 and "c1 plain and c1 doubled: the same binary" in ended.out
    assert [(one["name"], one["same_binary"], one["verdict"]) for one in subjects_of(planted)] == [
        ("c1 plain", True, "same"),
        ("c1 doubled", True, "same"),
    ]
    planted("compare", "c0", "c1", "--each", "plain", "--each", "benchmark.env.A=1", "--runs", "2")
    assert [one["same_binary"] for one in subjects_of(planted)] == [False, True, False]


def test_a_variant_without_a_name_takes_a_list(project):
    planted = project(parents=line(1), culprit=1, config={"benchmark": {"before_run": "echo x >> notes"}})
    each = ["--each", "benchmark.before_run=[]", "--each", "benchmark.before_run=[echo a >> notes, true]"]
    assert planted("compare", "c0", *each, "--each", "build.patches=[]", "--runs", "2").status == 0
    assert sorted(planted.counted("notes")) == ["a", "a", "x", "x"]


def until_decided(rng, change, noise, max_runs):
    """The last comparison of a simulated run."""
    subjects, samples = [Subject("a"), Subject("b")], []
    planner = ComparePlanner(subjects, 3, 0.01, until_decided=True, max_runs=max_runs)
    while (plan := planner.plan(Evidence(samples))).requests:
        for request in plan.requests:
            value = math.exp(rng.gauss(0, noise)) * (1 + change * (request.subject == subjects[1]))
            samples.append(Sample(request.subject, "", "", "", len(samples), request.purpose, value))
    return plan.summary.comparisons[0]


@pytest.mark.parametrize(
    ("change", "noise", "verdict", "least", "most"),
    [
        (0, 0.2, "different", 0, 0.05),  # a plain t-test at each of these looks errs in a quarter of them
        (0.0101, 0.005, "same", 0, 0.025),
        (0, 0.005, "same", 0.95, 1),
        (0.1, 0.05, "different", 0.95, 1),
    ],
)
def test_error_rates_of_looking_after_every_round(change, noise, verdict, least, most):
    rng = random.Random(0)
    found = [until_decided(rng, change, noise, max_runs=60) for _ in range(200)]
    assert least <= sum(one.verdict == verdict for one in found) / 200 <= most
    assert sum(one.change.low < change < one.change.high for one in found) / 200 >= 0.95
