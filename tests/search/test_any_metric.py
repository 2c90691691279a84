"""The quick look at all metrics of two ends."""

import random
from statistics import mean

import pytest

from benchmarks.simulation import other_guests
from bisectperf.model import TRY, Sample, Subject
from bisectperf.search.planners.any_metric import AnyMetric

ENDS = (Subject("old"), Subject("new"))


def judged(old, new):
    """Each gives a run's metrics, which then wobble a little. Returns the finding and its rounds."""
    look, samples = AnyMetric(ENDS, {name: "higher" if name == "ops" else "lower" for name in old}), []
    while not (tried := look.judge(samples, {"ops": 0.25}, look.metrics)):
        for end, values in zip(ENDS, (old, new), strict=True):
            wobble = 1 + 0.001 * (len(samples) ** 2 % 7) + 1e-6 * len(samples)
            metrics = {name: value * wobble for name, value in values.items()}
            samples.append(Sample(end, end.commit, "", "", 0, TRY, metrics["ops"], metrics=metrics))
    return tried, len(samples) // 2


@pytest.mark.parametrize(
    ("changed", "shows"),
    [
        ({}, ""),
        ({"ops": 98, "p50": 10.3}, ""),
        ({"ops": 50, "p99": 900}, "ops"),
        ({"p50": 5, "p99": 90}, "p99"),
        ({"retries": 40}, "retries"),
        ({"time.sys": 0.3}, ""),
        ({"time.sys": 3}, "time.sys"),
    ],
)
def test_what_decides(changed, shows):
    old = {"ops": 100, "p50": 10, "p99": 30, "retries": 0, "time.elapsed": 10, "time.sys": 0.1}
    tried, rounds = judged(old, old | changed)
    assert tried.shows == shows and rounds <= 5


def test_noise_in_one_of_many_metrics_does_not_ride_along_with_a_real_change():
    for seed in range(25):
        rng, moved = random.Random(seed), other_guests.METRICS[5]
        guest = other_guests.Guest(other_guests.HOSTS["quiet"](rng), rng, {moved: 4.0})
        assert [*guest.judge(other_guests.LOOK, {other_guests.METRICS[0]: 0.25}, []).moved] == [moved]


def test_thirty_metrics_in_all_guests_raise_nothing_and_miss_no_large_change():
    equal = [other_guests.trial("spikes", "none", seed) for seed in range(12)]
    assert {outcome for outcome, _, _ in equal} == {"no-difference"} and mean(one[1] for one in equal) < 130
    for change in ("another metric doubles", "-50% in one guest"):
        assert {other_guests.trial("noisy", change, seed)[0] for seed in range(5)} == {"found"}
