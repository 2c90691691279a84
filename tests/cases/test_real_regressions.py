"""Regressions that really happened, put back into Debian's Linux 6.1 amid made-up commits."""

from pathlib import Path

import pytest

from tests.support.kernels import marker, plant

pytestmark = pytest.mark.cases

HERE = Path(__file__).parent
COMMITS = 120
SWAP_WAITS_FOR_RCU = (
    "net/netfilter/ipset/ip_set_core.c",
    "\tip_set(inst, to_id) = from;\n\twrite_unlock_bh(&ip_set_ref_lock);\n",
    "\tsynchronize_rcu();\n",
)
ANONYMOUS_MAPPINGS_ARE_ALIGNED = (
    "mm/mmap.c",
    "\t\tget_area = shmem_get_unmapped_area;\n",
    "\t} else {\n\t\tget_area = thp_get_unmapped_area;\n",
)


def history(linux, name, change, place, count=COMMITS):
    """Every commit changes the kernel, so none can be passed over. The ids begin with the source's."""
    commits = [
        (name if number == place else f"lib: marker {number}", [marker(number - (number == place))])
        for number in range(1, count + 1)
    ]
    for _, edits in commits[place - 1 :]:
        edits.append(change)
    return plant(linux, name, commits)


@pytest.mark.parametrize(
    ("name", "change", "place", "line"),
    [
        pytest.param(
            "ipset-swap", SWAP_WAITS_FOR_RCU, 47, f"{HERE}/ipset-swap.sh 500", marks=pytest.mark.kernel
        ),
        ("thp-alignment", ANONYMOUS_MAPPINGS_ARE_ALIGNED, 83, f"{HERE}/malloc-loop.c 3000"),
    ],
    ids=["ipset-swap", "thp-alignment"],
)
def test_one_command_finds_it(with_line, linux, name, change, place, line):
    commits = history(linux, name, change, place)
    report = with_line("run", "--good", commits[0], "--bad", commits[-1], line=line, cpus=2)
    assert [culprit["commit"] for culprit in report["culprits"]] == [commits[place]]
    assert report["metric"]["name"] == "time.elapsed" and report["culprits"][0]["change"] > 0
