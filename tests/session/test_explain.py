"""`explain` on real programs, with the real recorder and this host's kernel."""

import io
import json
import os
import re
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import pytest
import yaml

from bisectperf import api, config
from bisectperf.journal import State
from bisectperf.model import Sample
from bisectperf.session import explain
from tests.session.test_resume import die_at_write
from tests.support import program
from tests.support.repos import make_repository

SOURCE = """\
#include <stdio.h>
#include <unistd.h>

static void spin(long times) __attribute__((always_inline));
static inline void spin(long times) { for (volatile long i = 0; i < times; i++); }

void usual_work(void)
{
	spin(150000000);
}

void planted(void)
{
	%s;
}

int main(void)
{
	usual_work();
	planted();
	printf("%%d\\n", %d);
}
"""
# The program states its result, so that a busy host cannot change the answer of the search.
VERSIONS = [
    ("", 1000),
    ("", 1000),
    ("spin(750000000)", 200),
    ("spin(750000000)", 200),
    ("usleep(900000)", 100),
]

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/proc/sys/kernel/perf_event_paranoid").exists(),
    reason="profiling this host's kernel takes root and perf events",
)


class Program:
    def __init__(self, folder):
        self.folder = folder
        parents = [[], *([number] for number in range(len(VERSIONS) - 1))]
        self.ids = make_repository(
            folder / "tree", parents, lambda number: {"a.c": SOURCE % VERSIONS[number], "stamp": str(number)}
        )
        keys = {
            "tree": "tree",
            "build": {"kind": "command", "command": 'gcc -o "$BISECTPERF_ARTIFACTS/a" a.c'},
            "guest": {"kind": "local"},
            "benchmark": {
                "kind": "command",
                "command": '. ./hook; "$BISECTPERF_ARTIFACTS/a"',
                "better": "higher",
            },
        }
        (folder / "bisectperf.yaml").write_text(yaml.safe_dump(keys))
        (folder / "hook").write_text("")
        self.state = State(folder / ".bisectperf")

    def __call__(self, *args, status=0):
        ended = program.bisectperf(*args, cwd=self.folder)
        assert ended.status == status, ended.err + ended.out
        return ended

    def report(self):
        return json.loads(self("report", "--format", "json").out)


@pytest.fixture
def call(tmp_path):
    return Program(tmp_path)


def test_the_function_that_burns_heads_the_profile_and_no_run_is_a_sample(call):
    call("run", "--good", "c0", "--bad", "c3")
    before = call.report()
    assert before["profile"] is None  # nothing was booted, so this is no kernel's regression

    said = call("explain").out
    after = call.report()
    top = after["profile"]["functions"][0]
    assert (top["name"], top["touched"]) == ("planted", True) and top["old"] < 0.05 < 0.2 < top["new"]
    assert "usual_work" not in [
        one["name"] for one in after["profile"]["functions"]
    ]  # it only has less share
    assert re.search(r"planted +0\.\d% +\d\d\.\d% +changed", said)
    assert (after["profile"]["new"]["commit"], after["profile"]["shows_change"]) == (call.ids[2], True)
    assert after | {"profile": None, "profiles": []} == before

    with tarfile.open(fileobj=io.BytesIO(api.report("bundle", call.state.folder))) as tar:
        (name,) = (
            name for name in tar.getnames() if name.endswith("profiles/1-parent-culprit/cpu-diff.folded")
        )
        assert re.search(r"^a;.*main;planted 0 \d{5,}$", tar.extractfile(name).read().decode(), re.MULTILINE)


def test_a_wait_heads_waits_and_two_revisions_need_no_earlier_run(call):
    with (call.folder / "bisectperf.yaml").open("a") as file:
        file.write("compare: {runs: 1}\n")
    call("explain", "c0", "c4")
    assert len(call.report()["samples"]) == 2
    profile = call.report()["profile"]
    top = profile["waits"][0]
    assert "nanosleep" in top["name"] and top["old"] == 0 and top["new"] > 0.3
    assert not [one for one in profile["functions"] if one["new"] > one["old"] + 0.05]


