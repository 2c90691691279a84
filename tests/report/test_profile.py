"""Profiles in the reports, and the flame graph in a real browser."""

import json
import re
from dataclasses import replace
from html import unescape

import pytest

from bisectperf import model
from bisectperf.model import Recording
from bisectperf.profile_records import CounterChange, Profile, Share
from tests.report.test_html import load
from tests.support.journals import Story, around

HOSTILE = "</script><img src=http://localhost/a onerror=alert(1)>"
# It stands in for the user. The page's own policy would not let it run, so the test takes that out.
USER = """<script>
const figure = document.querySelector("figure.flame"), form = figure.querySelector("form"), seen = {};
const frame = (name) => [...figure.querySelectorAll("g.frame")].find((g) => g.getAttribute("name") === name);
const wait = () => new Promise((done) => setTimeout(done, 200));
(async () => {
  await wait();
  seen.labels = [...figure.querySelectorAll(".d3-flame-graph-label")].map((one) => one.textContent);
  seen.before = frame("slow *").getAttribute("width") / frame("all").getAttribute("width");
  form.search.value = "slo";
  form.search.dispatchEvent(new Event("input"));
  seen.found = [frame("slow *").firstChild.getAttribute("fill"), figure.querySelector("output").textContent];
  frame("slow *").dispatchEvent(new MouseEvent("click"));
  seen.zoomed = frame("slow *").getAttribute("width") / frame("all").getAttribute("width");
  form.kind.value = "Time asleep";
  form.kind.dispatchEvent(new Event("change"));
  seen.asleep = [Boolean(frame("msleep")), Boolean(frame("__cond_resched"))];
  document.title = JSON.stringify(seen);
})();
</script>"""


def profiled(folder, **fields):
    story = Story(folder).bisect(between=[6, 1, 2])
    sides = []
    for place, extra in enumerate(("", f"fio;submit;slow 500000\nfio;submit;{HOSTILE} 100000\n")):
        cpu = story.write(f"boots/{place}-cpu.txt", f"fio;submit 400000\n{extra}")
        sleep = story.write(f"boots/{place}-sleep.txt", "fio;nap;msleep 9000\nfio;copy;__cond_resched 9000\n")
        run = model.Sample(model.Subject(story.ids[3 + place]), "", "", "", 0, "profile", 1, str(place))
        run = replace(run, recording=Recording("cycles", 1, 1), cpu_stacks=cpu, sleep_stacks=sleep)
        sides.append((run,) * 3)
    usual = {
        "functions": (Share("slow", 0, 0.5, touched=True), Share(HOSTILE, 0, 0.1)),
        "counters": (CounterChange("vmstat.pgfault", 100, 900),),
        "change": around(-0.25),
        "touched": ("slow",),
    }
    story.add(Profile(sides[0][0].subject, sides[1][0].subject, *sides, **usual | fields))
    return story


def test_the_flame_graph_loads_offline_and_a_symbol_stays_text(tmp_path):
    story = profiled(tmp_path)
    story.add(replace(story.trail.culprit_info[story.ids[4]], diff=f"@@ -1 +1 @@\n-a\n+\t{HOSTILE}\n"))
    dom, console, asked = load(tmp_path, story("html"))
    assert (console, asked) == ([], set())
    assert dom.count('class="frame"') == 5 and "<img" not in re.sub(r'name="[^"]*"', "", dom)
    assert f'<span class="added">+       {HOSTILE.replace("<", "&lt;").replace(">", "&gt;")}</span>' in dom
    assert re.search(r"<details><summary>Percentiles \(5\).*read.clat.p99.9.*</details>", dom, re.DOTALL)


def test_the_flame_graph_zooms_and_searches(tmp_path):
    page = re.sub(r"<meta http-equiv.*", "", profiled(tmp_path)("html")).replace("</body>", f"{USER}</body>")
    dom, console, _ = load(tmp_path, page, "--virtual-time-budget=5000")
    seen = json.loads(unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert console == [] and (seen["before"], seen["zoomed"]) == (pytest.approx(0.5), pytest.approx(1))
    assert HOSTILE in seen["labels"] and seen["asleep"] == [True, False]
    assert seen["found"] == ["var(--found)", "Matching frames: 1, with 50.0% of the time."]


def test_the_mail_is_short_and_starts_with_all_that_matters(tmp_path):
    story = profiled(tmp_path)
    story.write("inputs/job.fio", "[job]\n" + "rw=randread\n" * 50)
    lines = story("email").partition("Bisect log")[0].splitlines()
    first_screen = "\n".join(lines[lines.index("") :][:24])
    assert len(lines) < 90 and "job.fio" in "".join(lines)
    assert all(part in first_screen for part in ("-25.0%", "on a CPU in slow", "bisectperf compare"))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"options": ("CONFIG_KALLSYMS=y",)}, "with CONFIG_KALLSYMS=y. The change shows in those builds too"),
        ({"options": ("CONFIG_KALLSYMS=y",), "change": around(0)}, "does not show with that config"),
        (
            {"options": ("CONFIG_KALLSYMS=y",), "change": model.Estimate(0, -0.5, 0.5)},
            "vary too much to tell",
        ),
        ({"functions": ()}, "show no change in where the time goes"),
        ({"functions": (Share("other", 0, 0.5),)}, "None of these functions"),
    ],
)
def test_no_more_is_claimed_than_the_profile_shows(tmp_path, fields, said):
    assert said in profiled(tmp_path, **fields).flowing()


def test_long_names_leave_room_for_the_figures(tmp_path):
    story = profiled(tmp_path, names=("/boot/" + "a" * 80, "/boot/" + "b" * 80))
    story.summarise("inconclusive")
    assert re.search(r"on a CPU in +old +new\n +slow +0.0% +50.0% +changed", story("text"))


def test_a_profile_of_other_kernels_stays_out_of_the_mail(tmp_path):
    story = profiled(tmp_path)
    story.culprit = 6
    story.conclude()
    assert "on a CPU in" in story("text") and "on a CPU in" not in story("email")
