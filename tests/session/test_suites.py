"""Many benchmarks in one `run` or `compare`."""

from functools import partial

import pytest

from bisectperf import api
from tests.session import test_patch_queues as queues
from tests.session.test_resume import die_at_write
from tests.support.repos import git, line
from tests.support.suites import SuiteProject

TWO_CULPRITS = {5: {"read": 0.5, "write": 2}, 12: {"fork": 0.6, "read": 0.6}}
FOUND = {"read": ("found", 5, 12), "write": ("found", 5), "fork": ("found", 12), "idle": ("no-difference",)}


def test_all_that_has_moved_is_bisected_with_one_set_of_builds(tmp_path):
    project = SuiteProject(tmp_path, TWO_CULPRITS)
    ended = project.run()
    assert ended.status == 0, ended.err
    assert project.outcomes() == FOUND
    assert sorted(project.blamed()) == sorted([project.ids[5], project.ids[12]])
    assert len(project.counted("builds")) <= 13
    assert "idle: the ends do not differ." in ended.err and "fork: confirmed" in ended.err
    runs = project.counted("runs")
    assert project.run().out == ended.out and project.counted("runs") == runs
    own = project.report("--benchmark", "write")
    assert [one["commit"] for one in own["culprits"]] == [project.ids[5]] and own["terms"]["new"] == "fixed"
    assert "It has read" in project("report", "--benchmark", "raed").err
    assert "one benchmark and not for another" in project("mark", "bad", "c3").err


def test_nothing_has_moved(tmp_path):
    project = SuiteProject(tmp_path, {})
    assert project.run().status == 3
    assert set(project.outcomes().values()) == {("no-difference",)}


def test_nothing_is_flat_while_an_option_of_an_end_is_not_applied(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5}}, names=["read", "idle"])
    ended = project.run("--bad-cmdline", "nosmt")
    assert ended.status == 4 and "not all of their differences were tried" in ended.out, ended.out + ended.err
    assert project.outcomes() == {"read": ("found", 5), "idle": ("inconclusive",)}
    assert "the ends do not differ" not in ended.err


def test_a_benchmark_that_fails_does_not_stop_the_others(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5, "fork": 0.5}}, fails={"write": [16], "fork": [8, 4]})
    project.configure(benchmarks={"absent": "no-such-program --fast"})
    ended = project.run()
    assert ended.status == 4 and "write has crashed" in ended.out and "no-such-program" in ended.out
    outcomes = project.outcomes()
    assert outcomes["read"] == ("found", 5) and outcomes["idle"] == ("no-difference",)
    assert outcomes["write"] == outcomes["absent"] == ("failed",)
    assert outcomes["fork"] == ("inconclusive",)  # it cannot tell the culprit from its parent
    tries = project.counted("runs").count("write")
    assert project("resume").status == 4 and project.counted("runs").count("write") > tries


@pytest.mark.parametrize(("kind", "skip"), [("start", 0), ("sample", 30), ("build", 4)])
def test_it_resumes_after_a_kill(tmp_path, kind, skip):
    project = SuiteProject(tmp_path, TWO_CULPRITS)
    assert project.run(hook=partial(die_at_write, kind, "after", skip)).status == -9
    assert project("status").status == 0
    kept = api.read(tmp_path / ".bisectperf").samples
    assert project("resume").status == 0 and project.outcomes() == FOUND
    assert api.read(tmp_path / ".bisectperf").samples[: len(kept)] == kept


def test_an_edited_suite_is_refused(tmp_path):
    project = SuiteProject(tmp_path, {})
    assert project.run("--set", "search.max_runs=4").status == 4
    project.configure(benchmarks={"idle": {"kind": "command", "command": "echo 1"}})
    ended = project("resume")
    assert ended.status == 2 and "idle" in ended.err
    project.configure(benchmarks={"added": "./level idle"})
    assert project("resume", "--restart").status == 4 and "added" in project.outcomes()


