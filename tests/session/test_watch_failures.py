"""`watch` loses no alert to kernels that stop working, or to passes that cannot go on."""

from functools import partial

import pytest

from bisectperf import api
from bisectperf.search.decisions import ends
from tests.session.test_resume import die_at_write
from tests.session.test_watch import Branch
from tests.support.repos import git


@pytest.fixture
def branch(tmp_path):
    return Branch(tmp_path, ["read"])


def test_the_first_commit_that_builds_stands_in_for_the_last_tip(branch):
    branch.watch(0)
    _, _, slow = branch.commit(), branch.commit(read_mended=1), branch.commit(read_a=0.5)
    for _ in range(6):
        branch.commit()
    branch.write("before-build", "[ -e speed/read-mended ] || touch broken")
    assert "stands in" in branch.watch(5).err
    assert branch.alerts() == [(slow, "open", None, "read")]


def test_a_comparison_that_cannot_go_on_gives_way_to_the_next_tip(branch):
    branch.configure(faults={"build": "stop"})
    branch.watch(0)
    first = git(branch.tree, "rev-parse", "HEAD")
    (branch.tree / "broken").touch()
    branch.commit(), branch.commit(read_a=0.5, remove=["broken"]), branch.watch(4)
    git(branch.tree, "reset", "-q", "--hard", first)
    _, slow = branch.commit(), branch.commit(read_a=0.5)
    branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "read")]


def test_a_merge_with_a_regression_and_another_that_is_fixed_at_once(branch):
    branch.watch(0)
    git(branch.tree, "checkout", "-qb", "topic")
    slow, _ = branch.commit(read_a=0.8), branch.commit()
    git(branch.tree, "checkout", "-q", "main")
    branch.commit(read_b=0.5), branch.commit(), branch.commit(remove=["speed/read-b"])
    git(branch.tree, "merge", "-q", "--no-edit", "topic")
    branch.watch(5)
    assert branch.alerts() == [(slow, "open", None, "read")]


def test_a_pass_is_killed_at_each_kind_of_write(branch):
    def kill(*writes):
        for write in writes:
            branch.watch(-9, hook=partial(die_at_write, *write))

    kill(("start", "inside", 0), ("check", "after", 0), ("watched-metric", "after", 0))
    branch.watch(0)
    slow, _ = branch.commit(read_a=0.5), branch.commit()
    kill(("check", "inside", 0), ("start", "after", 0), ("build", "before", 1), ("summary", "after", 3))
    kill(("check", "before", 1), ("check", "after", 1))
    branch.watch(5), branch.watch(0)
    assert branch.alerts() == [(slow, "open", None, "read")] and branch.notices() == 1


def test_a_half_done_comparison_starts_over_only_for_a_changed_set_up(branch):
    branch.watch(0)
    slow = branch.commit(read_a=0.5)
    branch.watch(-9, hook=partial(die_at_write, "sample", "after", 3))
    (folder,) = branch.folder.glob(".bisectperf/passes/*-2")
    samples = api.read(folder).samples
    with api.State(folder).hold():
        assert "already running" in branch.watch(4).err
    assert "no commit between the ends touches" in branch.watch(2, "--set", "search.paths=nothing").err
    assert api.read(folder).samples == samples
    assert "starts over" in branch.watch(5, "--set", "benchmark.runs_per_boot=7").err
    assert branch.alerts() == [(slow, "open", None, "read")]


def test_a_folder_that_is_in_use_is_not_removed(branch):
    branch.watch(0)
    (first,) = branch.folder.glob(".bisectperf/passes/*")
    with api.State(first).hold():
        branch.commit(), branch.watch(0)
    assert api.read(first).samples
    branch.commit(read_mended=1), branch.commit()
    branch.write("before-build", "[ -e speed/read-mended ] || touch broken")
    branch.configure(build={"command": branch.config["build"]["command"] + " anew"})
    with api.State(trying := first.with_name(first.name.removesuffix("1") + "3-try")).hold():
        assert "is using" in branch.watch(4).err and trying.exists()
    branch.watch(0)
    assert not first.exists()


NOISY = """\
#!/bin/sh
echo "$BISECTPERF_COMMIT" >> "$(dirname "$0")/runs"
echo $((700 + $(grep -c "$BISECTPERF_COMMIT" "$(dirname "$0")/runs") * 3 % 7 * 100))
"""


def give_up_early():
    ends.MOST_RUNS = 30


def test_a_benchmark_whose_noise_hides_the_limit_is_not_flat(branch):
    branch.write("level", NOISY)
    branch.watch(0)
    author = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    git(branch.tree, *author, "commit", "--allow-empty", "-m", "Change nothing")
    branch.watch(0)  # equal kernels need no runs to be flat
    branch.commit()
    assert "the noise hides changes below" in branch.watch(4, hook=give_up_early).out
    assert branch.report()["checks"][-1]["benchmarks"][0]["outcome"] == "undecided"
