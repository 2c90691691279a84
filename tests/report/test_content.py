"""What the reports say."""

import csv
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from bisectperf import model, report
from bisectperf.journal import Trail
from bisectperf.model import Subject
from bisectperf.report.formats import csv as csv_format
from tests.support.journals import Story, around

QUICK = ("text", "markdown", "email", "json", "csv")
PROSE = ("text", "markdown", "email")
MANUAL = Path(__file__).parents[2] / "docs/reports.md"


def test_the_answer_comes_first_and_its_evidence_after(tmp_path):
    story = Story(tmp_path)
    story.skip(2, "dm.c:7:1: error: it does not compile")
    text = story.bisect().flowing()
    assert text.startswith(
        f"The first bad commit is {story.ids[4]} dm: change 4 read.iops -25.0% (95% interval"
    )
    for fact in (
        "probability 99.5%",
        "first release v4.12-rc2",
        "Caveat: The guest is emulated.",
        "parent (n=3) spread culprit (n=3) spread change",
        "Config options only with culprit: CONFIG_SLOW=y",
        "Kernel messages only with culprit: XFS: nobarrier is ignored Mount",
        "Mount options only with parent: /scratch: nobarrier",
        f"With {story.ids[4][:12]} reverted, v4.13-rc1 gives",
        "dm.c:7:1: error: it does not compile",
        "compiler gcc 12.2.0",
        "fio 3.33",
        "taint not tainted",
        f'bisectperf compare --tree "$TREE" {story.ids[3][:12]} {story.ids[4][:12]}',
        "--good v4.11 --bad v4.13-rc1",
        "job.fio: [job] rw=randread",
    ):
        assert fact in text


def test_only_what_moved_is_listed(tmp_path):
    moved = json.loads(Story(tmp_path).bisect()("json"))["culprits"][0]["moved"]
    percentiles = [f"read.clat.p{at}" for at in (1, 50, 90, 99, 99.9)]
    assert [one["name"] for one in moved] == ["read.iops", *percentiles, "vmstat.pswpout"]
    assert moved[0]["change"] == pytest.approx(-0.25, abs=0.02)


def test_units_are_those_that_the_benchmark_declared(tmp_path):
    story = Story(tmp_path).bisect()
    story.set_metrics(lambda sample: {"wait": 1e10 / sample.value, "disk.lat": 1e6 / sample.value})
    assert re.search(r"wait [\d,]+ [\d.]+% .* disk.lat [\d.]+ [\d.]+% ", story.flowing())
    story.trail.starts[-1] = replace(story.trail.start, units={"wait": "ns", "disk.lat": "ticks"})
    assert re.search(r"wait [\d.]+ [mu]s .* disk.lat [\d.]+ ticks ", story.flowing())


@pytest.mark.parametrize(
    ("metric", "unit", "name"),
    [("ops", "ops/s", "newtool ops"), ("elapsed", "", "elapsed"), ("value", "", "the benchmark's result")],
)
def test_only_a_metric_of_the_tool_is_named_after_the_tool(tmp_path, metric, unit, name):
    story = Story(tmp_path)
    story.add(replace(story.trail.start, metric=metric, unit=unit))
    story.add(replace(story.trail.invocations[-1], settings={"benchmark": {"kind": "newtool"}}))
    assert json.loads(story.bisect()("json"))["headline"].startswith(f"{name} falls by")


def test_parent_and_culprit_are_compared_on_one_machine(tmp_path):
    story = Story(tmp_path)
    story.measure(3, runs=9, machine="fast", speed=10)
    story.measure(4, runs=1, machine="fast", speed=10)
    story.bisect()
    assert json.loads(story("json"))["culprits"][0]["moved"][0]["before"] == pytest.approx(10_000, rel=0.03)
    assert "all from one machine, one." in story.flowing()


def test_a_parent_with_a_measured_binary_borrows_its_runs(tmp_path):
    story = Story(tmp_path)
    story.measure(2)
    story.add(replace(story.trail.builds[0], subject=Subject(story.ids[3])))
    story.measure(4)
    story.conclude()
    text = story.flowing("html")
    assert "parent (n=3)" in text and f"runs of parent are those of {story.ids[2][:12]}" in text


def test_sides_without_a_common_machine_get_a_caveat(tmp_path):
    story = Story(tmp_path)
    story.measure(3, machine="one")
    story.measure(4, machine="two")
    story.conclude()
    assert "parent and culprit come from several machines" in story.flowing()


