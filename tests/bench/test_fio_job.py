"""What is read from a fio job before anything runs."""

import pytest

from bisectperf.bench.fio_job import read_job


@pytest.mark.parametrize(
    ("job", "expected_s"),
    [
        ("runtime=30\ntime_based", 30),
        ("runtime=2m\nramp_time=10\nstartdelay=1-5\nloops=7\nnumjobs=4", 135),
        ("[global]\nruntime=10\n[a]\n[b]\nruntime=20\n[c]\nstonewall", 30),
        ("[a]\nruntime=10\n[b]\nwait_for=a\nruntime=500ms", 10.5),
        ("[load]\nruntime=1d\n[a]\nruntime=10\nexitall", 10),
        ("size=1g\nloops=3", None),
        ("[fill]\nsize=1g\n[a]\nstonewall\nruntime=10", None),
        ("runtime=10\nramp_time=(2*5)", None),
    ],
)
def test_how_long_a_run_takes(bench, job, expected_s):
    assert read_job(bench.write("job", job)).expected_s() == expected_s
