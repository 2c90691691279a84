"""A report survives whatever number a benchmark has printed, and whatever the search made of it."""

import json
import math
import random
import re
import sys
from dataclasses import replace

import pytest

from bisectperf import model, report
from bisectperf.journal import Trail
from bisectperf.planning import Evidence
from bisectperf.report import number_format
from bisectperf.report.formats import text
from bisectperf.search.planners.compare import ComparePlanner
from tests.support.journals import Story
from tests.support.repos import line

LARGEST = sys.float_info.max
EXTREMES = [LARGEST, -LARGEST, 1.79769e308, 1e200, 2.0**64, 5e-324, -5e-324, 1e-310, 1e-200, 0.0, -0.0, -1.0]


def spoilt(folder, seed):
    """A bisection, or for odd seeds a comparison, with extremes in the place of some or all of its values."""
    rng = random.Random(seed)
    story = Story(folder).bisect(runs=rng.choice([1, 2, 4]))
    for machine in ["two"] * rng.randrange(2):
        story.measure(0, machine=machine)
        story.measure(7, machine=machine)
    pool, share = rng.sample(EXTREMES, rng.choice([1, 2, 12])), rng.choice([0.1, 0.5, 1])

    def spoil(value, more=()):
        return rng.choice([*pool, *more]) if rng.random() < share else value

    def estimate(one):
        return model.Estimate(*(spoil(bound, (math.inf, math.nan)) for bound in vars(one).values()))

    trail, subjects = Trail(folder=folder), tuple(model.Subject(story.ids[n]) for n in (0, 3, 7))
    for record in story.records:
        if isinstance(record, model.Sample):
            story.write(record.series["iops"], "".join(f"{at},{spoil(1.0)}\n" for at in range(500)))
            tables = {
                field: {name: spoil(value) for name, value in getattr(record, field).items()}
                for field in ("metrics", "counters")
            }
            record = replace(record, value=spoil(record.value), **tables)
        elif isinstance(record, model.Summary):
            culprits = tuple(
                replace(one, change=estimate(one.change), revert=estimate(one.revert), share=spoil(1.0))
                for one in record.culprits
            )
            record = replace(record, change=estimate(record.change), noise=spoil(0.01), culprits=culprits)
        elif isinstance(record, model.Start) and seed % 2:
            record = replace(record, subjects=subjects)
        trail.add(record)
    if seed % 2:
        trail.add(ComparePlanner(subjects, 1, 0.01).plan(Evidence(trail.samples)).summary)
    return trail


@pytest.mark.parametrize("seed", range(60))
def test_every_format_takes_any_value(tmp_path, seed):
    trail = spoilt(tmp_path, seed)
    shown = [text.answer(trail), text.table(trail)]
    shown += [report.render(name, trail).decode() for name in ("text", "markdown", "email")]
    assert not any(re.search(r"(?<![\da-f])[\d,]{45}", document) for document in shown)
    found = json.loads(report.render("json", trail), parse_constant=pytest.fail)
    assert [one["value"] for one in found["samples"]] == [one.value for one in trail.samples]
    assert report.render("csv", trail).count(b"\n") == len(trail.samples) + 1
    if seed < 8:  # plots take a second
        assert report.render("bundle" if seed == 0 else "html", trail)


def test_averages_of_the_largest_and_smallest_values_are_right():
    assert (
        number_format.median([LARGEST, LARGEST]) == LARGEST and number_format.median([5e-324] * 2) == 5e-324
    )
    for unit in (1, LARGEST / 4, 5e-324):
        assert number_format.spread([unit, 2 * unit, 3 * unit]) == pytest.approx(0.5)


def test_a_run_with_a_huge_value_can_be_reported(project):
    planted = project(parents=line(4), culprit=3)
    planted.write("before-run", '[ "$(wc -l < runs)" != 9 ] || { echo 8e+18; exit; }')
    planted.assert_found(planted.run())
    assert planted("status").status == 0
    assert 8e18 in [sample["value"] for sample in planted.report()["samples"]]
    assert "logarithmic" in planted("report", "--format", "html").out


def test_a_plot_says_that_it_cuts_off_a_huge_value_of_an_older_journal(tmp_path):
    story = Story(tmp_path).bisect(runs=1)
    story.add(replace(story.trail.samples[0], value=LARGEST))
    assert "cut off at" in story("html")
