"""When the counts of slow boots are enough to confirm a commit."""

import pytest
from scipy.stats import fisher_exact

from bisectperf.model import SlowBoots
from bisectperf.search.decisions.checks import could_be_chance


@pytest.mark.parametrize(
    "counts", [(6, 6, 1, 4), (9, 13, 0, 11), (0, 11, 9, 13), (12, 20, 2, 20), (5, 9, 5, 9)]
)
def test_it_is_fishers_exact_test(counts):
    slow, boots, slow_before, boots_before = counts
    table = [[slow, boots - slow], [slow_before, boots_before - slow_before]]
    chance = min(fisher_exact(table, alternative=side).pvalue for side in ("less", "greater"))
    assert could_be_chance(SlowBoots(*counts, -0.2)) == (chance > 0.002)


def test_six_slow_boots_of_six_against_one_of_four_prove_nothing():
    assert could_be_chance(SlowBoots(6, 6, 1, 4, -0.2))
