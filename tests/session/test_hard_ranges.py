"""Changes that came and went, slow boots and code layout, from real repositories to the reports."""

import csv
import io
import re

import pytest

from bisectperf.spaces.commit_graph import read_history
from bisectperf.system.git.repository import Repository
from tests.support.project import BENCH, BUILD
from tests.support.repos import git, line


def commit(tree, message, **files):
    """Each keyword is a factor on the speed, or None to remove it."""
    for name, factor in files.items():
        path = tree / "speed" / name
        path.unlink() if factor is None else path.write_text(f"{factor}\n")
    git(tree, "add", "--all")
    git(tree, "commit", "-q", "--allow-empty", "-m", message)
    return git(tree, "rev-parse", "HEAD")


def fill(tree, count):
    for _ in range(count):
        (tree / "stamp").write_text(git(tree, "rev-parse", "HEAD"))
        commit(tree, "filler")


@pytest.fixture
def empty(project):
    planted = project(parents=line(1), culprit=None)
    planted.ends = ["--good", "c0", "--bad", "main"]
    return planted


def test_the_second_landing_of_a_patch_gets_the_blame_in_the_mail(empty):
    tree = empty.tree
    first = commit(tree, "make it slow", step=0.5)
    fill(tree, 20)
    git(tree, "revert", "--no-edit", first)
    revert = git(tree, "rev-parse", "HEAD")
    fill(tree, 1)
    again = commit(tree, "make it slow, again", step=0.5)
    fill(tree, 4)

    assert empty.run().status == 0
    report = empty.report()
    assert empty.blamed() == [again]
    assert [(one["commit"], one["undone_by"]) for one in report["transient"]] == [(first, revert)]
    assert report["transient"][0]["change"] == pytest.approx(-0.5, abs=0.02)
    mail = empty("report", "--format", "email").out
    assert f"#regzbot introduced: {again[:12]}" in mail
    assert f"Fixes: {again[:12]}" in mail
    assert f"That ended with {revert[:12]}" in " ".join(mail.split())


def test_a_second_landing_is_found_although_no_message_tells_of_the_first(empty):
    tree = empty.tree
    first = commit(tree, "make it slow", step=0.5)
    fill(tree, 20)
    undo = commit(tree, "drop the new code for now", step=None, other=1)
    again = commit(tree, "another try", step=0.501)
    fill(tree, 4)

    assert empty.run().status == 0
    assert empty.blamed() == [again]
    assert [(one["commit"], one["undone_by"]) for one in empty.report()["transient"]] == [(first, undo)]


def test_after_a_spent_budget_regzbot_gets_the_range_that_is_left(project):
    planted = project()
    assert planted.run("--set", "search.max_builds=5").status == 4
    (revisions,) = re.findall(r"#regzbot introduced: (\S+)", planted("report", "--format", "email").out)
    named = set(git(planted.tree, "rev-list", revisions).split())
    assert {planted.culprit, *(one["commit"] for one in planted.report()["candidates"])} <= named
    assert len(named) < len(planted.ids) / 2


def test_messages_name_the_commits_that_they_revert_or_fix(empty):
    tree = empty.tree
    first = commit(tree, "first")
    fix = commit(tree, f'fix\n\nFixes: {first[:12]} ("first")')
    commit(tree, f"unrelated\n\nUnlike {first[:12]}, it Fixes: nothing.\nFixes: 0123456789ab")
    commit(tree, f"another id\n\nFixes: {first[:7]}{'0' if first[7] != '0' else '1'}0000")
    revert = commit(tree, f"Revert\n\nThis reverts commit {first}.")
    history = read_history(Repository(tree), empty.ids[0], revert, False, ())
    assert history.follow_ups == {first: [revert, fix]}


def test_a_small_change_is_checked_under_other_layouts(project):
    planted = project(factor=0.9)
    planted.write("build", BUILD + 'printf %s "$BISECTPERF_LAYOUT" > "$BISECTPERF_ARTIFACTS/layout"\n')
    planted.assert_found(planted.run())
    report = planted.report()
    assert report["culprits"][0]["layouts"] == 8
    rebuilt = sorted(row["layouts"] for row in report["trail"] if row["layouts"])
    assert rebuilt == [[1], [2, 4, 6, 8], [3, 5, 7, 9]]  # the revert, the culprit and its parent
    assert "the change holds in rebuilds with 8 other code layouts" in planted("report").out
    rows = csv.DictReader(io.StringIO(planted("report", "--format", "csv").out))
    assert {row["layout"] for row in rows} == set("0123456789")
    for kind in ("html", "markdown", "email"):
        assert planted("report", "--format", kind).status == 0


def test_output_that_differs_every_time_is_not_taken_for_other_layouts(project):
    planted = project(parents=line(6), culprit=3, factor=0.9)
    planted.write(
        "build", BUILD + 'wc -l < "$BISECTPERF_CONFIG_DIR/builds" > "$BISECTPERF_ARTIFACTS/number"\n'
    )
    planted.assert_found(ended := planted.run())
    assert planted.report()["culprits"][0]["layouts"] == 0
    assert "was not checked under other code layouts" in ended.out and "holds" not in ended.out


def test_a_change_that_other_layouts_do_not_show_is_called_layout(project):
    planted = project(factor=0.94)
    factor = '$((94 + 6 * $(echo "$BISECTPERF_LAYOUT $BISECTPERF_COMMIT" | cksum | cut -c3) / 9))e-2'
    planted.write(
        "build",
        BUILD + f'[ -z "$BISECTPERF_LAYOUT" ] || echo {factor} > "$BISECTPERF_ARTIFACTS/speed/step"\n',
    )
    planted.run()
    report = planted.report()
    assert (report["outcome"], report["culprits"]) == ("no-difference", [])
    assert "that is code layout" in report["notes"][0]
    for kind in ("text", "html", "email"):
        assert planted("report", "--format", kind).status == 0


def test_slow_boots_are_reported_in_their_own_words(project):
    planted = project(parents=line(4), culprit=2, factor=1)
    # `setup` stands for the boot. It is slow in 7 cases of 10 with the culprit, and in 1 without.
    setup = (
        'echo >> boots; [ -e "$BISECTPERF_ARTIFACTS/speed/step" ] && limit=7 || limit=1; '
        '[ "$(cksum < boots | cut -c3)" -lt $limit ] && echo 0.6 > mode || echo 1 > mode'
    )
    planted.write("bench", BENCH.replace("/speed/* |", "/speed/* mode |"))
    planted.configure(benchmark={"setup": setup})
    planted.assert_found(planted.run())
    report = planted.report()
    boots = report["culprits"][0]["slow_boots"]
    assert boots["change"] == pytest.approx(-0.4, abs=0.02)
    words = f"slow in {boots['slow']} boots of {boots['boots']}, against {boots['slow_before']} of "
    assert words in report["headline"]
