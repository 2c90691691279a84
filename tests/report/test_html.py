"""The HTML report and its plots."""

import itertools
import json
import re
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

from matplotlib.lines import Line2D

from bisectperf import model
from bisectperf.report.plots import appearance, axes_and_export, drawing
from tests.report.test_foreign_text import MARKUP
from tests.support.journals import Story

QUIET_BROWSER = (
    *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def load(folder, page, *more_flags):
    """The page as Chromium has it, its console messages, and the addresses that it asked for."""
    (folder / "page.html").write_text(page)
    flags = (
        f"--user-data-dir={folder}/profile",
        f"--log-net-log={folder}/net.json",
        "--enable-logging=stderr",
    )
    command = [*QUIET_BROWSER, *flags, *more_flags, "--dump-dom", (folder / "page.html").as_uri()]
    ended = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    # The browser's own requests have no page as their initiator.
    told = [event.get("params", {}) for event in json.loads((folder / "net.json").read_text())["events"]]
    asked = {one["url"] for one in told if "url" in one and one.get("initiator") in ("null", "file://")}
    return ended.stdout, re.findall(r":CONSOLE.*", ended.stderr), asked


def test_chromium_loads_it_without_an_error_or_a_request(tmp_path):
    page = Story(tmp_path, subject=MARKUP).bisect()("html")
    dom, console, asked = load(tmp_path, page)
    assert (console, asked) == ([], set())
    assert dom.count("<svg") == 5 and "<script" not in dom and "&lt;script&gt;" in dom
    assert not re.search(r'(src|href)="(?!#|data:)|url\((?!#)', page)


def test_the_browser_check_would_notice(tmp_path):
    _, console, asked = load(tmp_path, '<svg viewBox="x"></svg><img src="http://localhost/a.png">')
    assert console and asked == {"http://localhost/a.png"}


def test_forty_kernels_stay_readable(tmp_path):
    story = Story(tmp_path, last=39, culprit=20).bisect(between=[*range(1, 19), *range(21, 39)], runs=1)
    with axes_and_export.style():
        drawn = {plot.name: plot for plot in drawing.draw(story.trail)}
        drawn["history"].figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in drawn["history"].axes.get_yticklabels()]
    assert list(drawn) == ["history", "sides", "iops-over-time", "percentiles-1", "narrowing"]
    assert len(boxes) == 41 and not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))
    assert len(drawn["iops-over-time"].axes.lines) == 41
    assert len(drawn["iops-over-time"].figure.legends[0].texts) == 7
    assert drawn["percentiles-1"].axes.get_ylabel() == "read.clat (ms)"
    assert all(plot.axes.get_xlabel() for plot in drawn.values())


def test_the_history_is_in_the_order_of_the_commits(tmp_path):
    story = Story(tmp_path).bisect(between=[6, 1])
    order = [story.ids.index(row.subject.commit) for row in appearance.rows(story.trail)]
    assert order == [0, 1, 3, 4, 6, 7, 7]


def test_the_runs_under_other_layouts_can_be_seen(tmp_path):
    story = Story(tmp_path).bisect()
    story.measure(4, layout=2)
    with axes_and_export.style():
        history = next(drawing.draw(story.trail))
    dots = [line for line in history.axes.lines if line.get_gid()]
    assert len(dots) == 6
    assert all(one.get_marker() in Line2D.filled_markers or one.get_markeredgewidth() for one in dots)


def test_a_page_before_the_first_run_and_with_odd_values(tmp_path):
    story = Story(tmp_path)
    assert "measuring the ends" in story("html") and "<svg" not in story("html")
    sample = model.Sample(model.Subject(story.ids[0]), "", "", "one", 0, "ends", 0.0)
    story.add(sample)
    story.add(replace(sample, subject=model.Subject(story.ids[7]), order=1, value=-3.0))
    figures = re.findall("<svg.*?</svg>", story("html").replace("xlink:", ""), re.DOTALL)
    assert [ElementTree.fromstring(svg).get("aria-label") for svg in figures] == [
        "Along the history",
        "Run by run",
    ]
