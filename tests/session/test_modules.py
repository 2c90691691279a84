"""A bisection whose guest asks for modules. This host plays the guest, and a shell function its modprobe."""

import pytest

from bisectperf import api
from bisectperf.guests.local import LocalGuest
from bisectperf.guests.vm import modprobe_log
from bisectperf.journal import State, Trail
from bisectperf.model import ModuleRequests, Subject
from tests.builders.test_kbuild import Toy
from tests.support.toy_kernel import modular

BENCHMARK = """\
modprobe() { : > "$LOG/$1"; strings "$BISECTPERF_ARTIFACTS"/modules/*/kernel/drivers/"$1".ko; }
name=disk
disk=$(modprobe $name) || { echo "modprobe: module $name not found in modules.dep" >&2; exit 1; }
extra=$(echo "$disk" | sed -n 's/^wants //p')
[ -z "$extra" ] || modprobe "$extra" > /dev/null || { echo 1; exit; }  # it is slow without
"""
PRINT_SPEED = """echo "$disk" | sed -n 's/^speed //p'"""


@pytest.fixture
def bisect(tmp_path, monkeypatch):
    log = tmp_path / "requests"
    monkeypatch.setattr(LocalGuest, "is_virtual", True)
    monkeypatch.setattr(modprobe_log, "_FOLDER", str(log))

    def run(toy, more="", **keys):
        benchmark = {"command": BENCHMARK + more + PRINT_SPEED, "env": {"LOG": str(log)}}
        settings = {
            "tree": str(toy.folder / "tree"),
            "build": {"config": str(toy.folder / "base"), "min_free": "1M"},
            "guest.kind": "local",
            "benchmark": benchmark | {"setup": ['rm -rf "$LOG"; mkdir "$LOG"']},
            "search.build_cost": 10,
        }
        api.bisect(toy.ids[1], toy.ids[-1], settings=settings | keys, state=tmp_path / "state")
        return State(tmp_path / "state").read()

    return run


def history(folder, slow_from, wants=()):
    def files_at(number):
        texts = [f"speed {50 if number >= slow_from else 100}", *["wants extra"] * (number in wants)]
        disk = "".join(f'const char text{place}[] = "\\n{text}";\n' for place, text in enumerate(texts))
        return modular(disk=disk + f"int stamp = {number // 2};", extra="", unused=f"int stamp = {number};")

    return Toy(folder, *map(files_at, range(1, 18)), base="CONFIG_MODULES=y")


def test_a_module_that_only_some_commits_want_never_makes_them_slow(tmp_path, bisect):
    toy = history(tmp_path, slow_from=14, wants=range(4, 14))
    trail = bisect(toy)
    assert [culprit.commit for culprit in trail.summary.culprits] == [toy.ids[14]]
    assert [record.requests for record in trail.module_requests] == [("disk",), ("extra",)]
    assert {sample.value for sample in trail.samples} == {50, 100}
    assert {failure.stage for failure in trail.failures} <= {"patch"}  # the revert does not apply
    assert "drivers/unused" not in toy.compiled()


def test_named_modules_cost_no_further_build(tmp_path, bisect):
    trail = bisect(
        history(tmp_path, slow_from=6), "modprobe extra > /dev/null\n", **{"build.modules": "disk"}
    )
    assert trail.summary.outcome == "found" and not trail.module_requests
    assert {build.module_requests for build in trail.builds} == {("disk", "extra")}


def test_a_benchmark_that_always_asks_for_other_names_gets_all_modules(tmp_path, bisect):
    toy = history(tmp_path, slow_from=6)
    keys = {"benchmark.command": ': > "$LOG/netdev-$$"; echo 1', "search.max_runs": 2}
    trail = bisect(toy, **keys)
    assert len(trail.samples) == 2 and trail.builds[-1].module_requests is None


def test_a_modprobe_whose_failure_the_command_ignores_is_seen(tmp_path, bisect):
    more = 'ls "$BISECTPERF_ARTIFACTS"/modules/*/kernel/drivers/extra.ko > /dev/null 2>&1 ||\n'
    trail = bisect(
        history(tmp_path, slow_from=6), f"{more}echo 'module extra not found in modules.dep' >&2\n"
    )
    assert all("extra" in build.module_requests for build in trail.builds[-2:])


def test_a_request_that_many_workers_report_counts_once():
    trail = Trail(module_requests=[ModuleRequests(Subject("a"), "kernel", ("xfs",))] * 16)
    assert trail.wanted_modules() == {"xfs"}


def test_a_bisection_that_began_with_all_modules_keeps_them(tmp_path, bisect):
    toy = history(tmp_path, slow_from=6)
    keys = {"benchmark.command": "echo 1", "search.max_runs": 2}
    assert "all" in bisect(toy, **keys, **{"build.modules": "all"}).wanted_modules()
    assert {build.module_requests for build in bisect(toy, **keys | {"search.max_runs": 4}).builds} == {None}
