"""fs_mark's lines and outputs."""

import pytest

from bisectperf.bench.base import BadOutput
from bisectperf.bench.tools.fs_mark import FsMark
from bisectperf.errors import UsageError
from tests.bench.tools.output_checks import check_cuts, check_figures, check_two_runs, plan, sample
from tests.bench.tools.real_run import run

EXPECTED = {
    "fs_mark.txt": (199.3 + 227.6 + 266.0) / 3,
    "fs_mark-verbose.txt": (31872.7 + 28068.6) / 2,
    "written-fs_mark-mean.txt": 2000.5,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_outputs(name):
    check_figures(FsMark, name, {"files": EXPECTED[name]})
    check_two_runs(FsMark, name)


@pytest.mark.parametrize("name", ["fs_mark.txt", "fs_mark-verbose.txt"])
def test_cuts(name):
    check_cuts(FsMark, name)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("100000", "150000", "rows .* are missing"),
        ("3000.5", "300.5", "garbled"),
        ("3000.5", "30x0.5", "garbled"),
        ("Average", "Insufficient free space in d to create 9 new files, exiting\n", "Insufficient"),
    ],
)
def test_bad_runs(old, new, cause):
    with pytest.raises(BadOutput, match=cause):
        FsMark.parse(sample("written-fs_mark-mean.txt").replace(old, new))


def test_lines():
    planned = plan(FsMark, "-d /mnt/0 -d/mnt/1 -d here -l /var/log/x -S0 -L 5")
    assert " ".join(planned.arguments) == "-d /mnt/0 -d/mnt/1 -d here -S0 -L 5"
    assert (planned.directories, planned.leaves_files) == (("/mnt/0", "/mnt/1"), True)
    assert not plan(FsMark, "-n 5").leaves_files
    with pytest.raises(UsageError, match="until the disk is full"):
        plan(FsMark, "-d x -kF")


def test_the_real_program(tmp_path):
    text = run(FsMark, "-n 10 -s 100 -S0 -L 2", tmp_path)
    rates = [float(line.split()[3]) for line in text.splitlines() if line.startswith("   ")]
    assert FsMark.parse(text) == {"files": pytest.approx(sum(rates) / 2)}
