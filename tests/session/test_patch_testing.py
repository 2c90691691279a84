"""`test-patch`, the reply and `compare --patch`, on a project with a build command."""

import email
import email.policy
import json
import re
import shutil
import subprocess
from functools import partial

import pytest

from bisectperf import api
from bisectperf.journal import State
from tests.session.test_resume import die_at_write
from tests.support.program import Running
from tests.support.project import Project
from tests.support.repos import git

HEADERS = [
    *("--thread", "--to=Repo Rter <reporter@example.org>", "--cc=list@example.org"),
    "--subject-prefix=PATCH v2",
]


@pytest.fixture(scope="module")
def bisected(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bisected") / "my projéct")
    git(project.tree, "config", "user.name", "Repo Rter")
    git(project.tree, "config", "user.email", "reporter@example.org")
    project.assert_found(project.run())
    shutil.copytree(project.folder, project.folder.with_name("pristine"))
    return project


@pytest.fixture
def project(bisected, monkeypatch):
    """As it was right after the bisection."""
    for name in ("NAME", "EMAIL"):
        monkeypatch.delenv(f"GIT_COMMITTER_{name}", raising=False)
    shutil.rmtree(bisected.folder)
    shutil.copytree(bisected.folder.with_name("pristine"), bisected.folder)
    return bisected


def posted(project, name, changes, on=None):
    """Makes the mail that a maintainer would send. A file whose text is None is deleted."""
    work = project.folder / f"work-{name}"
    git(project.folder, "clone", "-q", project.tree, work)
    git(work, "checkout", "-q", on or project.ids[-1])
    git(work, "config", "include.path", project.tree / ".git/config")
    for path, text in changes.items():
        (work / path).unlink() if text is None else (work / path).write_text(text)
    git(work, "add", "-A")
    git(
        work,
        "commit",
        "-qm",
        "speed: mend it\n\nThe step was too small.",
        "--author=Main Tainer <m@example.org>",
    )
    return project.write(name, git(work, "format-patch", "-1", "--stdout", *HEADERS) + "\n")


def patch_runs(project):
    return sum(len(one.runs) for one in State(project.folder / ".bisectperf").read().follow_ups.values())


def reply(project, *flags):
    ended = project("report", "--format", "reply", *flags)
    assert ended.status == 0, ended.err
    return email.message_from_string(ended.out, policy=email.policy.default)


def test_patches_in_turn_get_their_verdicts_and_the_answer_stays(project):
    before, state = project.report(), git(project.tree, "count-objects", "-v")
    cases = [
        ("fix.eml", {"speed/step": None}, 0, "fixed", 1),
        ("half.eml", {"speed/step": "0.707"}, 4, "partly", 0.5),
        ("other.eml", {"other": "x"}, 3, "no-effect", 0),
        ("bad.eml", {"speed/step": "0.25"}, 3, "worse", -1),
    ]
    for name, changes, status, verdict, _ in cases:
        notify = 'notify=echo "$BISECTPERF_PATCH $BISECTPERF_OUTCOME" > told'
        ended = project("test-patch", posted(project, name, changes).name, "--set", notify)
        assert project.counted("told") == [name, verdict]
        assert ended.status == status and f"{name} on c{len(project.ids) - 1}: {verdict}" in ended.out, (
            ended.err
        )
        assert ("Tested-by:" in reply(project).get_content()) == (verdict == "fixed")
    after = project.report()
    assert [(one["name"], one["verdict"], one["recovered"]) for one in after["patch_tests"]] == [
        (name, verdict, pytest.approx(share, abs=0.05)) for name, _, _, verdict, share in cases
    ]
    assert after | {"patch_tests": []} == before
    assert git(project.tree, "count-objects", "-v") == state
    assert all(name in project("report").out for name, *_ in cases)
    assert "Tested-by:" in reply(project, "--patch", "fix.eml").get_content()
    assert "These have: fix.eml" in project("report", "--format", "reply", "--patch", "x").err

    runs = patch_runs(project)
    assert project("test-patch", "fix.eml").status == project("resume").status == 0
    assert patch_runs(project) == runs
    assert project("test-patch", "fix.eml", "--restart").status == 0 and patch_runs(project) > runs


def test_the_reply_is_threaded_and_git_takes_it(project):
    patch = posted(project, "fix.eml", {"speed/step": None})
    assert "no patch has been tested" in project("report", "--format", "reply").err
    assert api.test_patch(patch, state=project.folder / ".bisectperf").last_patch_test.verdict == "fixed"
    message, sent = reply(project), email.message_from_string(patch.read_text())
    assert message["Subject"] == "Re: [PATCH v2] speed: mend it"
    assert message["In-Reply-To"] == message["References"] == sent["Message-Id"]
    body = message.get_content()
    assert "Main Tainer wrote:\n> The step was too small.\n\n" in body and project.ids[-1][:12] in body
    assert body.endswith("\n\nTested-by: Repo Rter <reporter@example.org>\n") and body.count("\n") < 25

    project("report", "--format", "reply", "-o", "reply.eml")
    flags = ("--dry-run", "--confirm=never", "--smtp-server=/bin/false")
    said = git(project.tree, "send-email", *flags, project.folder / "reply.eml", stdin="")
    assert "Dry-OK" in said and f"In-Reply-To: {sent['Message-Id']}" in said
    recipients = re.search(r"^Sendmail: /bin/false -i (.*)", said, re.MULTILINE)[1].split()
    assert set(recipients) == {"m@example.org", "list@example.org", "reporter@example.org"}


def test_without_an_identity_no_tag_is_made_up(project, monkeypatch):
    project("test-patch", posted(project, "fix.eml", {"speed/step": None}))
    git(project.tree, "config", "--remove-section", "user")
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, "/dev/null")
    ended = project("report", "--format", "reply")
    assert ended.status == 2 and "user.name" in ended.err


