"""A pattern that leaves the unit open gives values in the unit of the first sample."""

from dataclasses import replace

import pytest

from bisectperf.journal import Trail
from bisectperf.model import Start
from bisectperf.session.samples import next_sample
from tests.support.bench import Bench


@pytest.mark.parametrize(
    ("outputs", "values"),
    [
        (["800 MB/s", "1.1 GB/s"], [800, 1100]),
        (["12 ms", "1.2 s"], [12, 1200]),
        (["950", "64.4k"], [950, 64400]),
        (["64.4k", "950"], [64.4, 0.95]),
    ],
)
@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_one_unit_for_a_journal(tmp_path, outputs, values, from_an_earlier_release):
    bench, trail = Bench(tmp_path / "bench"), Trail()
    trail.add(Start("id", "tree", "a", "b", "old", "new", 9, "value", "higher", "", False, ()))
    for text in outputs:
        bench.measure(command=f"echo got {text}", pattern="got ([0-9.]+)")
    if from_an_earlier_release:
        trail.add(replace(bench.samples[0], unit=0.0, value=values[0], metrics={"value": values[0]}))
    for result in bench.results:
        trail.add(next_sample(result, trail, trail.samples, len(trail.samples)))
    assert [(one.value, one.metrics) for one in trail.samples[-2:]] == [
        (one, {"value": one}) for one in values
    ]
    assert [one.order for one in trail.samples] == list(range(len(trail.samples)))
