"""Real options on real kernels, and packages as ends."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from bisectperf import config
from bisectperf.options import kconfig_file
from bisectperf.system.known_folders import shipped
from tests.support.kernels import SLOW, build, marker, plant
from tests.support.options import make_deb
from tests.support.program import bisectperf
from tests.support.repos import git

pytestmark = pytest.mark.cases

HERE = Path(__file__).parent
MOVES = f"{HERE}/cgroup-move.c"
SAME_COMMIT = ("--good", "source", "--bad", "source", "--better", "lower")
NINE_HARMLESS = (
    "init_on_alloc=1 nosmt audit=0 nmi_watchdog=0 slab_nomerge norandmaps nokaslr transparent_hugepage=never "
    "vsyscall=none"
)
NULL_JOB = "[null]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nsize=1g\nruntime=2\ntime_based=1\n"


def built(report):
    return {build["kernel"] for build in report["builds"]}


def options_in(linux, *files):
    texts = (git(linux, "show", f"source:{file}") for file in files)
    return [
        name for text in texts for name in re.findall(r"^config (\w+)\n\t(?:tristate|bool) \"", text, re.M)
    ]


def test_a_config_option_among_more_than_a_hundred(with_line, linux, tmp_path):
    base = kconfig_file.read(shipped("kconfigs") / "default.config")
    others = options_in(linux, "fs/nls/Kconfig", "block/partitions/Kconfig", "net/sched/Kconfig")
    menus = ["NLS", "PARTITION_ADVANCED", "NET_SCHED"]
    good = base | dict.fromkeys(menus, "y") | dict.fromkeys(others, "n") | {"CGROUP_FAVOR_DYNMODS": "y"}
    bad = base | dict.fromkeys([*menus, *(name for name in others if "_ACT" not in name)], "y")
    for name, options in (("good", good), ("bad", bad)):
        (tmp_path / name).write_text(kconfig_file.text(options))
    report = with_line(
        "run", *SAME_COMMIT, "--good-config", "good", "--bad-config", "bad", line=MOVES, cpus=2
    )
    assert [(one["name"], one["old"], one["new"]) for one in report["options"]] == [
        ("CONFIG_CGROUP_FAVOR_DYNMODS", "y", "n")
    ]
    assert len(report["differing_options"]) >= 100 and len(report["builds"]) <= 14


def test_a_boot_option_among_ten(with_line):
    flags = ("--good-cmdline", "rcupdate.rcu_expedited=1", "--bad-cmdline", NINE_HARMLESS)
    report = with_line("run", *SAME_COMMIT, *flags, line=MOVES, cpus=2)
    assert [(one["name"], one["old"], one["new"]) for one in report["options"]] == [
        ("rcupdate.rcu_expedited", "1", None)
    ]
    assert len(report["differing_options"]) == 10 and len(built(report)) == 1


def test_a_sysctl_reaches_the_guest(with_line, tmp_path):
    (tmp_path / "good").write_text("vm.swappiness = 80\n-no.such = 1\n")
    (tmp_path / "bad").write_text("vm.swappiness = 20\nvm.dirty_ratio = 7\n")
    flags = ("--good-sysctl", "good", "--bad-sysctl", "bad")
    report = with_line("run", *SAME_COMMIT, *flags, line="cat /proc/sys/vm/swappiness")
    assert [(one["name"], one["change"]) for one in report["options"]] == [
        ("vm.swappiness", pytest.approx(-0.75))
    ]


def report_after(folder, *args):
    (folder / "job.fio").write_text(NULL_JOB)
    ended = bisectperf(*args, cwd=folder, timeout_s=7200)
    print(ended.err, ended.out, bisectperf("report", cwd=folder).out)
    assert ended.status == 0
    return json.loads(bisectperf("report", "--format", "json", cwd=folder).out)


def test_compare_takes_debians_packages(tmp_path):
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64", "linux-image-6.12-amd64"])
    releases = re.findall(r"Depends: linux-image-(\S+)", depends.decode())
    subprocess.run(
        ["apt-get", "download", *(f"linux-image-{one}" for one in releases)], cwd=tmp_path, check=True
    )
    packages = [next(tmp_path.glob(f"linux-image-{release}_*.deb")) for release in releases]
    report = report_after(tmp_path, "compare", *packages, "--fio", "job.fio", "--runs", "2")
    assert [(one["name"], one["runs"]) for one in report["subjects"]] == [(one, 2) for one in releases]
    configs = [one for one in report["differences"] if one["kind"] == "config options"]
    assert len(configs) == 2 and all(0 < one["unused"] < len(one["lines"]) for one in configs)


def test_run_goes_from_two_packages_to_the_planted_commit(demo, linux, tmp_path):
    def version(number):
        return ("Makefile", "\nEXTRAVERSION =\n", f"SUBLEVEL = {number}\n")

    edits = [[version(201), marker(number)] for number in range(5)]
    edits += [[version(201), marker(number), SLOW] for number in range(4, 7)]
    edits.append([version(202), marker(6), SLOW])
    commits = plant(linux, "packages", [(f"change {number}", own) for number, own in enumerate(edits)])[1:]
    packages = []
    for number, kernel in enumerate(build(config.load(demo.config_file), tmp_path, commits[0], commits[-1])):
        git(linux, "tag", "--force", f"v{kernel.release}", kernel.subject.commit)
        contents = {
            f"boot/vmlinuz-{kernel.release}": kernel.image.read_bytes(),
            f"boot/config-{kernel.release}": kernel.config.read_bytes(),
        }
        packages.append(make_deb(tmp_path / f"linux-image-{number}.deb", contents))
    ends = ("--good", packages[0], "--bad", packages[1], "--tree", linux)
    report = report_after(tmp_path, "run", *ends, "--fio", "job.fio")
    assert [culprit["commit"] for culprit in report["culprits"]] == [commits[5]]
    assert [end["name"] for end in report["ends"].values()] == ["6.1.201", "6.1.202"]
    assert report["package_change"] < -0.5