def test_a_patch_that_does_not_apply_or_is_there_already(project):
    old = posted(project, "old.eml", {"stamp": "x"}, on="c0")
    ended = project("test-patch", old)
    assert ended.status == 2 and "does not apply to" in ended.err and "hunk 1 of stamp" in ended.err
    ended = project("test-patch", project.culprit)
    assert ended.status == 2 and "already" in ended.err and "does not apply" not in ended.err
    assert project.report()["patch_tests"] == []


def test_a_patch_that_changes_no_byte_costs_no_run(project):
    project.write("build", 'cp -r speed "$BISECTPERF_ARTIFACTS"\n')
    project.assert_found(project.run("--restart"))
    ended = project("test-patch", posted(project, "docs.eml", {"README": "words"}))
    assert ended.status == 3 and "changes no byte" in ended.out and not patch_runs(project)
    (test,) = project.report()["patch_tests"]
    assert (test["verdict"], test["recovered"], test["same_binary"]) == ("no-effect", 0, True)


def test_a_patched_kernel_that_fails(project):
    ended = project("test-patch", posted(project, "typo.eml", {"speed/step": None, "broken": ""}))
    assert ended.status == 4 and "does not build" in ended.out
    assert "core.c:7:1: error" in reply(project).get_content()

    project.write(
        "before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/crash" ] || { echo "it crashed" >&2; exit 1; }'
    )
    ended = project("test-patch", posted(project, "crash.eml", {"speed/step": None, "crash": ""}))
    assert ended.status == 3 and "fails the benchmark" in ended.out
    assert "Tested-by" not in reply(project).get_content() and project.blamed() == [project.culprit]

    project.write("before-run", "exit 1")  # when every kernel fails, that is not the patch's fault
    assert project("test-patch", "crash.eml").status == 1


def test_a_fix_that_fails_now_and_then_gets_no_tag(project):
    once = (
        'if [ -e "$BISECTPERF_ARTIFACTS/racy" ] && mkdir crashed 2>&-; then echo "it crashed" >&2; exit 1; fi'
    )
    project.write("before-run", once)
    project.assert_found(project.run("--restart"))
    ended = project("test-patch", posted(project, "fix.eml", {"speed/step": None, "racy": ""}), "--trust")
    assert ended.status == 0 and "it crashed" in ended.out
    assert "Tested-by" not in reply(project).get_content()


def test_on_another_base(project):
    patch = posted(project, "fix.eml", {"speed/step": None})
    assert project("test-patch", patch, "--on", project.culprit).status == 0
    assert f"commit {project.culprit[:12]}" in " ".join(reply(project).get_content().split())
    ended = project("test-patch", posted(project, "other.eml", {"other": "x"}), "--on", "c1")
    assert ended.status == 4 and "nothing to take back" in " ".join(ended.out.split())