def test_a_file_of_lines_may_be_gone_but_not_edited(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5}})
    lines = project.write("lines.txt", "./level read\n./level idle\n")
    flags = ("--suite", "lines.txt", "--better", "higher", "--set", "benchmark.timeout=70")
    assert project.run(*flags, "--set", "search.max_runs=4").status == 4
    lines.write_text("./level read\n./level fork\n")
    ended = project("resume")
    assert ended.status == 2 and "the benchmark level-fork is new" in ended.err
    lines.unlink()
    ended = project("resume", "--set", "search.max_runs=8", "--set", "benchmark.timeout=80")
    assert ended.status == 4 and "lines.txt is gone" in ended.err
    assert project("resume", "--set", "search.max_runs=900").status == 0
    assert project.outcomes() == {"level-read": ("found", 5), "level-idle": ("no-difference",)}
    stored = api.read(tmp_path / ".bisectperf").invocations[-1].settings["benchmarks"]
    assert [keys["timeout"] for keys in stored.values()] == [80, 80]


def test_hunks_and_patches_are_about_one_benchmark(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5, "write": 0.7}})
    assert project.run().status == 0
    ended = project("narrow")
    assert ended.status == 0 and "speed/read-5" in ended.out and "speed/write-5" not in ended.out
    assert "speed/write-5" in project("narrow", "--benchmark", "write").out
    fix = project.write("fix.diff", "--- a/speed/write-5\n+++ b/speed/write-5\n@@ -1 +1 @@\n-0.7\n+1\n")
    assert "These have moved: read, write." in project("test-patch", fix, "--trust").err
    assert project("test-patch", fix, "--trust", "--benchmark", "write").status == 0
    assert project("test-patch", fix, "--trust", "--benchmark", "read").status == 3
    assert project.outcomes()["write"] == ("found", 5)


def test_another_metric_takes_over_before_a_benchmark_counts_as_flat(tmp_path):
    project = SuiteProject(tmp_path, {5: {"latency": 3}}, names=["idle"])
    both = 'echo "throughput: $("$PWD/level" idle) ops/s"; echo "latency: $("$PWD/level" latency) ms"'
    project.configure(benchmark={"better": None}, benchmarks={"server": both})
    assert project.run().status == 0
    assert project.outcomes()["server"] == ("found", 5)


@pytest.mark.parametrize(
    ("moves", "fails", "status"),
    [
        ({}, {}, 0),
        ({5: {"write": 2}}, {}, 0),
        ({5: {"write": 2, "fork": 0.9}}, {}, 5),
        ({}, {"read": [16]}, 4),
        ({5: {"fork": 0.5}}, {"read": [16]}, 5),
    ],
)
def test_the_gate(tmp_path, moves, fails, status):
    project = SuiteProject(tmp_path, moves, fails=fails)
    ended = project("compare", "c0", "c16", "--fail-if-worse")
    assert ended.status == status, ended.err + ended.out
    assert project("resume").status == status
    assert project("report", "--format", "junit").out.count("<failure") == (status == 5)


def test_the_gate_with_one_benchmark(tmp_path):
    project = SuiteProject(tmp_path, {5: {"fork": 0.8}}, names=["fork"])
    assert project("compare", "c0", "c16", "--fail-if-worse").status == 5
    assert project("compare", "c16", "c0", "--fail-if-worse").status == 0
    assert "needs a baseline" in project("compare", "c0", "--fail-if-worse").err
    project.configure(benchmark={"better": None})
    assert project("compare", "c0", "c15", "--fail-if-worse").status == 4


def test_the_gate_judges_each_variant_by_itself(tmp_path):
    project = SuiteProject(tmp_path, {1: {"read": 4}, 5: {"read": 0.7}}, names=[])
    project.configure(benchmarks={"level": {"kind": "command", "command": '"$PWD/level" $WORK'}})
    project.configure(variants={name: {"benchmark": {"env": {"WORK": name}}} for name in ("idle", "read")})
    ended = project("compare", "c1", "c16", "--each", "idle", "--each", "read", "--fail-if-worse")
    assert ended.status == 5 and "under the same variant" in ended.out, ended.out + ended.err


