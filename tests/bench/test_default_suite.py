"""The default suite's lines, on this host. tests/cases has them in a guest."""

import pytest
import yaml

from bisectperf.system.known_folders import shipped

SUITE = yaml.safe_load((shipped("suites") / "default.yaml").read_text())["benchmarks"]


@pytest.mark.parametrize("name", [name for name, keys in SUITE.items() if "/dev/" not in keys["line"]])
def test_a_line_gives_a_number_with_a_unit_and_leaves_no_file(bench, name):
    line = SUITE[name]["line"].replace("micro.c", str(shipped("suites") / "micro.c"))
    sample = bench.measure(**{**SUITE[name], "line": line})
    metric = (*bench.results[-1].results, bench.benchmark.metric)[0]
    assert sample.value > 0 and metric.unit in ("ops/s", "B/s", "IOPS", "s")
    assert metric.better == ("lower" if metric.unit == "s" else "higher")
    assert [path.name for path in bench.folder.iterdir()] == ["state"]