def test_a_base_with_uncommitted_changes_is_refused(project):
    patch = posted(project, "fix.eml", {"speed/step": None})
    project.write("tree/speed/base", "10")
    ended = project("test-patch", patch, "--on", "HEAD")
    assert ended.status == 2 and "uncommitted changes in speed/base" in " ".join(ended.err.split())


def test_an_interrupted_test_resumes_without_its_file(project):
    patch, before = posted(project, "fix.eml", {"speed/step": None}), len(project.counted("runs"))
    project.write("before-run", f'[ "$(wc -l < runs)" -ne {before + 5} ] || {{ touch waiting; sleep 600; }}')
    running = Running(["test-patch", patch, "--trust"], project.folder)
    running.kill_when((project.folder / "waiting").exists)
    assert "is unfinished" in project("report", "--format", "reply").err
    patch.unlink()
    assert project("resume").status == 0
    (test,) = project.report()["patch_tests"]
    assert test["verdict"] == "fixed"
    assert sum(map(len, test["values"].values())) == len(project.counted("runs")) - before - 1


def test_a_run_that_counts_as_slow_is_evidence(project):
    project.write("before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/speed/step" ] || exit 1')
    patch = posted(project, "fix.eml", {"speed/step": None})
    ended = project("test-patch", patch, "--set", "faults.benchmark=slow")
    assert ended.status == 0 and "counts as slow" in ended.out


def test_the_backport_of_an_improvement_goes_on_the_slow_end(tmp_path):
    project = Project(tmp_path / "project", factor=3)
    project.assert_found(project.run())
    ended = project("test-patch", project.culprit)
    assert ended.status == 0 and " on c0: fixed" in ended.out


def test_compare_with_patches_and_its_bundle(project):
    for name, step in (("fix.eml", None), ("half.eml", "0.75")):
        posted(project, name, {"speed/step": step})
    new = f"c{len(project.ids) - 1}"
    ended = project("compare", new, "--patch", "fix.eml", "--patch", "half.eml", "--state", "compared")
    assert ended.status == 0 and f"{new} + fix.eml" in ended.out
    subjects = project.report("--state", "compared")["subjects"]
    assert [(one["patch"], one["change"]) for one in subjects] == [
        (None, None),
        ("fix.eml", pytest.approx(1, abs=0.05)),
        ("half.eml", pytest.approx(0.5, abs=0.05)),
    ]
    assert "compare REV --patch" in project("test-patch", "fix.eml", "--state", "compared").err
    (project.folder / "fix.eml").unlink()
    assert project("resume", "--runs", "6", "--state", "compared").status == 0
    assert len(State(project.folder / "compared").read().samples) == 18

    project("report", "--state", "compared", "--format", "bundle", "-o", "b.tar.gz")
    subprocess.run(["tar", "xf", "b.tar.gz"], cwd=project.folder, check=True)
    (bundle,) = project.folder.glob("bisectperf-*")
    words = json.loads((bundle / "report.json").read_text())["repeat"][0].split()[4:]
    ended = project(
        "compare", *words, "-c", bundle / "inputs/bisectperf.yaml", "--tree", "tree", "--state", "again"
    )
    assert ended.status == 0, ended.err
    assert project.report("--state", "again")["subjects"][1]["change"] == pytest.approx(1, abs=0.05)
    assert project("compare", "c0", "--patch", "half.eml", "--state", "refused").status == 2


@pytest.mark.parametrize("kind", ["patch-test", "sample"])
def test_killed_at_each_kind_of_write(project, kind):
    patch = posted(project, "fix.eml", {"speed/step": None})
    for moment in ("before", "inside", "after"):
        assert project("test-patch", patch, hook=partial(die_at_write, kind, moment, 1)).status == -9
        has_verdict = (kind, moment) == ("patch-test", "after")
        assert ("The test of a patch has no verdict yet" in project("status").out) != has_verdict
    assert project("test-patch", patch).status == 0
    assert [one["verdict"] for one in project.report()["patch_tests"]] == ["fixed"]
