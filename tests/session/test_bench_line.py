"""Whole bisections with `--bench`."""

import json
import subprocess
import tarfile

import pytest

from bisectperf import api
from bisectperf.bench.line import printed_results, recognise
from tests.support.repos import line

# It takes longer from the culprit on, and prints no number.
SLEEPER = """\
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    if (chdir(getenv("BISECTPERF_ARTIFACTS"))) return 1;
    usleep(atoi(argv[1]) * (access("speed/step", F_OK) ? 1 : 5));
    puts("done");
}
"""


def without_benchmark(project, **options):
    made = project(parents=line(6), culprit=4, **options)
    del made.config["benchmark"]
    made.configure()
    return made


def report_of(made):
    return json.loads(made("report", "--format", "json").out)


def test_a_c_file_that_prints_no_number_is_timed_and_its_bundle_repeats_it(project, tmp_path):
    made = without_benchmark(project)
    made.write("repro.c", SLEEPER)
    ended = made.run("--bench", "$ sudo repro.c 40000")
    assert ended.status == 0 and "so time.elapsed decides (lower is better)" in ended.err, ended.err
    start, summary = (trail := api.read(made.folder / ".bisectperf")).start, trail.summary
    assert [culprit.commit for culprit in summary.culprits] == [made.culprit]
    assert (start.metric, start.unit, start.assumed, summary.improved) == ("time.elapsed", "s", False, False)
    assert made("resume").status == 0 and api.read(made.folder / ".bisectperf").start == start

    made("report", "--format", "bundle", "-o", tmp_path / "bundle.tar.gz")
    with tarfile.open(tmp_path / "bundle.tar.gz") as bundle:
        assert any(name.endswith("/repro.c") for name in bundle.getnames())
    subprocess.run(["tar", "-xf", "bundle.tar.gz"], cwd=tmp_path, check=True)
    (config,) = bundled_configs(tmp_path)
    flags = ["-c", config, "--tree", made.tree, "--state", tmp_path / "again", "--runs", "1"]
    (made.folder / "repro.c").unlink()
    assert made("compare", "c0", "c5", *flags).status == 0


def bundled_configs(folder):
    return [next(script.parent.glob("*/bisectperf.yaml")) for script in folder.glob("*/repeat.sh")]


def test_a_number_decides_with_an_assumed_direction(project):
    made = without_benchmark(project)
    ended = made.run("--bench", "time sh bench")
    start = api.read(made.folder / ".bisectperf").start
    assert ended.status == 0 and (start.metric, start.assumed) == ("value", True), ended.err
    assert [culprit["commit"] for culprit in report_of(made)["culprits"]] == [made.culprit]


def test_a_run_that_prints_no_number_after_one_that_did_has_failed(project):
    made = without_benchmark(project)
    made.write("before-run", '[ "$(wc -l < runs)" = 1 ] || { echo oops; exit; }')
    assert made("compare", "c0", "c2", "--bench", "sh bench", "--runs", "2").status == 1
    trail = api.read(made.folder / ".bisectperf")
    assert trail.start.metric == "value" and len(trail.samples) == 1
    assert "is not a number, as it was in the first run" in trail.failures[-1].cause


@pytest.mark.parametrize("last_line", ["1000000", "result: 100$(($$ % 9))"])
def test_a_number_that_shows_nothing_does_not_hide_a_slowdown(project, last_line):
    made = without_benchmark(project)
    made.write("repro.c", SLEEPER)
    ended = made.run("--bench", f"repro.c 40000; echo {last_line}")
    assert ended.status == 0 and "time.elapsed" in ended.err, ended.err
    trail = api.read(made.folder / ".bisectperf")
    assert [culprit.commit for culprit in trail.summary.culprits] == [made.culprit]
    assert all(sample.value == sample.metrics["time.elapsed"] for sample in trail.samples)
    assert made("resume").status == 0 and api.read(made.folder / ".bisectperf").start == trail.start


def test_a_labelled_result_decides_with_its_own_direction(project):
    made = without_benchmark(project)
    ended = made.run("--bench", 'echo "mean latency: $(sh bench | tail -n 1) us"; echo bye')
    start = api.read(made.folder / ".bisectperf").start
    assert ended.status == 0, ended.err
    assert (start.metric, start.unit, start.better, start.assumed) == ("mean_latency", "s", "lower", False)
    assert made("resume").status == 0 and api.read(made.folder / ".bisectperf").start == start


def test_a_line_that_was_timed_before_its_tool_was_known_stays_timed(project, monkeypatch):
    made = without_benchmark(project)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(recognise, "tool_of", lambda call: None)
        earlier_release.setattr(printed_results, "read", lambda *_: printed_results.Printed())
        line = "sh -c 'sysbench cpu --events=20 run'"
        config, state = made.folder / "bisectperf.yaml", made.folder / ".bisectperf"
        api.compare(["c0"], config=config, state=state, bench=line, settings={"compare.runs": 1})
    assert made("resume", "--set", "compare.runs=2").status == 0
    trail = api.read(made.folder / ".bisectperf")
    assert (trail.start.metric, trail.start.better) == ("time.elapsed", "lower")
    assert [sample.value for sample in trail.samples] == [
        one.metrics["time.elapsed"] for one in trail.samples
    ]
    assert "events" in trail.samples[1].metrics


def test_a_missing_program_is_named_before_any_build(project):
    made = without_benchmark(project)
    for command in (["run", *made.ends], ["doctor"]):
        ended = made(*command, "--bench", "taskset 1 no-such-benchmark -t 5")
        said = " ".join((ended.err + ended.out).split())
        assert ended.status and "bin/no-such-benchmark" in said and "install no-such-benchmark" not in said
    assert not made.counted("builds")


def test_init_and_the_api_take_a_line(project):
    made = without_benchmark(project)
    assert made("init", "--bench", "$ sleep '0.01' # x", "-o", "new.yaml").status == 0
    assert "sleep '0.01'" in made("doctor", "-c", "new.yaml", "--set", "guest.kind=local").out
    config, state = made.folder / "bisectperf.yaml", made.folder / "state"
    trail = api.compare(["c0"], config=config, state=state, bench="echo 5", settings={"compare.runs": 1})
    assert trail.samples[0].value == 5