@pytest.mark.parametrize(
    ("fault", "action"), [("sleep 60", "faults.timeout=slow"), ("exit 1", "faults.benchmark=skip")]
)
def test_the_gate_does_not_clear_a_kernel_that_loses_runs(tmp_path, fault, action):
    project = SuiteProject(tmp_path, {}, names=["idle"])
    script = f"""
    if [ $BISECTPERF_COMMIT = {project.ids[16]} ]; then
        echo >> tries
        case $(wc -l < tries) in {"2" if "slow" in action else "2 | 5"}) {fault} ;; esac
    fi
    ./level idle"""
    project.configure(benchmarks={"idle": {"kind": "command", "command": script, "timeout": 5}})
    ended = project("compare", "c0", "c16", "--fail-if-worse", "--set", action)
    assert ended.status == 4 and "that timed out or failed" in ended.out, ended.out + ended.err
    assert "<error" in project("report", "--format", "junit").out
    assert project("resume").status == (0 if "slow" in action else 4)  # only a slow run is made again


def with_crashes(project, name, tries, on_both=False):
    """Adds a benchmark that fails in these of its runs on c16, or of those on both kernels."""
    script = f"""
    if {"true" if on_both else f"[ $BISECTPERF_COMMIT = {project.ids[16]} ]"}; then
        echo >> tries-{name}
        case $(wc -l < tries-{name}) in {tries}) exit 1 ;; esac
    fi
    ./level idle"""
    project.configure(benchmarks={name: {"kind": "command", "command": script}})


@pytest.mark.parametrize(("crashing", "status"), [(["one"], 0), (["one", "other"], 4)])
def test_the_gate_forgives_one_crash_in_the_whole_suite(tmp_path, crashing, status):
    project = SuiteProject(tmp_path, {}, names=["idle"])
    for name in crashing:
        with_crashes(project, name, "2")
    ended = project("compare", "c0", "c16", "--fail-if-worse")
    assert ended.status == status, ended.out + ended.err
    assert project("report", "--format", "junit").out.count("<error") == (2 if status else 0)


@pytest.mark.parametrize("others", [[], ["idle"]], ids=["alone", "suite"])
def test_a_gate_that_is_given_again_keeps_its_crashes(tmp_path, others):
    project = SuiteProject(tmp_path, {}, names=others)
    with_crashes(project, "flaky", "2 | 3")
    gate = ("compare", "c0", "c16", "--fail-if-worse")
    assert project(*gate).status == 4
    ended = project(*gate)
    assert ended.status == 4 and "still count" in ended.err, ended.out + ended.err
    assert project("resume").status == 4
    assert project(*gate, "--restart").status == 0


def test_a_gate_passes_once_the_host_is_mended(tmp_path):
    project = SuiteProject(tmp_path, {}, names=[])
    with_crashes(project, "flaky", "5 | 6 | 7 | 8", on_both=True)
    assert [project("compare", "c0", "c16", "--fail-if-worse").status for _ in range(2)] == [4, 0]


def test_a_gate_that_was_killed_does_not_answer_for_a_newer_commit(tmp_path):
    project = SuiteProject(tmp_path, {5: {"fork": 0.5}}, names=["fork"])
    gate = ("compare", "c0", "series", "--fail-if-worse")
    git(project.tree, "branch", "series", "c3")
    assert project(*gate, hook=partial(die_at_write, "sample", "after", 2)).status == -9
    git(project.tree, "branch", "--force", "series", "c16")
    assert project(*gate).status == 5


