import contextlib

from bisectperf.builders.workspace import Checkout
from bisectperf.model import Origin, Subject
from bisectperf.system.git.own_commits import OwnCommits, Step
from bisectperf.system.git.repository import Repository
from tests.support.repos import line, make_repository, snapshot

ODD = 'a folder/"ä"\n'


def make(stack, tmp_path, ids):
    repository = Repository(tmp_path / "tree")
    own = OwnCommits(repository, tmp_path / "kept: here", stack)
    blob = own.git.output("hash-object", "-w", "--stdin", stdin=[b"new\n"])
    changes = [("100644", blob, ODD), ("000000", "", "file")]
    steps = [
        Step(Origin(commit=ids[1], change="dropped"), "Undo", tree=repository.tree_of(ids[0])),
        Step(
            Origin("x.patch"), "Move\n\nWhy.", "Jö <j@example.org>", "2020-01-02T03:04:05+01:00", "", changes
        ),
    ]
    return repository, own, own.add_line(ids[1], steps)


def test_own_commits_are_read_and_checked_out_and_leave_the_repository_alone(tmp_path):
    ids = make_repository(tmp_path / "tree", line(1), lambda number: {"file": number})
    before = snapshot(tmp_path / "tree")
    with contextlib.ExitStack() as stack:
        repository, _, drafted = make(stack, tmp_path, ids)
        assert repository.is_ancestor(ids[1], drafted[1])
    assert not (tmp_path / "kept: here").exists()
    with contextlib.ExitStack() as stack:
        _, own, made = make(stack, tmp_path, ids)
        own.keep()
    assert made == drafted

    repository = Repository(tmp_path / "tree")
    checkout = Checkout(tmp_path / "checkout", repository)
    checkout.switch(Subject(ids[1]))
    assert not repository.find(made[0])
    repository.git.lay_over(tmp_path / "kept: here")
    theirs, undo, move = repository.describe([ids[1], *made])
    assert theirs.origin is None
    assert (undo.origin, undo.parents) == (Origin(commit=ids[1], change="dropped"), (ids[1],))
    assert (move.origin.name, move.message, move.author) == (
        "x.patch",
        "Move\n\nWhy.\n",
        "Jö <j@example.org>",
    )
    assert move.date == "2020-01-02T03:04:05+01:00"
    checkout.switch(Subject(made[0]))
    assert (checkout.folder / "file").read_text() == "0\n"
    checkout.switch(Subject(made[1]))
    assert (checkout.folder / ODD).read_text() == "new\n"
    assert not (checkout.folder / "file").exists()
    assert snapshot(tmp_path / "tree") == before
