"""A branch of Debian's Linux 6.1 gains harmless commits, a regression that really happened, and its fix."""

import json

import pytest
import yaml

from tests.cases.test_real_regressions import ANONYMOUS_MAPPINGS_ARE_ALIGNED as ALIGNED
from tests.cases.test_real_regressions import HERE
from tests.support.kernels import marker, plant
from tests.support.program import bisectperf
from tests.support.repos import git

pytestmark = pytest.mark.cases

SLOW = "mm: align anonymous mappings for huge pages"
TEXT = ("README", "Linux kernel\n", "\n")
COMMITS = [
    ("lib: marker 1", [marker(1)]),
    ("lib: marker 2", [marker(2)]),
    (SLOW, [marker(2), ALIGNED]),
    ("lib: marker 3", [marker(3), ALIGNED]),
    ("README: add an empty line", [marker(3), ALIGNED, TEXT]),
    ("mm: leave anonymous mappings where they fit", [marker(3), TEXT]),
    ("lib: marker 4", [marker(4), TEXT]),
]


def test_one_alert_ends_as_fixed(linux, tmp_path):
    ids = plant(linux, "watched", COMMITS)
    settings = {
        "tree": str(linux),
        "build": {"fragments": ["tiny", str(HERE / "lines.config")]},
        "guest": {"cpus": 1, "clock": "instructions"},
        "benchmark": {"better": "lower"},
        "benchmarks": {"malloc": f"{HERE}/malloc-loop.c 200", "pipe": f"{HERE}/pipe-loop.c"},
        "notify": "cat >> told",
    }
    (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(settings))

    def output(*args, status=0):
        ended = bisectperf(*args, cwd=tmp_path, timeout_s=7200)
        print(ended.err, ended.out)
        assert ended.status == status
        return ended.out

    def alerts_at(tip, status=0):
        git(linux, "update-ref", "refs/heads/nightly", ids[tip])
        output("watch", "nightly", status=status)
        alerts = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)["alerts"]
        return [
            (one["commit"], one["state"], one["fixed_by"], *(own["name"] for own in one["benchmarks"]))
            for one in alerts
        ]

    assert alerts_at(0) == alerts_at(1) == []
    assert alerts_at(4, status=5) == alerts_at(5) == [(ids[3], "open", None, "malloc")]
    mail = output("report", "--format", "email")
    assert f"#regzbot introduced: {ids[3]}" in mail and "clear_page" in mail
    assert alerts_at(7) == [(ids[3], "fixed", ids[6], "malloc")]
    assert (tmp_path / "told").read_text().count(SLOW) == 1
