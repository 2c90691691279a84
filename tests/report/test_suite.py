"""The reports of a suite, and those for a CI system."""

import csv
import email
import email.policy
import io
import json
import re
import tarfile
from dataclasses import replace

import junitparser
import pytest
import yaml
from markdown_it import MarkdownIt

from bisectperf import model, report
from bisectperf.errors import UsageError
from bisectperf.hunk_records import Hunk, Narrowed
from bisectperf.model import Subject
from bisectperf.profile_records import Profile, Share
from bisectperf.report.content import results
from bisectperf.report.formats import bisect_log, text
from bisectperf.report.plots import axes_and_export, drawing
from bisectperf.report.redaction import Redactor
from tests.report.test_foreign_text import CONTROLS, MARKUP
from tests.report.test_html import load
from tests.support.journals import Story, around
from tests.support.suite_journals import IDS, NEW, OLD, SuiteStory

NAMES = ["pipe", "hackbench", "fork", "mmap", "fsync", "tcp", "odd", "noisy", "late"]


@pytest.fixture
def story(tmp_path):
    story = SuiteStory(tmp_path, NAMES, times=["hackbench"], assumed=["odd"])
    story.bisected("pipe").bisected("hackbench", {3: 0.31}).bisected("fork", {3: -0.1, 6: -0.2})
    story.bisected("mmap", {3: 0.5}).bisected("fsync", {5: 0.4}).bisected("odd", {2: -0.2})
    story.bisected("noisy", outcome="inconclusive").failed("tcp", "unable to connect")
    return story.conclude("unfinished", 3, 6, 2, 5)


@pytest.fixture
def gate(tmp_path):
    story = SuiteStory(tmp_path, NAMES, (OLD, NEW), times=["hackbench"], assumed=["odd"], gate=True)
    story.compared("pipe", 0).compared("hackbench", 0.3, layouts=6).compared("fork", 0.1)
    story.compared("mmap", -0.06, is_layout=True).compared("odd", 0.2).compared("noisy", None)
    story.compared("late", 0, outcome="unfinished").failed("tcp", "unable to connect")
    return story.compared("fsync").failed("fsync", "no disk", OLD).conclude("compared")


def mail_of(story, **options):
    return email.message_from_string(story("email", **options), policy=email.policy.default)


def bundle_of(trail):
    with tarfile.open(fileobj=io.BytesIO(report.render("bundle", trail))) as tar:
        return {one.name.partition("/")[2]: tar.extractfile(one).read() for one in tar}


def cases_of(document):
    (suite,) = junitparser.JUnitXml.fromstring(document.encode())
    counts = (suite.tests, suite.failures, suite.errors, suite.skipped)
    suite.update_statistics()
    assert counts == (suite.tests, suite.failures, suite.errors, suite.skipped)
    return {(one.classname, one.name): "".join(type(kind).__name__ for kind in one.result) for one in suite}


def test_each_benchmark_of_a_bisection_has_a_state(story):
    assert [(one.name, one.state, one.way) for one in results.of(story.trail)] == [
        ("fork", "found", "worse"),
        ("hackbench", "found", "worse"),
        ("odd", "found", "lower"),
        ("mmap", "found", "better"),
        ("fsync", "found", "better"),
        ("tcp", "failed", ""),
        ("noisy", "undecided", ""),
        ("late", "unfinished", ""),
        ("pipe", "flat", ""),
    ]


def test_only_what_is_shown_to_be_no_worse_is_an_all_clear(gate):
    assert {one.name: one.state for one in results.of(gate.trail)} == {
        "hackbench": "worse",
        "fork": "better",
        **dict.fromkeys(["pipe", "mmap"], "same"),
        **dict.fromkeys(["odd", "noisy", "late"], "undecided"),
        **dict.fromkeys(["tcp", "fsync"], "failed"),
    }