def test_a_time_is_better_when_lower_whatever_is_said_of_all_lines(tmp_path):
    project = SuiteProject(tmp_path, {}, names=[])
    project.configure(benchmark={"better": None}, benchmarks={"timed": "sleep 0", "level": "./level idle"})

    def directions(*args):
        assert project(*args).status == 0
        trail = api.read(tmp_path / ".bisectperf")
        assert [one.order for one in trail.samples] == list(range(len(trail.samples)))
        return [trail.of(name).start.better for name in ("timed", "level")]

    assert directions("compare", "c0", "c16", "--runs", "2", "--better", "higher") == ["lower", "higher"]
    assert directions("resume") == ["lower", "higher"]
    assert directions("resume", "--better", "lower") == ["lower", "lower"]
    assert directions("resume", "--better", "higher") == ["lower", "higher"]


def test_the_gate_names_only_the_revisions_that_are_worse(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.5}, 9: {"read": 4}}, names=["read", "idle"])
    gate = ("compare", "c0", "c6", "c16", "--fail-if-worse")
    ended = project(*gate, "--runs", "2", "--set", "search.max_runs=6")
    assert ended.status == 4 and ended.out.count("The budget") == 1 and "--until-decided" not in ended.out
    ended = project(*gate)
    assert ended.status == 5 and ended.out.startswith("A regression in c6 against c0")


def test_packages_lead_to_debians_patch(project):
    project = project(parents=line(2), culprit=None)
    queues.with_debians_packages(project)
    queues.source_package(project.folder, "6.1.7-1", ["a.patch"])
    queues.source_package(project.folder, "6.1.8-1", ["a.patch", queues.SLOW, "b.patch"])
    project.configure(benchmarks={name: {**project.config["benchmark"]} for name in ("one", "other")})
    ended = project.run()
    assert ended.status == 0 and queues.named(project) == [queues.SLOW], ended.out + ended.err


def test_a_gain_in_another_result_does_not_clear_a_loss(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.7, "latency": 0.2}}, names=[])
    # The host drifts by more than the loss, so only the rounds show that.
    drifting = "$(./level read | awk -v n=$(wc -l < runs) '{ print $1 * (1 + n / 30) }')"
    both = f'echo "throughput: {drifting} ops/s"; echo "latency: $(./level latency) ms"'
    project.configure(benchmark={"better": None}, benchmarks={"server": both})
    ended = project("compare", "c0", "c16", "--fail-if-worse", "--runs", "12")
    assert ended.status == 5, ended.out + ended.err


def test_a_gain_in_another_result_does_not_clear_a_loss_that_is_undecided(tmp_path):
    project = SuiteProject(tmp_path, {5: {"read": 0.7, "latency": 0.2}}, names=[])
    # The loss shows only in the 12 rounds, and not in the runs that are to confirm it.
    script = """#!/bin/sh
    n=$(wc -l < runs)
    if [ $n -lt 48 ]; then work=read; else work=idle; fi
    echo "throughput: $(./level $work | awk -v n=$n '{ print $1 * (1 + n / 30) }') ops/s"
    echo "latency: $(./level latency) ms"
    """
    project.write("server", script).chmod(0o755)
    project.configure(benchmark={"better": None}, benchmarks={"server": "./server"})
    ended = project("compare", "c0", "c16", "--fail-if-worse", "--runs", "12")
    assert ended.status == 4 and "did not show again" in ended.out, ended.out + ended.err


def test_a_benchmark_is_tried_again_without_the_slow_runs_of_another(tmp_path):
    project = SuiteProject(tmp_path, {}, names=[], commits=1, fails={"read": [0]})
    project.configure(benchmarks={"absent": "no-such-program"})
    project.configure(benchmarks={"hang": {"kind": "command", "command": "./level read || sleep 60"}})
    project.configure(benchmark={"timeout": 3}, faults={"timeout": "slow"}, search={"max_runs": 2})
    assert project.run().status == 4
    slow = api.read(tmp_path / ".bisectperf").of("hang").failures
    assert slow and project("resume").status == 4
    assert api.read(tmp_path / ".bisectperf").of("hang").failures == slow
