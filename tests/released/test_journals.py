"""Journals and bundles as releases wrote them. Add to journals/, and never change what is there."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import pytest

from bisectperf import config, report
from bisectperf.journal import FORMAT, State
from tests.session.test_resume import die_at_write
from tests.support.options import found_options, with_options
from tests.support.program import bisectperf
from tests.support.repos import git, snapshot

FOLDER = Path(__file__).with_name("journals")
STORED = sorted(FOLDER.glob("*.sql"))
CULPRIT = "4ac498a1d9997e5954902306a43207d3fd2e0aeb"  # of the `project` fixture, whose ids never change
EXPECTED = {
    "1-bisection": ("found", 26, ["c7837bce605dfaa9262a3b130acfffe3726f31a8"]),
    "1-comparison": ("compared", 1, []),
    "1-finished": ("found", 24, [CULPRIT]),
    "1-interrupted": ("unfinished", 15, []),
    "1-marks": ("found", 26, [CULPRIT]),
    "1-revisions": ("compared", 12, []),
    "2-finished": ("found", 16, [CULPRIT]),
    "2-follow-ups": ("found", 16, [CULPRIT]),
    "2-found-option": ("found", 17, []),
    "2-half-done": ("unfinished", 12, []),
    "2-options": ("unfinished", 6, []),
    "2-patch": ("found", 16, [CULPRIT]),
    "2-profile": ("found", 8, ["6e53111951f7cc27209bf1c562e9961d28759ab7"]),
    "2-variants": ("compared", 12, []),
    "3-questions": ("found", 16, [CULPRIT]),
}
BUNDLED = sorted(path.name.removesuffix(".tar.gz") for path in FOLDER.glob("*.tar.gz"))


def restore(name, state, project_folder="/project"):
    state.mkdir(exist_ok=True)
    script = (FOLDER / f"{name}.sql").read_text().replace("/project", json.dumps(str(project_folder))[1:-1])
    with contextlib.closing(sqlite3.connect(state / "journal.sqlite")) as database:
        database.executescript(script)
    return State(state)


def keys_of(value, path=""):
    """The paths of all keys in a JSON document."""
    if isinstance(value, dict):
        return {f"{path}.{key}" for key in value}.union(*(keys_of(value[k], f"{path}.{k}") for k in value))
    return set().union(*(keys_of(item, path) for item in value)) if isinstance(value, list) else set()


def unpack(name, folder):
    with tarfile.open(FOLDER / f"{name}.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder)
    (top,) = folder.iterdir()
    return top


@pytest.mark.parametrize("name", [path.stem for path in STORED])
def test_a_stored_journal_opens_whole(name, tmp_path):
    trail = restore(name, tmp_path).read()
    documents = {name: report.render(name, trail) for name in report.FORMATS}
    found = json.loads(documents["json"])
    culprits = [one["commit"] for one in found["culprits"]]
    assert (found["outcome"], len(found["samples"]), culprits) == EXPECTED[name]
    stored = trail.invocations[-1].settings
    assert config.restore(stored).benchmark.kind == stored["benchmark"]["kind"]


@pytest.mark.parametrize("name", BUNDLED)
def test_a_stored_journal_gives_all_that_its_own_release_reported(name, tmp_path):
    then = json.loads((unpack(name, tmp_path / "bundle") / "report.json").read_text())
    now = json.loads(report.render("json", restore(name, tmp_path / "state").read()))
    assert keys_of(then) <= keys_of(now)
    for key in ("outcome", "ends", "change", "candidates"):
        assert now[key] == then[key]
    assert [one["value"] for one in now["samples"]] == [one["value"] for one in then["samples"]]


@pytest.mark.parametrize("name", ["1-interrupted", "1-marks", "2-half-done"])
def test_a_stored_journal_resumes_to_its_answer(name, project):
    made = project()
    before = restore(name, made.folder / ".bisectperf", made.folder).read().samples
    made.assert_found(made("resume"))
    assert [one["value"] for one in made.report()["samples"]][: len(before)] == [one.value for one in before]
    assert len(made.counted("runs")) < 15


def test_a_stored_search_among_options_resumes_to_its_answer(project):
    made = with_options(project(culprit=None), slow="has OPTION_26=y")
    before = restore("2-options", made.folder / ".bisectperf", made.folder).read().samples
    assert made("resume").status == 0
    assert found_options(made) == [("kconfig", "CONFIG_OPTION_26", "n", "y")]
    assert [one["value"] for one in made.report()["samples"]][: len(before)] == [one.value for one in before]


@pytest.mark.parametrize("name", ["1-finished", "1-revisions", "2-finished"])
def test_a_stored_bundle_repeats_its_comparison(name, project, tmp_path):
    top = unpack(name, tmp_path / "bundle")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([top / "repeat.sh", project().tree], env=os.environ | {"PATH": path}, check=True)
    last = State(top / "state").read().summary.comparisons[-1]
    assert last.real and last.change.value == pytest.approx(-0.5, abs=0.02)


def test_a_stored_profile_and_patch_test_are_whole(tmp_path):
    trail = restore("2-follow-ups", tmp_path).read()
    assert [len(one.new_runs) for one in trail.profiles.values()] == [2]
    assert b"In-Reply-To: <1@example.org>" in report.render("reply", trail)


def test_a_patch_is_tested_in_a_journal_of_the_first_release(project):
    made = project()
    before = restore("1-finished", made.folder / ".bisectperf", made.folder).read().summary
    made.write("fix.diff", git(made.tree, "diff", made.culprit, f"{made.culprit}^") + "\n")
    assert made("test-patch", "fix.diff").status == 0
    assert State(made.folder / ".bisectperf").read().summary == before


@pytest.mark.parametrize("name", ["1-interrupted", "2-follow-ups"])
def test_reading_changes_no_byte(name, tmp_path):
    restore(name, tmp_path / ".bisectperf")
    before = snapshot(tmp_path)
    for words in (["status"], ["log"], ["report", "--format", "json"]):
        assert bisectperf(*words, cwd=tmp_path).status == 0
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("moment", ["before", "inside", "after"])
def test_a_kill_at_the_first_write_in_todays_format_loses_nothing(project, moment):
    made = project()
    state = restore("2-half-done", made.folder / ".bisectperf", made.folder)
    before = state.read().samples
    assert made("resume", hook=partial(die_at_write, "invocation", moment, 0)).status == -9
    assert state.read().samples == before
    made.assert_found(made("resume"))


def test_a_stored_test_of_a_patch_keeps_its_runs_when_another_is_added(project):
    made = project()
    state = restore("2-patch", made.folder / ".bisectperf", made.folder)
    before = made.report()["patch_tests"]
    made.write("other.diff", git(made.tree, "diff", "c21", "c20", "--", "stamp") + "\n")
    assert made("test-patch", "other.diff", "--trust").status == 3
    assert made.report()["patch_tests"][0] == before[0] and len(state.read().follow_ups) == 2


def test_stored_settings_may_have_a_key_that_their_builder_ignored(tmp_path):
    state = restore("1-finished", tmp_path)
    with contextlib.closing(sqlite3.connect(state.journal_file)) as database, database:
        database.execute(
            "update records set data = json_set(data, '$.settings.build.jobs', 4) where kind = 'sitting'"
        )
    assert config.restore(state.read().invocations[-1].settings).build.kind == "command"


def test_there_is_one_of_every_format():
    assert {int(path.name.partition("-")[0]) for path in STORED} == set(range(1, FORMAT + 1))
