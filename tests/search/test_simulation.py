"""A quick part of the simulation benchmark."""

from __future__ import annotations

import re
from pathlib import Path
from statistics import mean

import pytest

from benchmarks.simulation.__main__ import main
from benchmarks.simulation.graphs import kernel_like
from benchmarks.simulation.scenarios import SCENARIOS
from benchmarks.simulation.trials import try_git, try_search
from benchmarks.simulation.worlds import draw_world

DAG = kernel_like(120, seed=0)
MANUAL = Path(__file__).parents[2] / "docs/search.md"
ROWS = re.findall(
    r"^\| (\S+) \|[^|]+\| ([\d.]+) \|[^|]+\| (\d+) \| (\d+) \|", MANUAL.read_text(), re.MULTILINE
)
# The builds and the runs of the scenarios that the manual's table has nearly always right.
TABLE = {name: (int(builds), int(runs)) for name, right, builds, runs in ROWS if float(right) >= 97}


def test_the_first_trials_of_the_manuals_table_bear_it_out() -> None:
    """The table has about 99.5% right, so one miss in these trials may be chance, and three hardly are."""
    assert len(TABLE) >= 20
    dags = [kernel_like(1000, seed) for seed in range(3)]
    trials = {(name, seed): try_search(name, dag, seed) for name in TABLE for seed, dag in enumerate(dags)}
    misses = {case: trial.verdict for case, trial in trials.items() if trial.verdict != "right"}
    assert len(misses) <= 2 and [*misses.values()].count("wrong") <= 1, misses
    builds, runs = map(mean, zip(*TABLE.values(), strict=True))
    assert mean(trial.builds for trial in trials.values()) == pytest.approx(builds, rel=0.15)
    assert mean(trial.runs for trial in trials.values()) == pytest.approx(runs, rel=0.25)


@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name not in TABLE])
def test_scenario_is_solved(scenario: str) -> None:
    assert try_search(scenario, DAG, seed=0).verdict == "right"


def test_three_slow_boots_of_one_build_do_not_pass_for_its_layout() -> None:
    """In this trial they had ended the search with "no difference"."""
    assert try_search("slow-boots", kernel_like(1000, seed=1), seed=70091).verdict == "right"


def test_long_runs_are_about_as_few_as_by_hand() -> None:
    dag = kernel_like(1000, seed=0)
    ours = mean(try_search("long", dag, seed).runs for seed in range(3))
    by_hand = mean(try_git("long", dag, seed, runs=1).runs for seed in range(3))
    assert ours <= 1.6 * by_hand


@pytest.mark.parametrize(
    ("scenario", "verdict"), [("quarter", "right"), ("broken", "right"), ("none", "wrong")]
)
def test_git_rule(scenario: str, verdict: str) -> None:
    assert {try_git(scenario, DAG, seed, runs=5).verdict for seed in range(5)} == {verdict}


def test_a_third_does_not_build_but_the_culprit_does() -> None:
    world = draw_world("broken", DAG, seed=3)
    assert len(world.unbuildable) >= DAG.size / 3
    assert world.unbuildable.isdisjoint(world.effects)


@pytest.mark.parametrize(
    ("flags", "row"),
    [([], "| fix | 100.0 | 0.0 |"), (["--workers", "2", "--unequal", "2"], "| fix | 2 | 100.0 | 0.0 |")],
)
def test_command_prints_the_table(flags: list[str], row: str, capsys: pytest.CaptureFixture[str]) -> None:
    main(["--commits", "60", "--trials", "2", *flags, "fix"])
    assert row in capsys.readouterr().out
