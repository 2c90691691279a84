"""Several questions in one state folder, and a new kind of question as docs/architecture.md describes it."""

import re
import tarfile
from pathlib import Path

from bisectperf import api
from bisectperf.cli import app
from tests.support.repos import git, line

ARCHITECTURE = Path(__file__).parents[2] / "docs/architecture.md"


def add_the_command():
    section, names = ARCHITECTURE.read_text().partition("## Adding a question")[2], {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
    app.cli.add_command(names["spread"])


def test_a_new_question_gets_the_loop_the_journal_and_the_reports(project):
    planted = project()
    ended = planted("spread", "c3", hook=add_the_command)
    assert ended.status == 0 and "The runs vary by" in ended.out, ended.err
    assert planted("spread", "c3", hook=add_the_command).out == ended.out
    assert len(planted.counted("runs")) == len(planted.report()["samples"]) == 10


def test_questions_share_builds_and_keep_their_own_samples(project):
    planted = project(parents=line(8), culprit=5)
    assert planted("compare", "c0", "c8", "--runs", "2").status == 0
    planted.assert_found(planted.run())
    found, builds = planted.report(), planted.counted("builds")
    assert builds.count(planted.ids[0]) == 1

    assert planted("compare", "c4", "c5", "--runs", "3").status == 0
    assert planted.counted("builds") == builds
    assert [len(planted.report(*flags)["samples"]) for flags in ([], ["--question", "1"])] == [6, 4]
    assert planted.report("--question", "2") == found
    assert api.read(planted.folder / ".bisectperf", question=2).summary.outcome == "found"
    assert "  2  run c0..c8: found\n* 3  compare c4 and c5: compared" in planted("status").out
    assert planted("status", "--question", "4").status == 2

    runs = planted.counted("runs")
    planted.assert_found(planted.run())
    assert planted.counted("runs") == runs


def test_two_half_done_bisections_each_go_on(project):
    planted = project(parents=line(40), culprit=25, config={"search": {"max_builds": 3}})
    assert planted.run().status == planted("run", "--good", "c20", "--bad", "c30").status == 4
    planted.configure(search={"max_builds": 50})
    planted.assert_found(planted("resume", "--question", "1"))
    assert planted.report()["ends"]["new"]["name"] == "c40"
    planted.assert_found(planted("run", "--good", "c20", "--bad", "c30"))
    assert "3  run" not in planted("status").out


def test_a_moved_branch_leaves_the_other_questions_where_they_are(project):
    planted = project(parents=line(8), culprit=7)
    planted.ends[-1] = "topic"
    git(planted.tree, "branch", "topic", "c4")
    planted("compare", "c0", "c1", "--runs", "1")
    assert planted.run().status == 3
    git(planted.tree, "branch", "--force", "topic", "c8")
    for _ in range(2):
        planted.assert_found(planted.run())
    outcomes = [planted.report("--question", number)["outcome"] for number in "123"]
    assert outcomes == ["compared", "no-difference", "found"]
    assert planted("status", "--question", "4").status == 2


def test_a_patch_and_a_mark_go_to_the_bisection_after_a_comparison(project):
    planted = project(parents=line(4), culprit=3)
    planted.run()
    planted("compare", "c0", "c1", "--runs", "1")
    planted.write("fix.diff", git(planted.tree, "diff", "c3", "c2") + "\n")
    assert planted("test-patch", "fix.diff", "--trust").status == 0
    planted("compare", "c0", "c2", "--runs", "1")
    assert "Tested-by" in planted("report", "--format", "reply").out
    assert planted.culprit in planted("log").out and planted("mark", "skip", "c1").status == 0


def test_another_build_script_shares_no_build_and_gets_its_own_copy_in_the_bundle(project):
    planted = project(parents=line(2), culprit=2)
    planted("compare", "c0", "c1", "--runs", "1")
    edited = planted.write("build", (planted.folder / "build").read_text() + "# edited\n")
    assert planted("compare", "c0", "c2", "--runs", "1").status == 0
    assert planted.counted("builds").count(planted.ids[0]) == 2
    planted("report", "--format", "bundle", "-o", "out.tar.gz")
    with tarfile.open(planted.folder / "out.tar.gz") as bundle:
        copies = [bundle.extractfile(one).read() for one in bundle if one.name.endswith("/build")]
    assert copies == [edited.read_bytes()]