@pytest.mark.parametrize("name", [*PROSE, "json"])
def test_every_repair_and_a_taint_are_caveats(tmp_path, name):
    story = Story(tmp_path)
    story.measure(0, repairs=("PIE was turned off.", "The linker got a flag."))
    story.measure(3, repairs=("PIE was turned off.",))
    story.measure(4, taint=512)
    story.conclude()
    text = story.flowing(name)
    assert "2 of 3 kernels: PIE was turned off. It is in parent and not in culprit." in text
    assert "1 of 3 kernels: The linker got a flag." in text
    assert "Runs of culprit had a tainted kernel." in text and "tainted: W" in text


def test_every_moment_of_a_run_has_every_report(tmp_path):
    story, trail = Story(tmp_path, last=4, culprit=2).bisect(runs=2), Trail(folder=tmp_path)
    for record in story.records:
        trail.add(record)
        if len(trail.commits) == len(story.ids):
            documents = {name: report.render(name, trail).decode() for name in QUICK}
            assert json.loads(documents["json"])["outcome"] == trail.summary.outcome
            assert documents["csv"].count("\n") == 1 + len(trail.samples)
            for name in PROSE:
                assert ("unfinished" in documents[name].lower()) == (trail.summary.outcome != "found")


def test_missing_files_cost_only_their_part(tmp_path):
    story = Story(tmp_path / "state").bisect()
    shutil.rmtree(tmp_path / "state")
    for name in PROSE:
        text = story.flowing(name)
        assert story.ids[4][:12] in text and "bisectperf run" in text and "do not differ" not in text


def test_a_culprit_that_rests_on_marks_claims_no_measurement(tmp_path):
    story = Story(tmp_path)
    story.summarise("found", culprits=(model.Culprit(story.ids[4], 1.0, around(-0.25)),))
    text = story.flowing("email")
    assert "-24.0%), between good and bad" in text and "marks alone" in text and "99.9%" not in text


def test_several_culprits_have_their_shares(tmp_path):
    story = Story(tmp_path).bisect(between=[5, 6])
    second = model.Culprit(story.ids[6], 0.99, around(-0.1), share=0.3)
    story.summarise("found", culprits=(replace(story.trail.summary.culprits[0], share=0.7), second))
    text = story.flowing()
    assert "share 70%" in text and "share 30%" in text and f"Before and after {story.ids[6][:12]}" in text
    assert story("email").count("\nFixes: ") == 2 and story("email").count("#regzbot") == 1


@pytest.mark.parametrize("name", PROSE)
def test_a_comparison(tmp_path, name):
    story = Story(tmp_path)
    subjects = tuple(Subject(story.ids[at], variant=variant) for at in (0, 7) for variant in ("on", "off"))
    names = {story.ids[0]: "v4.8", story.ids[7]: "main"}
    story.add(replace(story.trail.start, subjects=subjects, names=names))
    for subject in subjects:
        story.measure(story.ids.index(subject.commit), variant=subject.variant)
    found = tuple(model.Comparison(one, subjects[0], around(-0.25), True) for one in subjects[2:])
    story.add(model.Summary("compared", comparisons=found))
    text = story.flowing(name)
    assert "yes, worse" in text and "Kernel messages only with main on and main off" in text
    assert f'bisectperf compare --tree "$TREE" v4.8 {story.ids[7][:12]}' in text
    assert "regzbot" not in text and "git bisect" not in text


def test_csv_has_a_row_for_each_sample(tmp_path):
    story = Story(tmp_path).bisect()
    story.add(model.Mark((story.ids[3],), "unknown"))
    rows = list(csv.DictReader(io.StringIO(story("csv"))))
    assert [float(row["metrics.read.iops"]) for row in rows] == [one.value for one in story.trail.samples]
    assert {row["commit"] for row in rows if row["withdrawn"] == "1"} == {story.ids[3]}
    assert rows[-1]["reverts"] == story.ids[4]


def test_json_has_no_infinity(tmp_path):
    story = Story(tmp_path)
    story.summarise(change=model.Estimate(0.1, -1, float("inf")))
    assert json.loads(story("json"))["change_interval"] == [-1, None]


def test_the_manual_has_every_key_column_and_format(tmp_path):
    document = json.loads(Story(tmp_path).bisect()("json"))
    lists = [value for value in document.values() if isinstance(value, list)]
    keys = {*document, *(key for own in lists for one in own if isinstance(one, dict) for key in one)}
    documented = set(re.findall(r"`(\w+)`", MANUAL.read_text()))
    assert {*keys, *csv_format.COLUMNS, *report.ALL_FORMATS} - documented == set()
