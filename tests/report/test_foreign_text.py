"""Text from commits and guests stays text."""

import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from bisectperf.journal import Trail
from bisectperf.report import stored_files
from tests.support.journals import Story

MARKUP = (
    "=1+1 <script>alert(1)</script> [a](b) *c* _d_ `e` ``` | $\\frac$ &amp; @all #1 www.example.org ~~f~~"
)
CONTROLS = "\x1b[2J\x1b]0;title\x07\r\x00\u202e\udcff"


@pytest.fixture
def story(tmp_path):
    story = Story(tmp_path, subject=MARKUP + CONTROLS)
    story.skip(2, MARKUP + CONTROLS)
    story.measure(3)
    story.measure(4, says=MARKUP + CONTROLS)
    story.conclude()
    return story


@pytest.mark.parametrize("name", ["text", "markdown", "email", "html", "json", "csv"])
def test_nothing_that_a_terminal_obeys(story, name):
    document = story(name)
    assert "alert(1)" in document
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", document)


def test_markdown_shows_markup_as_it_was_written(story):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(story("markdown"))
    ours = {"h1", "h2", "p", "strong", "ul", "li", "blockquote", "pre", "code", "br"}
    assert set(re.findall(r"<(\w+)", page)) == ours | {"table", "thead", "tbody", "tr", "th", "td"}
    shown = MARKUP.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    cells = [re.sub("<[^>]*>", "", cell) for cell in re.findall("<td>(.*)</td>", page)]
    assert sum(cell.startswith(shown) for cell in cells) == 5
    assert "<code>@all</code>" in page


def test_a_spreadsheet_finds_no_formula(story):
    assert {row["subject"][:5] for row in csv.DictReader(io.StringIO(story("csv")))} == {"'=1+1"}


def test_json_keeps_the_text_and_is_utf8(story):
    subject = json.loads(story("json"))["culprits"][0]["subject"]
    assert subject.encode().decode().startswith(MARKUP)


def test_a_name_or_link_that_leaves_the_state_folder_is_void(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "outside").write_text("private")
    (tmp_path / "state/link").symlink_to(tmp_path / "outside")
    trail = Trail(folder=tmp_path / "state")
    assert [stored_files.text(trail, name) for name in ("link", "../outside", f"{tmp_path}/outside")] == [
        None
    ] * 3
