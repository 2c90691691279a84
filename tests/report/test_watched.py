"""The reports of a watched branch."""

import csv
import io
import re
import shutil

import pytest

from bisectperf import api
from bisectperf.journal import Journal
from bisectperf.model import Commit, Invocation, Start
from bisectperf.watch_records import Check, Metric, Result, Step
from tests.report.test_foreign_text import MARKUP
from tests.report.test_html import load
from tests.report.test_profile import profiled
from tests.session.test_watch import Branch
from tests.support.repos import git

SECRET = "s3cr3tT0kenValue"


def made_up(folder, *records, lines=("true",)):
    with Journal(folder / "journal.sqlite") as journal:
        journal.append(Start("id", "tree", "a", "a", "main", "main", 0, "", "higher", kind="watch"))
        for line in lines:
            settings = {"benchmark": {"line": line}}
            journal.append(Invocation(0, "1", "host", (), "", overrides={}, settings=settings))
        journal.append(*records)
    return lambda name, **more: api.report(name, folder, **more).decode()


def night(number, results, conditions=""):
    ends = (f"{number - 1:040}", f"{number:040}")
    return Check(number, "tip", *ends, results, in_pass=number, conditions=conditions, folder="passes/one")


def test_the_page_has_the_open_alerts_first_and_marks_what_happened(tmp_path):
    def moved(value, change, commit):
        return {MARKUP: Result("moved", value, steps=(Step(change, change < 0, commit * 40),))}

    report = made_up(
        tmp_path,
        Commit("c" * 40, MARKUP, author=MARKUP),
        Metric(MARKUP, 1, "true", "before", "", "higher"),
        night(1, {MARKUP: Result("flat", 7.0)}),
        Metric(MARKUP, 2, "true", "after", "", "higher"),
        night(2, moved(50.0, -0.5, "a")),
        night(3, moved(100.0, 1.0, "b")),
        night(4, {MARKUP: Result("failed", cause=MARKUP)}),
        night(5, moved(80.0, -0.2, "c"), conditions="other"),
    )
    page = report("html")
    dom, console, asked = load(tmp_path, page)
    assert (console, asked) == ([], set()) and "<script" not in dom and "&lt;script&gt;" in dom
    order = re.findall(r'<article id="(.*?)" class="(.*?)"|<h2 id="history"', page)
    assert [state for _, state in order] == ["open", "", "fixed", "improvement"]
    assert set(re.findall('href="#(change.*?)"', page)) == {id for id, _ in order if id}
    latest, earlier = re.findall(r'<path class="breaks" d="(.*?)"/><path d="(.*?)"', page)
    assert latest == ("M4.5 0v100", "M2 100 3 0h0M5 40h0") and earlier == ("", "M1 50h0")
    assert 'class="failures" d="M4 ' in page


def test_an_alert_unfolds_to_its_profile(tmp_path):
    story = profiled(tmp_path / "passes/one")
    with Journal(story.trail.folder / "journal.sqlite") as journal:
        journal.append(*story.records)
    slow = Result("moved", 5.0, steps=(Step(-0.25, True, story.ids[4]),))
    page = made_up(tmp_path, night(1, {"fio": slow}))("html")
    report = page.partition("<summary>The report")[2]
    assert f"The first bad commit is {story.ids[4]}" in report
    assert "on a CPU in" in report and "vmstat.pgfault" in report and "<img" not in page


def test_one_benchmark_and_csv(tmp_path):
    slow = Result("moved", 5.0, steps=(Step(-0.5, True, "a" * 40),))
    report = made_up(
        tmp_path,
        night(1, {"=read": Result("flat", 1.0), "write": slow}),
        night(2, {"=read": Result("failed"), "write": Result("flat", 6.0)}),
    )
    rows = [(row["benchmark"], row["value"]) for row in csv.DictReader(io.StringIO(report("csv")))]
    assert rows == [("'=read", "1.0"), ("write", "5.0"), ("write", "6.0")]
    assert "main, in =read: no open alerts" in report("text", benchmark="=read")
    page = report("html", benchmark="write")
    assert "1 open alert" in page and "=read" not in page
    with pytest.raises(api.UsageError, match="no benchmark named 'writ'"):
        report("text", benchmark="writ")


@pytest.mark.parametrize("name", ["text", "markdown", "json", "csv", "html"])
def test_the_secret_of_an_earlier_line_is_withheld(tmp_path, name):
    line = f"load --password={SECRET}"
    failed = Result("failed", 1.0, cause=f"{SECRET} is refused")
    document = made_up(tmp_path, night(1, {f"load-{SECRET}": failed}), lines=[line, "true"])(name)
    assert "WITHHELD" in document and SECRET[:6] not in document


def test_the_reports_of_commits_that_the_branch_has_lost(tmp_path):
    branch = Branch(tmp_path, ["read"])
    first = git(branch.tree, "rev-parse", "HEAD")
    kept = branch.commit("Cache it", read_a=1.5)
    dropped = branch.commit("Batch it", read_b=1.5)
    branch.watch(0)
    git(branch.tree, "reset", "-q", "--hard", kept)
    branch.commit(), branch.watch(5)
    git(branch.tree, "reset", "-q", "--hard", first)
    branch.watch(5)

    for commit, words in ((dropped, "It was dropped"), (kept, "It was set back")):
        mail = " ".join(branch("report", "--format", "email", "--culprit", commit).out.split())
        assert re.match(rf"Subject: \[REGRESSION\] [^.]* falls by 3\d\.\d% without {commit[:12]}", mail)
        assert words in mail and "Fixes:" not in mail and f"introduced: {commit[:12]} " not in mail
        assert commit in branch("report", "--culprit", commit, "--benchmark", "read").out
    assert branch("report", "--format", "html").out.count("Before and after") == 2
    shutil.rmtree(tmp_path / ".bisectperf/passes")
    assert branch("report", "--format", "html").out.count("no longer in the state folder") == 2


def test_the_secret_of_a_script_is_withheld_from_a_cause(tmp_path):
    branch = Branch(tmp_path, ["read"])
    branch.write("level", f'#!/bin/sh\nPASSWORD={SECRET}\necho "error: $PASSWORD is refused" >&2; exit 1\n')
    branch.watch(4)
    page = branch("report", "--format", "html").out
    assert "WITHHELD is refused" in page and SECRET not in page
