"""Changes that the first metric or the first guest hides."""

import contextlib
import shlex
from dataclasses import replace

import pytest

from bisectperf import api
from bisectperf.config_fields.section import Kind
from bisectperf.errors import CommitError, HostError
from bisectperf.guests import GUESTS
from bisectperf.guests.local import LocalGuest
from bisectperf.guests.qemu.settings import QemuSettings
from bisectperf.session import other_guests
from tests.support.program import bisectperf
from tests.support.repos import line

# It prints two results. The culprit halves the one that `when` names, if the shell's test in `where` holds.
BENCH = """\
echo "$BISECTPERF_COMMIT" >> runs
noise=$(sed -n "$(wc -l < runs)p" noise)
factor=1
if [ -e "$BISECTPERF_ARTIFACTS/speed/step" ] && {where}; then factor=2; fi
awk -v noise=$noise -v rate={rate} -v wait={wait} 'BEGIN {{
    printf "%.2f ops/s\\nMean latency: %.3f us\\n", 1000 * noise / rate, 50 * wait / noise }}'
"""


class PretendedSettings(QemuSettings):
    is_virtual = boots = False


class Pretended(LocalGuest):
    """It has QEMU's keys and boots nothing. The benchmark is told what the guest would be like."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self._settings = settings

    @contextlib.contextmanager
    def boot(self, *arguments):
        settings = self._settings
        if (self._context.folder / "no-room").exists() and settings.vcpus > 2:
            raise HostError("this host has no room for it")
        if settings.memory < 200 << 20:
            raise CommitError("boot", "Out of memory")
        with super().boot(*arguments) as machine:
            shape = {"MIB": str(settings.memory >> 20), "CPUS": str(settings.vcpus)}
            yield replace(machine, env=machine.env | shape)


def pretend():
    GUESTS["qemu"] = Kind(PretendedSettings, Pretended)
    other_guests.host = type("Host", (), {"cpu_count": lambda: 32})


@pytest.fixture
def hidden(project, monkeypatch):
    def make(where="true", moves="rate", kind="local"):
        made = project(parents=line(6), culprit=4)
        factors = {name: "$factor" if name == moves else "1" for name in ("rate", "wait")}
        made.write("bench.sh", BENCH.format(where=where, **factors))
        made.config |= {"benchmark": {"line": "sh bench.sh"}, "guest": {"kind": kind}}
        made.configure(search={"check_layout": False, "min_change": "3%"})
        monkeypatch.setattr(
            type(made), "__call__", lambda self, *args: bisectperf(*args, cwd=self.folder, hook=pretend)
        )
        return made

    return make


def said(text):
    return " ".join(text.split())


def test_another_metric_takes_over_after_fresh_runs(hidden):
    made = hidden(moves="wait")
    ended = made.run("--better", "higher")
    made.assert_found(ended)
    assert "Fresh runs confirmed that they differ in mean_latency" in said(ended.out)
    report, trail = made.report(), api.read(made.folder / ".bisectperf")
    assert report["metric"] == {"name": "mean_latency", "unit": "s", "better": "lower", "assumed": False}
    assert report["terms"]["new"] == "bad" and report["first_metric"] == trail.starts[1].metric
    assert [one["name"] for one in report["moved"]] == ["mean_latency"]
    assert all(command.count("--metric mean_latency --better lower") for command in report["repeat"])
    (fresh,) = (one.samples for one in trail.follow_ups.values())
    assert len(fresh) >= 6 and len(fresh) + len(trail.samples) == len(made.counted("runs"))

    runs = made.counted("runs")
    for again in (made.run("--better", "higher"), made("resume")):
        assert again.out == ended.out and made.counted("runs") == runs


def test_a_named_metric_stays_and_the_command_for_the_other_keeps_the_samples(hidden):
    made = hidden(moves="wait")
    made.run("--set", "search.max_runs=2")
    first = made.report()["metric"]["name"]
    ended = made.run("--metric", first)
    assert ended.status == 3, ended.err
    assert "do differ in other metrics, as fresh runs have confirmed: mean_latency +" in said(ended.out)
    assert "`bisectperf resume --metric mean_latency`" in said(ended.out)

    before = made.report()["samples"]
    refused = made("resume", "--metric", "latency")
    assert refused.status == 2 and "mean_latency" in refused.err
    made.assert_found(made("resume", "--metric", "mean_latency"))
    report = made.report()
    assert [one["value"] for one in report["samples"]][: len(before)] == [
        one["metrics"]["mean_latency"] for one in before
    ]
    assert report["terms"]["new"] == "bad" and report["first_metric"] is None
    assert made("resume", "--metric", first).status == 3


def test_the_unit_of_a_pattern_does_not_scale_another_metric(hidden):
    made = hidden()
    made.write("bench.sh", "sleep 0.05; echo rate 1.5 GB/s")
    made.run("--pattern", r"rate ([\d.]+) [MG]B/s", "--set", "search.max_runs=4")
    made("resume", "--metric", "time.elapsed", "--set", "search.max_runs=8")
    values = [one["value"] for one in made.report()["samples"]]
    assert len(values) > 4 and min(values) >= 0.05


def test_the_smallest_guest_that_shows_it_is_bisected(hidden):
    made = hidden('[ "$CPUS" -ge 10 ]', kind="qemu")
    ended = made.run()
    made.assert_found(ended)
    report = made.report()
    assert report["shown_with"] == {"guest.cpus": 12}
    changes = {one["settings"]["guest.cpus"]: one["change"] for one in report["tried"]}
    assert changes == pytest.approx({32: -0.5, 4: 0, 12: -0.5}, abs=0.02)
    assert all("--set guest.cpus=12" in command for command in report["repeat"])
    for format in ("text", "email", "markdown", "html"):
        assert "shows in a guest with guest.cpus=12" in said(made("report", "--format", format).out)
    assert "2  run c0..c6 with guest.cpus=12: found" in made("status").out
    assert made.report("--question", "1")["outcome"] == "unfinished"

    runs = made.counted("runs")
    for again in (made.run(), made("resume"), made("resume", "--question", "1")):
        assert again.out == ended.out and made.counted("runs") == runs
    assert made.run("--set", "guest.cpus=4").status == 2
    assert made("compare", "c3", "c4").status == 0


def test_another_metric_in_a_guest_that_has_to_be_made_larger(hidden):
    made = hidden('[ "$MIB" -lt 300 ]', moves="wait", kind="qemu")
    made.assert_found(made.run())
    report = made.report()
    assert (report["shown_with"], report["metric"]["name"]) == ({"guest.memory": "256M"}, "mean_latency")
    assert report["terms"]["new"] == "bad"
    assert "does not boot: Out of memory" in report["tried"][-2]["cause"]


def test_no_difference_lists_what_was_tried_and_leaves_the_users_keys_alone(hidden):
    made = hidden('[ "$MIB" -lt 300 ]', kind="qemu")
    made.configure(guest={"memory": "1G"})
    made.write("no-room", "")
    ended = made.run()
    assert ended.status == 3, ended.err
    assert "guest.cpus=32 not measured, since this host has no room" in said(ended.out)
    assert "Only a real machine has" in ended.out

    (made.folder / "no-room").unlink()
    assert made("resume").status == 3
    (tried,) = made.report()["tried"]
    assert tried["settings"] == {"guest.cpus": 32} and abs(tried["change"]) < 0.02 and not tried["cause"]


def test_a_guest_that_has_misled_is_left_again(hidden):
    made = hidden('[ "$CPUS" = 32 ] && [ "$(echo >> wide; wc -l < wide)" -le 4 ]', kind="qemu")
    ended = made.run()
    assert ended.status == 3 and "goes on with guest.cpus=32" in ended.err, ended.err
    report = made.report()
    assert report["shown_with"] == {} and abs(report["tried"][0]["change"]) < 0.02
    assert {"guest.memory": "256M"} in [one["settings"] for one in report["tried"]]


def test_a_kill_among_the_other_guests_is_no_answer_and_loses_no_run(hidden):
    made = hidden('[ "$CPUS" -ge 10 ] && echo >> wide', kind="qemu")
    made.start(hook=pretend).kill_when((made.folder / "wide").exists)
    assert made.report()["outcome"] == "unfinished"
    made.assert_found(made("resume"))
    trails = [api.read(made.folder / ".bisectperf", question=number) for number in (1, 2)]
    kept = sum(len(one.samples) for trail in trails for one in (trail, *trail.follow_ups.values()))
    assert len(made.counted("runs")) - kept <= 1


def test_the_budget_of_time_holds_for_other_guests(hidden):
    made = hidden('[ "$CPUS" -ge 10 ] && { [ -e quick ] || sleep 3; }', kind="qemu")
    assert made.run("--set", "search.other_guests=false").status == 3
    trail = api.read(made.folder / ".bisectperf")
    spent_s = sum(one.seconds for one in (*trail.builds, *trail.boots, *trail.samples))
    ended = made.run("--set", f"search.max_time={spent_s + 2}s")
    assert "not measured, since the time is used up" in said(ended.out) and ended.status == 4
    made.write("quick", "")
    made.assert_found(made("resume", "--set", "search.max_time=1h"))


def test_an_end_that_alone_times_out_in_a_guest_is_the_slower_one(hidden):
    made = hidden('[ "$MIB" -lt 300 ] && sleep 60', kind="qemu")
    made.configure(guest={"cpus": 2}, benchmark={"timeout": "3s"})
    ended = made.run()
    assert "goes on with guest.memory=256M" in ended.err
    assert ended.status == 1 and "Raise benchmark.timeout" in said(ended.err)
    assert "bisectperf has chosen guest.memory=256M" in said(ended.err)


@pytest.mark.parametrize("how", ["flag", "config"])
def test_a_direction_does_not_outlive_its_metric(hidden, how):
    made = hidden(moves="wait")
    made.configure(benchmark={"metric": "ops_per_s", "better": "higher"}, search={"max_runs": 4})
    made.run()
    made.configure(benchmark={"metric": "mean_latency"} if how == "config" else {}, search={"max_runs": 500})
    flags = ["--metric", "mean_latency"] * (how == "flag")
    for ended in (made.run(*flags), made.run(*flags), made("resume")):
        assert "The first bad commit is" in ended.out and " us at c0" in ended.out, ended.err
    assert "The first fixed commit is" in made("resume", "--better", "higher").out


def test_a_count_that_begins_at_zero_takes_over_and_is_repeated_without_the_other_direction(hidden):
    made = hidden(moves="")
    made.write("bench.sh", (made.folder / "bench.sh").read_text() + "echo Retries: $((factor * 40 - 40))\n")
    made.configure(benchmark={"better": "higher"})
    made.assert_found(made.run())
    report = made.report()
    assert report["metric"]["name"] == "retries" and report["metric"]["assumed"]
    assert made(*shlex.split(report["repeat"][0].replace("$TREE", "tree"))[1:]).status == 0
    assert made.report()["metric"] == report["metric"]


def test_the_number_of_a_metric_command_is_never_mixed_with_a_printed_one(hidden):
    made = hidden(moves="wait")
    made.configure(benchmark={"metric_command": "echo 7"})
    assert "--metric mean_latency" not in said(made.run().out)
    refused = made("resume", "--metric", "mean_latency")
    assert refused.status == 2 and "metric_command" in refused.err


def test_other_guests_are_tried_after_the_config_is_gone(hidden):
    made = hidden('[ "$CPUS" -ge 10 ]', kind="qemu")
    made.run("--set", "search.max_runs=2")
    (made.folder / "bisectperf.yaml").unlink()
    made.assert_found(made("resume", "--set", "search.max_runs=500"))


@pytest.mark.parametrize(("cpus", "metric"), [(10, "ops_per_s"), (99, "mean_latency")])
def test_an_improvement_is_bisected_only_if_nothing_is_worse(hidden, cpus, metric):
    made = hidden(f'[ "$CPUS" -ge {cpus} ]', kind="qemu")
    faster = 'wait=1; if [ -e "$BISECTPERF_ARTIFACTS/speed/step" ]; then wait=0.5; fi\n'
    made.write("bench.sh", faster + (made.folder / "bench.sh").read_text().replace("wait=1", "wait=$wait"))
    made.assert_found(made.run())
    assert made.report()["metric"]["name"] == metric
