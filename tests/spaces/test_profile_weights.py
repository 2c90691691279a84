"""From two profiles and a history to the weights of its commits."""

import pytest

from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.profiles.folded import Stacks
from bisectperf.profiles.hot_functions import EndStacks, grown
from bisectperf.spaces.profile_weights import ProfiledCode
from bisectperf.system.git.repository import Repository
from tests.support.repos import line, make_repository


def function(name, *statements):
    return (
        f"static int {name}(int a,\n\tint b)\n{{\nout:\n"
        + "".join(f"\t{one};\n" for one in (*statements, "a++"))
        + "}\n"
    )


FILES = {
    "block/core.c": function("helper") + function("submit", "helper(1, 2)") + function("unplug"),
    "fs/read.c": function("vfs_read") + function("vfs_write"),
    "mm/swap.c": function("swap"),
    "include/block.h": "#define A 1\n",
    "include/kernel.h": "#define B 1\n",
}
OBJECTS = ObjectSources(
    ["block/core.c", "fs/read.c", "mm/swap.c"],
    {"block/core.c": 1, "fs/read.c": 2, "mm/swap.c": 4, "include/block.h": 1, "include/kernel.h": 7},
)
CHANGES = {
    "grown": ("block/core.c", "\thelper(1, 2);\n", "\tb++;\n"),
    "inlined": ("block/core.c", "helper(int a,\n\tint b)\n{\nout:\n", "\tb++;\n"),
    "same file": ("block/core.c", "unplug(int a,\n\tint b)\n{\nout:\n", "\tb++;\n"),
    "comment": ("block/core.c", "\thelper(1, 2);\n", "\t/* a comment */\n"),
    "own header": ("include/block.h", "\n", "#define C 1\n"),
    "common header": ("include/kernel.h", "\n", "#define D 1\n"),
    "executed": ("fs/read.c", "vfs_read(int a,\n\tint b)\n{\nout:\n", "\tb++;\n"),
    "beside executed": ("fs/read.c", "vfs_write(int a,\n\tint b)\n{\nout:\n", "\tb++;\n"),
    "unseen": ("mm/swap.c", "out:\n", "\tb++;\n"),
}


def stacks(**milliseconds):
    return Stacks({("fio", *name.split("__")): 1000 * time for name, time in milliseconds.items()})


FAST = EndStacks(stacks(vfs_read=500, vfs_read__submit=10, user=490), Stacks())
SLOW = EndStacks(stacks(vfs_read=50, vfs_read__submit=450, user=500), Stacks())


def test_commits_weigh_more_the_nearer_they_are_to_what_has_grown(tmp_path):
    trees = [FILES]
    for path, anchor, addition in CHANGES.values():
        trees.append(trees[-1] | {path: trees[-1][path].replace(anchor, anchor + addition, 1)})
    ids = dict(
        zip(
            ["old", *CHANGES],
            make_repository(tmp_path / "tree", line(len(CHANGES)), trees.__getitem__),
            strict=True,
        )
    )
    code = ProfiledCode(Repository(tmp_path / "tree"), ids["unseen"], OBJECTS, FAST, SLOW)
    by_id = code.weigh({ids[name]: [path] for name, (path, _, _) in CHANGES.items()})
    weights = {name: by_id.get(ids[name], 0) for name in CHANGES}
    assert list(code.grown) == ["submit"] and sum(weights.values()) == pytest.approx(0.65)
    assert weights["grown"] > weights["inlined"] > weights["same file"] == weights["comment"]
    assert weights["own header"] > weights["common header"] > 0
    assert weights["executed"] > weights["beside executed"] > weights["unseen"] == 0


def test_a_wait_counts_for_the_function_that_asks_for_it():
    slow = EndStacks(stacks(swap=5), stacks(sendmsg__swap__synchronize_rcu__schedule=995))
    scores = grown(EndStacks(stacks(sendmsg__swap=300, user=700), Stacks()), slow)
    assert max(scores, key=scores.get) == "swap" and "user" not in scores


def test_chance_grows_nothing():
    assert not grown(EndStacks(stacks(a=8, b=992), Stacks()), EndStacks(stacks(a=17, b=983), Stacks()))