@pytest.mark.parametrize(
    ("change", "assumed", "verdict"),
    [(-0.2, [], "A regression in"), (0.2, [], "No regression in"), (0.2, ["b"], "No verdict on")],
)
def test_the_verdict_of_a_gate(tmp_path, change, assumed, verdict):
    story = SuiteStory(tmp_path, "ab", (OLD, NEW), assumed=assumed, gate=True)
    story.compared("a", 0).compared("b", change).conclude("compared")
    for trail in (story.trail, story.trail.of("b")):
        assert text.answer(trail).startswith(f"{verdict} HEAD against master: ")
        assert report.render("markdown", trail).decode().startswith(f"### {verdict} HEAD against master: ")


def test_the_table(story):
    answer = text.answer(story.trail)
    assert max(map(len, answer.splitlines())) <= 79
    flowing = " ".join(answer.split())
    assert flowing.startswith("Unfinished: 1 of 9 benchmarks left.")
    assert f"hackbench +31.0% +30.0% to +32.0% worse: {IDS[3][:12]} odd" in flowing
    assert "flat, under 4.0%" in flowing and "v6.7 fails the benchmark: unable to connect" in flowing
    assert flowing.count("The guest is emulated.") == 1 and "For odd: Which way of ops" in flowing


def test_a_mail_is_about_one_culprit_with_all_that_it_moves(story):
    mail = mail_of(story)
    body = mail.get_content()
    assert mail["Subject"].startswith(f"[REGRESSION] time of hackbench rises by 31.0% with {IDS[3][:12]}")
    assert mail["To"] == "Author 3 <author3@example.org>"
    assert re.findall(r"^  (\w+) +(worse|better) ", body, re.MULTILINE) == [
        ("hackbench", "worse"),
        ("fork", "worse"),
        ("mmap", "better"),
    ]
    assert set(re.findall(r"\./run (\w+)", body)) == {"hackbench", "fork", "mmap"}
    assert body.count("Fixes:") == 1 and f"first bad commit: [{IDS[3]}]" in body

    other = mail_of(story, culprit=IDS[6][:8].upper())
    assert other["To"] == "Author 6 <author6@example.org>"
    assert (
        f"#regzbot introduced: {IDS[6]}" in other.get_content() and other.get_content().count("Fixes:") == 1
    )
    assert mail_of(story, culprit=IDS[5])["Subject"].startswith("Backport request: ")
    assumed = mail_of(story, culprit=IDS[2])
    assert not assumed["To"] and not re.search("worse|REGRESSION", assumed.as_string())
    assert mail_of(story, culprit=IDS[2], better="higher")["Subject"].startswith("[REGRESSION]")
    with pytest.raises(UsageError, match="names no culprit"):
        story("email", culprit=IDS[4])


def test_a_direction_is_stated_only_where_it_was_assumed(story):
    ways = {one["name"]: one["way"] for one in json.loads(story("json", better="lower"))["benchmarks"]}
    assert (ways["odd"], ways["fork"], ways["hackbench"]) == ("better", "worse", "worse")
    config = yaml.safe_load(story("text", better="lower").partition("bisectperf.yaml:")[2])["benchmarks"]
    assert {name: keys["better"] for name, keys in config.items() if "better" in keys} == {"odd": "lower"}


def test_a_regression_without_a_culprit_goes_to_the_list(tmp_path):
    story = SuiteStory(tmp_path, "ab").bisected("a").bisected("b", {3: -0.2}, "unfinished")
    mail = mail_of(story)
    assert mail["Subject"].startswith("[REGRESSION] 2 benchmarks") and "regressions@" in mail["To"]
    assert cases_of(story("junit")) == {("v6.6..v6.7", "b"): "Failure", ("v6.6..v6.7", "a"): ""}


