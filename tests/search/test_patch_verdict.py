"""The verdict on a patch, in simulation and at its edges."""

import math
from collections import Counter

import pytest

from benchmarks.simulation.graphs import line
from benchmarks.simulation.patches import trial
from bisectperf.search.planners.patch_verdict import PatchJudge, Round

DAG = line(60)


@pytest.mark.parametrize("kind", ["quarter", "on-off", "slow-chance", "aligned", "flips", "rare-count"])
def test_a_useless_patch_is_not_called_a_fix(kind):
    assert "fixed" not in {trial(kind, DAG, seed, fixes=False)[0] for seed in range(5000, 5030)}


@pytest.mark.parametrize("kind", ["fix", "quarter", "spikes", "latency", "zero"])
def test_a_fix_is_recognised(kind):
    assert Counter(trial(kind, DAG, seed, fixes=True)[0] for seed in range(5000, 5020))["fixed"] >= 17


def test_boots_that_were_never_seen_to_be_steady_need_five_rounds():
    rounds = [Round(100, 50, 100)] * 5
    steady, mixed = (
        PatchJudge(True, 0.01, [100] * 6, [50] * 6),
        PatchJudge(True, 0.01, [100] * 6, [50] * 5 + [100]),
    )
    assert (steady.judge(rounds[:2]).verdict, steady.judge(rounds[:3]).verdict) == (None, "fixed")
    assert mixed.judge(rounds[:4]).verdict is None
    assert PatchJudge(True, 0.01, check_layout=False).judge(rounds).verdict == "fixed"


def test_rounds_without_the_regression_do_not_speak_for_the_patch():
    judge, rounds = PatchJudge(False, 0.01), [Round(0, 1, 0), Round(0, 1, 0), Round(0, 0, 0)]
    assert (judge.judge(rounds * 4).verdict, judge.judge(rounds * 5).verdict) == (None, "fixed")


def test_twice_as_slow_as_good_is_no_fix_however_large_the_regression():
    assert PatchJudge(False, 0.01).judge([Round(3, 30_000, 6)] * 6).verdict == "partly"


@pytest.mark.parametrize(
    "values", [(0, 0, 0), (1e308, 1e-308, 5), (-4, -9, -4), (math.inf, -math.inf, math.inf)]
)
def test_any_values_give_a_judgement(values):
    assert PatchJudge(True, 0.01, [values[0]] * 6, [values[1]] * 6).judge([Round(*values)] * 13).verdict
