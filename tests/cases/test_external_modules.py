"""A module from outside the tree, built against Debian's Linux and loaded in real guests."""

from pathlib import Path

import pytest

from bisectperf import api
from tests.support.kernels import marker, plant

pytestmark = pytest.mark.cases

HEADER = "include/linux/fixp-arith.h"
SLOW = (HEADER, "int x1, int y1, int x)\n{\n", "\tudelay(10);\n")
ANOTHER_ARGUMENT = (HEADER, "static inline int fixp_linear_interpolate(")


@pytest.fixture
def keys(linux, tmp_path):
    def with_benchmark(**benchmark):
        build = {
            "fragments": ["tiny", "cases"],
            "external_modules": [str(Path(__file__).parent / "external")],
        }
        benchmark = {
            "command": "cat /proc/wave-table",
            "pattern": r"took (\d+)",
            "better": "lower",
            **benchmark,
        }
        settings = {"tree": str(linux), "build": build, "benchmark": benchmark}
        settings |= {"explain.after_run": "never", "compare.runs": 1}
        return {"settings": settings, "state": tmp_path / "state"}

    return with_benchmark


def test_a_change_that_shows_only_through_the_module_is_found(linux, keys):
    broken = [(f"fixp: take flags, part {n}", [(*ANOTHER_ARGUMENT, f"int flags{n}, ")]) for n in range(7)]
    commits = [
        *broken,
        ("fixp: take no flags", []),
        ("fixp: wait", [SLOW]),
        ("lib: marker", [SLOW, marker(1)]),
    ]
    ids = plant(linux, "external", commits)
    trail = api.bisect(ids[0], ids[-1], **keys())
    assert [culprit.commit for culprit in trail.summary.culprits] == [ids[-2]]
    failures = [failure for failure in trail.failures if failure.subject.plain]
    assert failures and not trail.module_requests
    for failure in failures:
        assert (failure.stage, failure.action) == ("build", "skip") and failure.subject.commit in ids[1:8]
        assert "the external module external does not build" in failure.cause


def test_a_setup_that_loads_it_gives_its_parameters(keys):
    trail = api.compare(["source"], **keys(setup=["modprobe wave-table points=7"], pattern=r"(\d+) points"))
    assert trail.samples[0].value == 7


def test_no_run_counts_without_it(keys):
    trail = api.compare(
        ["source"], **keys(setup=["modprobe wave-table points=x || :"], command="echo took 1")
    )
    assert not trail.samples
    assert trail.failures[-1].cause == "the external module wave-table is not loaded at the end of the run"