def test_a_culprit_has_the_profiles_and_hunks_of_its_benchmarks(story):
    own = story.trail.of("mmap")
    runs = [tuple(run for run in own.samples if run.subject.commit == commit) for commit in IDS[2:4]]
    own.add(Profile(Subject(IDS[2]), Subject(IDS[3]), *runs, functions=(Share("do_mmap", 0.4, 0.1),)))
    found = model.Summary("found", hunks=model.FoundHunks(((0,),), 0.99))
    own.add(Narrowed(IDS[3], "id", "diff", 3, 1, summary=found, hunks=(Hunk("mm/mmap.c", 7, lines=("+x",)),)))
    for document in (text.answer(story.trail), *map(story, ("text", "markdown", "email", "html"))):
        assert "do_mmap" in document and "mm/mmap.c:7" in document
    assert "do_mmap" not in story("email", culprit=IDS[6])
    document = json.loads(story("json"))
    assert document["profile"]["benchmark"] == "mmap"
    assert document["culprits"][0]["benchmarks"][2]["hunks"][0]["file"] == "mm/mmap.c"


def test_an_option_is_given_once_with_the_benchmarks_that_it_moves(tmp_path):
    story, option = (
        SuiteStory(tmp_path, "abc").bisected("a"),
        model.Option("cmdline", "pti", "off", "on", (), ()),
    )
    found = model.OptionCulprit(option, 0.99, around(-0.2), OLD, NEW)
    for name in "bc":
        story.add(
            model.Summary("found", improved=False, change=found.change, options=(found,), benchmark=name)
        )
    story.add(model.Summary("found", options=(found,)))
    for document in map(story, ("text", "email")):
        assert document.count("worse: pti") == 2 and "Options have moved b and c." in document
        assert document.count("The change comes from the boot option pti") == 1
    assert [one["options"] for one in json.loads(story("json"))["benchmarks"]] == [[], ["pti"], ["pti"]]


def test_a_lone_revision_has_its_medians(tmp_path):
    story = SuiteStory(tmp_path, "ab", (OLD,)).compared("a").failed("b", "no disk", OLD).conclude("compared")
    answer = text.answer(story.trail)
    assert re.search(r"^  a +(99|100)\.\d+ +4$", answer, re.MULTILINE) and "no disk" in answer


def test_json_and_csv(story, gate):
    document = json.loads(story("json"))
    assert [one["commit"] for one in document["culprits"]] == [IDS[3], IDS[6], IDS[2], IDS[5]]
    moved = {one["name"]: one["change"] for one in document["culprits"][0]["benchmarks"]}
    assert moved == {"hackbench": 0.31, "fork": -0.1, "mmap": 0.5}
    each = {one["name"]: one for one in document["benchmarks"]}
    assert (each["fork"]["line"], each["fork"]["culprits"]) == ("./run fork", [IDS[3], IDS[6]])
    assert each["fork"]["change"] == pytest.approx(-0.28)
    outcomes = [each[name]["outcome"] for name in ("fork", "pipe", "noisy", "late", "tcp")]
    assert outcomes == ["found", "no-difference", "inconclusive", "unfinished", "failed"]
    assert document["metric"] is document["change"] is document["trail"] is None
    expected = [(run.benchmark, run.value) for run in story.trail.samples]
    assert [(one["benchmark"], one["value"]) for one in document["samples"]] == expected
    rows = csv.DictReader(io.StringIO(story("csv")))
    assert [(row["benchmark"], float(row["value"])) for row in rows] == expected
    subjects = json.loads(gate("json"))["benchmarks"][1]["subjects"]
    assert [(one["name"], one["state"]) for one in subjects] == [("master", None), ("HEAD", "worse")]


def test_the_log_is_that_of_one_benchmark(story):
    comment, _, log = bisect_log.render(story.trail).partition("\n")
    assert "hackbench" in comment and log == bisect_log.render(story.trail.of("hackbench"))


