"""A report gives one figure for a change, and says what each is of where there really are several."""

import html
import io
import json
import re
import tarfile
from dataclasses import replace

import pytest

from bisectperf import model, report
from bisectperf.model import Estimate, Subject
from bisectperf.report import number_format
from bisectperf.report.formats import text
from tests.released.test_journals import STORED, restore
from tests.support.journals import Story, around

FIGURE = re.compile(r"(?<![\w.])(?:x([\d.]+)\b|([\d.]+)-fold|([-+]?[\d.]+)%)")
# These percentages are bounds, or are about something other than the size of the change.
NO_CHANGE = re.compile(
    r"\(95% interval .*?\)|95% interval|takes back .*?\)|(share|probability|vary by|under|larger than)"
    r"\W+(over )?[\d.]+%"
)


def documents(trail):
    """Returns the prose of every format and of the terminal, without markup, plots or line breaks."""
    with tarfile.open(fileobj=io.BytesIO(report.render("bundle", trail))) as archive:
        files = {entry.name.partition("/")[2]: archive.extractfile(entry).read() for entry in archive}
    names = ("report.txt", "report.md", "report.eml", "report.html", "README.txt")
    found = {name: files[name].decode() for name in names}
    page = re.sub(r"<(style|svg)\b.*?</\1>", "", found["report.html"], flags=re.DOTALL)
    found["report.html"] = html.unescape(re.sub("<[^>]*>", " ", page))
    found["report.md"] = re.sub(r"[*|\\]", " ", found["report.md"])
    found["terminal"] = text.answer(trail)
    found["headline in JSON"] = json.loads(files["report.json"])["headline"]
    return {name: " ".join(document.split()) for name, document in found.items()}


def figures(document, near):
    """Returns the sizes of all stated changes that a reader could take for one of about this size."""
    found = set()
    for factor, fold, percent in FIGURE.findall(NO_CHANGE.sub("", document)):
        size = abs(float(percent)) / 100 if percent else float(factor or fold) - 1
        if size == pytest.approx(abs(near), rel=0.3):
            found.add(round(size, 6))
    return found


def only_deciding_metric(story):
    story.set_metrics(lambda sample: {})
    return story


def conclude(story, own, whole, **culprit):
    """Gives the culprit and the ends estimates that differ from each other and from the medians."""
    (found,) = story.trail.summary.culprits
    culprit = {"change": own, "parents": dict.fromkeys(found.parents, own)} | culprit
    story.summarise("found", culprits=(replace(found, **culprit),), change=whole)


@pytest.mark.parametrize(("factor", "own", "whole"), [(0.42, -0.576, -0.593), (3.3, 2.24, 2.41)])
def test_a_culprit_that_explains_all_has_one_figure(tmp_path, factor, own, whole):
    story = only_deciding_metric(Story(tmp_path, factor=factor).bisect())
    conclude(story, around(own), around(whole))
    for name, document in documents(story.trail).items():
        assert figures(document, own) == {abs(own)}, name
    found = json.loads(story("json"))
    assert found["culprits"][0]["change"] == found["culprits"][0]["moved"][0]["change"] == own
    assert found["change"] == whole


@pytest.mark.parametrize("name", [path.stem for path in STORED if path.stem != "1-comparison"])
def test_a_stored_journal_has_one_figure(tmp_path, name):
    trail = restore(name, tmp_path).read()
    found = json.loads(report.render("json", trail))
    change = [found, *found["subjects"], *found["options"], *found["culprits"]][-1]["change"]
    stated = {name: figures(document, change) for name, document in documents(trail).items()}
    # A comparison of one metric states its change only as a ratio.
    expected = set() if trail.start.is_comparison else {abs(round(change, 3))}
    assert stated == dict.fromkeys(stated, expected)
    assert all(one["moved"][0]["change"] == one["change"] for one in found["culprits"])


def test_the_same_metric_in_another_unit_has_the_same_figure(tmp_path):
    story = Story(tmp_path).bisect()
    story.set_metrics(lambda sample: sample.metrics | {"bw": round(4096 * sample.value)})
    conclude(story, around(-0.231), around(-0.24))
    moved = {one["name"]: one for one in json.loads(story("json"))["culprits"][0]["moved"]}
    assert moved["bw"]["change"] == moved["read.iops"]["change"] == -0.231
    latency = moved["read.clat.p50"]
    assert latency["change"] == pytest.approx(latency["after"] / latency["before"] - 1)


def test_a_merge_is_shown_against_the_parent_that_its_figure_is_of(tmp_path):
    story = Story(tmp_path).bisect(between=[2])
    parents = {story.ids[2]: around(-0.262), story.ids[3]: around(-0.231)}
    story.add(replace(story.trail.commits[story.ids[4]], parents=tuple(parents)))
    conclude(story, around(-0.231), around(-0.24), parents=parents, interaction=True)
    assert json.loads(story("json"))["culprits"][0]["moved"][0]["change"] == -0.231
    assert f"parent {story.ids[3][:12]}" in story.flowing()
    assert f"against {story.ids[2][:12]}: -26.2%" in story.flowing()


@pytest.mark.parametrize("share", [0.4, 1.0], ids=["a part", "marks that the runs do not confirm"])
def test_figures_that_really_differ_say_what_they_are_of(tmp_path, share):
    story = Story(tmp_path).bisect()
    conclude(story, around(-0.231), around(-0.48), share=share)
    for document in (story.flowing("text"), story.flowing("email")):
        assert "-23.1% (95% interval -24.1% to -22.1%), from this commit alone" in document
        assert "The whole change between them is -48.0%" in document
        assert ("share 40% of the whole change" in document) == (share < 1)
    assert "(bad), fio read.iops falls by 48.0% in all." in story.flowing("email")


def test_before_the_search_has_a_figure_the_table_has_none(tmp_path):
    story = Story(tmp_path)
    story.measure(0)
    story.measure(7)
    assert figures(only_deciding_metric(story).flowing(), near=-0.25) == set()


def test_the_tables_of_a_comparison_agree_with_its_ratio(tmp_path):
    story = Story(tmp_path)
    old, new = subjects = Subject(story.ids[0]), Subject(story.ids[7])
    story.add(replace(story.trail.start, subjects=subjects))
    story.measure(0)
    story.measure(7)
    story.add(model.Summary("compared", comparisons=(model.Comparison(new, old, around(-0.231), True),)))
    for name, document in documents(only_deciding_metric(story).trail).items():
        if name.startswith("report."):
            assert " 0.769 " in document and figures(document, -0.231) == {0.231}, name


@pytest.mark.parametrize("change", [-0.576, -0.004, 0.5, 2.244, 11.26, 1234.5, 1e12])
def test_a_change_has_the_same_digits_in_words(change):
    digits = number_format.change_with_interval(Estimate(change, 0, 0)).split()[0].lstrip("x+-")
    assert re.fullmatch(
        rf"(rises|falls) (by )?{re.escape(digits)}(-fold)?", number_format.change_in_words(change)
    )