def test_against_itself_nothing_changes(call):
    said = call("explain", "c2", "c2").out
    profile = call.report()["profile"]
    assert profile["functions"] == profile["waits"] == profile["counters"] == []
    assert "show no change in where the time goes" in " ".join(said.split())


def test_each_subject_of_a_comparison_is_set_against_the_baseline(call):
    call("compare", "c0", "c2", "c4", "--runs", "2")
    said = call("explain", "--runs", "2").out
    assert "Profile of c2 against c0" in said and "Profile of c4 against c0" in said
    assert [one["new"]["name"] for one in call.report()["profiles"]] == ["c2", "c4"]
    assert call.report()["outcome"] == "compared"


def test_a_failure_to_profile_costs_no_answer_and_no_finished_run(call):
    # The fourth run under the recorder fails, and so does each one after it.
    hook = 'if [ -e "$BISECTPERF_SCRATCH/../files/stacks" ]; then echo >> profiled; '
    (call.folder / "hook").write_text(hook + '[ "$(wc -l < profiled)" -le 3 ] || [ -e mended ] || exit 9; fi')
    ended = call("run", "--good", "c0", "--bad", "c3", "--explain")
    assert "There is no profile, but the answer stands" in ended.err and call.ids[2] in ended.out
    assert call.report()["outcome"] == "found"
    assert "benchmark" not in [failure.stage for failure in call.state.read().failures]
    assert "fails the benchmark" in call("explain", status=1).err

    (call.folder / "mended").touch()
    tried = len((call.folder / "profiled").read_text())
    assert "on a CPU in planted" in call("resume").out
    assert len((call.folder / "profiled").read_text()) == tried + 3
    call("resume")
    assert len((call.folder / "profiled").read_text()) == tried + 3


def test_long_runs_are_not_profiled_unasked(call, monkeypatch):
    call("run", "--good", "c0", "--bad", "c3")
    notes, trail = [], call.state.read()
    listener = api.Listener()
    monkeypatch.setattr(listener, "note", notes.append)
    with call.state.open() as journal:
        for sample in trail.samples:
            journal.append(Sample(**vars(sample) | {"seconds": 1800.0}))
    settings = config.load(call.folder / "bisectperf.yaml")
    monkeypatch.setattr(type(settings.guest), "boots", True)
    assert not explain.explain_if_worthwhile(call.state, call.state.read(), settings, listener).profiles
    assert re.fullmatch(
        r"A profile would take about 1.5 h, so it is left to `bisectperf explain.*", notes[-1]
    )


def test_perf_finds_the_same_share(call, tmp_path):
    call("explain", "c0", "c2", "--runs", "2")
    (run,) = call.state.read().profiles.values()
    ours = (call.state.folder / run.new_runs[0].cpu_stacks).read_text()
    times = [sum(map(int, re.findall(rf";{name} (\d+)", ours))) for name in ("planted", "usual_work")]
    subprocess.run(
        ["gcc", "-xc", "-o", tmp_path / "a", "-"], input=SOURCE % VERSIONS[2], text=True, check=True
    )
    subprocess.run(["perf", "record", "-qN", "-e", "cpu-clock", "./a"], cwd=tmp_path, check=True)
    table = subprocess.check_output(["perf", "report", "--stdio", "--sort=sym"], cwd=tmp_path, text=True)
    perfs = float(re.search(r"([\d.]+)% +\[\.\] planted", table)[1]) / 100
    assert times[0] / sum(times) == pytest.approx(perfs, abs=0.15)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "there is no bisection"),
        (["c0"], "name two kernels"),
        (["--bench", "true"], "needs two kernels"),
        (["c0", "nothing"], "no commit named"),
    ],
)
def test_wrong_calls(call, words, message):
    assert message in call("explain", *words, status=2).err


@pytest.mark.parametrize("kind", ["sample", "profile"])
def test_killed_inside_a_write(call, kind):
    call("compare", "c0", "c1", "--runs", "1")
    hook = partial(die_at_write, kind, "inside", int(kind == "sample"))
    assert program.bisectperf("explain", "--runs", "2", cwd=call.folder, hook=hook).status == -9
    call("explain", "--runs", "2")
    assert [call.report()["profile"][side]["runs"] for side in ("old", "new")] == [2, 2]