def test_the_bundle_has_a_mail_for_each_culprit(story):
    files = bundle_of(story.trail)
    for number in (3, 6, 2, 5):
        assert files[f"mails/{IDS[number][:12]}.eml"].decode() == story("email", culprit=IDS[number])
    assert set(yaml.safe_load(files["inputs/bisectperf.yaml"])["benchmarks"]) == set(NAMES)
    assert "plots/suite.png" in files


@pytest.mark.parametrize("subjects", [(), (OLD, NEW), (OLD,)])
def test_every_format_takes_a_suite_that_has_only_begun(tmp_path, subjects):
    story = SuiteStory(tmp_path, ["one", "two"], subjects)
    assert "Unfinished" in text.answer(story.trail) and bisect_log.render(story.trail)
    assert all(report.render(name, story.trail) for name in report.FORMATS)
    assert set(cases_of(story("junit")).values()) == {"Skipped"}


def test_junit(tmp_path, story, gate):
    kinds = {"hackbench": "Failure", "tcp": "Error"} | dict.fromkeys(["odd", "noisy", "late"], "Skipped")
    expected = dict.fromkeys(NAMES, "") | kinds
    assert {name: kind for (_, name), kind in cases_of(story("junit")).items()} == expected | {
        "fork": "Failure"
    }
    assert cases_of(gate("junit")) == {
        ("HEAD", name): kind for name, kind in (expected | {"fsync": "Error"}).items()
    }
    assert list(cases_of(Story(tmp_path).bisect()("junit")).values()) == ["Failure"]
    three = (
        SuiteStory(tmp_path, "ab", (OLD, Subject(IDS[3]), NEW))
        .compared("a", 0, -0.2)
        .compared("b", 0.2, None)
    )
    assert cases_of(three("junit")) == {
        ("HEAD", "a"): "",
        ("next", "a"): "Failure",
        ("HEAD", "b"): "",
        ("next", "b"): "Skipped",
    }


HOSTILE = [MARKUP, f"a{CONTROLS}\n\ufffe\uffff", "]]> \"'</details>", "!12 GH-3 %4 &5", "\udc80", "\udc81"]
HOSTILE += ["long " * 1000 + end for end in "12"]


@pytest.mark.parametrize("subjects", [(), (OLD, NEW)])
def test_hostile_names_stay_text(tmp_path, subjects):
    story = SuiteStory(tmp_path, dict.fromkeys(HOSTILE, MARKUP + CONTROLS), subjects)
    for name in HOSTILE[1:]:
        story.compared(name, -0.2) if subjects else story.bisected(name, {3: -0.2})
    story.failed(HOSTILE[0], "\n".join(HOSTILE))
    story.conclude("compared") if subjects else story.conclude("inconclusive", 3)
    cases = cases_of(story("junit"))
    assert sorted(cases.values()) == ["Error", *["Failure"] * 7]
    assert {name for _, name in cases} >= {MARKUP, HOSTILE[2]}
    for name in ("text", "markdown", "email", "html", "json", "csv"):
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", story(name))
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(story("markdown"))
    assert not set(re.findall(r"<(\w+)", page)) & {"a", "script", "em", "s", "img"}
    assert page.count("<details>") == page.count("</details>")
    outside_code = re.sub(r"<code>.*?</code>", "", page, flags=re.DOTALL)
    assert not re.search("@all|#1|www" + "|!12|GH-3|%4|&amp;5" * bool(subjects), outside_code)


def test_a_comment_shows_only_what_matters(gate):
    shown, _, folded = gate("markdown").partition("<details>")
    assert shown.startswith("### A regression in HEAD against master: 1 worse, ")
    assert set(re.findall(r"^\| \**(\w+)", shown, re.MULTILINE)) == {"benchmark", *NAMES} - {"pipe", "mmap"}
    assert "| mmap | -6.0% | -7.0% to -5.0% | same in other layouts |" in folded
    assert folded.endswith("</details>\n") and "--fail-if-worse" in folded


