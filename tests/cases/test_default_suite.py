"""The default suite with no other settings, on real regressions that are put back into Debian's Linux 6.1."""

import json

import pytest

from tests.cases.test_real_regressions import ANONYMOUS_MAPPINGS_ARE_ALIGNED
from tests.support.kernels import marker, plant
from tests.support.program import bisectperf

pytestmark = pytest.mark.cases

STACKS_GET_NO_HUGE_PAGES = (
    "mm/mmap.c",
    "\t\t\tmm->def_flags | VM_MAYREAD | VM_MAYWRITE | VM_MAYEXEC;\n",
    "\tif (flags & MAP_STACK)\n\t\tvm_flags |= VM_NOHUGEPAGE;\n",
)
COMMITS, ALIGNMENT, STACKS = 40, 11, 29


def history(linux):
    """Each commit changes the kernel. One aligns large mappings, and a later one gives stacks huge pages."""
    subjects = {ALIGNMENT: "mm: align large anonymous mappings", STACKS: "mm: allow huge pages in stacks"}
    commits = []
    for number in range(1, COMMITS + 1):
        edits = [marker(number - (number in subjects))]
        edits += [ANONYMOUS_MAPPINGS_ARE_ALIGNED] * (number >= ALIGNMENT)
        edits += [STACKS_GET_NO_HUGE_PAGES] * (number < STACKS)
        commits.append((subjects.get(number, f"lib: marker {number}"), edits))
    return plant(linux, "two-regressions", commits)


def with_default_suite(linux, folder, *args):
    ended = bisectperf(*args, "--tree", linux, "--suite", "default", cwd=folder, timeout_s=6 * 3600)
    print(ended.err, ended.out)
    assert ended.status == 0
    return json.loads(bisectperf("report", "--format", "json", cwd=folder).out)


def test_it_finds_two_regressions_in_one_range(linux, tmp_path):
    commits = history(linux)
    report = with_default_suite(linux, tmp_path, "run", "--good", commits[1], "--bad", commits[-1])
    assert {culprit["commit"] for culprit in report["culprits"]} == {commits[ALIGNMENT], commits[STACKS]}
    benchmarks = {one["name"]: one for one in report["benchmarks"]}
    for name, place in (("malloc-large", ALIGNMENT), ("threads", STACKS)):
        assert commits[place] in benchmarks[name]["culprits"] and benchmarks[name]["change"] < 0


def test_the_gate_passes_a_harmless_commit(linux, tmp_path):
    commits = history(linux)
    with_default_suite(linux, tmp_path, "compare", commits[1], commits[2], "--fail-if-worse")