def test_secrets_are_withheld_for_every_benchmark(tmp_path):
    lines = {
        "redis-k7Qzw-Xv92p": "redis-benchmark -a 'k7Qzw!Xv92p'",
        "redis-m3Rty.Bn55": "redis-benchmark -a 'm3Rty.Bn55q'",
        "options": "./run options",
        "gen-token": "./run tokens",
        "env": "mysql -p$P",
    }
    env = {"options": {"DB_PASSWORD": "zz9Plural"}, "env": {"P": "alpha7Centauri"}}
    env |= {f"b{number}": {"API_TOKEN": f"t0ken-{number}-x"} for number in range(210)}
    story = SuiteStory(tmp_path, lines | {name: "./run" for name in env if name not in lines}, env=env)
    secrets = ["k7Qzw!Xv92p", "m3Rty.Bn55q", *(value for own in env.values() for value in own.values())]
    output = story.write("boots/output.txt", " ".join(secrets))
    for name in lines:
        story.bisected(name, {3: -0.2}, output=output)
    story.add(replace(story.trail.boots[0], id="0123456789ab-redis-m3Rty-Bn55-2"))
    story.failed("b0", " ".join(secrets[:6])).conclude("inconclusive", 3)
    for trail in (story.trail, story.trail.of("redis-k7Qzw-Xv92p")):
        files = bundle_of(trail) | {"junit": report.render("junit", trail)}
        for name, data in files.items():
            assert not re.search(rb"k7Qzw|Xv92|m3Rty|Bn55|Plural|Centauri|t0ken", data), name
        assert files["boots/output.txt"].count(b"WITHHELD") == len(secrets)
        assert yaml.safe_load(files["inputs/bisectperf.yaml"])["benchmarks"]
    each = json.loads(story("json"))["benchmarks"]
    assert len({one["name"] for one in each}) == 215 and each[3]["line"] == "./run tokens"


def large(folder, size):
    story = SuiteStory(folder, [f"stress-ng-{number}" for number in range(size)])
    for number, name in enumerate(story.lines):
        story.add(replace(story.trail.boots[0], id=f"alone-{number}"))
        story.bisected(name, {3: -0.1 - number / 1000} if number % 30 == 0 else {})
    return story.conclude("found", 3)


def test_300_benchmarks_stay_readable(tmp_path):
    story = large(tmp_path, 300)
    answer = text.answer(story.trail)
    assert answer.count("\n") < 40 and "The rest: 290 flat; the largest limit is 4.0%." in answer
    assert story("text").count("flat, under 4.0%") == 290
    with axes_and_export.style():
        plot = next(drawing.draw(story.trail))
    assert len(plot.axes.lines) == 301 and len(plot.axes.get_yticks()) == 10 and plot.height_inches < 7


def test_the_comment_on_300_benchmarks_is_not_too_long_to_post(tmp_path):
    lines = {f"stress-ng-{number}": f"stress-ng {'--flag ' * 20}{number}" for number in range(300)}
    story = SuiteStory(tmp_path, lines, (OLD, NEW))
    for name in lines:
        story.compared(name, 0)
    comment = story.conclude("compared")("markdown")
    assert comment.count("same, under 5.0%") == 300 and len(comment) < 30_000


def test_redacting_takes_no_more_steps_for_each_of_300_benchmarks(tmp_path, monkeypatch):
    steps, copy = [], Redactor._copy
    monkeypatch.setattr(Redactor, "_copy", lambda *arguments: steps.append(1) or copy(*arguments))
    for_each = []
    for size in (30, 300):
        steps.clear()
        large(tmp_path, size)("csv")
        for_each.append(len(steps) / size)
    assert for_each[1] <= for_each[0]


def test_chromium_loads_the_page(tmp_path, story):
    dom, console, asked = load(tmp_path, story("html"))
    assert (console, asked) == ([], set())
    assert dom.count("<svg") == 5 and "<title>hackbench: +31.0% (95% interval" in dom
