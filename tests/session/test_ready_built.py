"""`run --between`, and two packages without a tree. The packages are made up, and nothing is booted."""

import gzip
import json
import subprocess
from itertools import pairwise

import pytest

from bisectperf import api, report
from bisectperf.builders import changelog, kernel_series
from bisectperf.builders.prebuilt import Facts
from bisectperf.options import kconfig_file
from tests.session.test_hidden_change import pretend
from tests.support import options, program
from tests.support.repos import git

RELEASES = [f"6.1.0-{number}-cloud-amd64" for number in range(5, 15)]
RELEASES += [
    "6.2-rc3-cloud-amd64",
    "6.2.0-1-cloud-amd64",
    "6.2.9+bpo-cloud-amd64",
    "6.2.10+deb12-cloud-amd64",
]
# The image says how fast it is.
BENCH = """
if [ -f "$BISECTPERF_ARTIFACTS/bzImage" ]; then
    factor=$(tail -c 4 "$BISECTPERF_ARTIFACTS/bzImage")
    [ "$factor" != fail ] || exit 1
fi
"""


def deb(folder, release, speed="1.00", config="", items=(), part="image"):
    version = release[:3]
    log = "".join(
        f"linux ({version}) stable; urgency=low\n\n  * {item}\n\n -- A <a@b>  Mon\n\n" for item in items
    )
    contents = {
        f"boot/vmlinuz-{release}": options.make_image(release, speed.encode()),
        f"boot/config-{release}": f"# Linux/x86 {version}.0 Kernel Configuration\nCONFIG_A=y\n{config}",
        f"usr/share/doc/linux-image-{release}/changelog.gz": gzip.compress(log.encode()),
    }
    return options.make_deb(folder / f"linux-{part}-{release}_1_amd64.deb", contents)


def with_series(project, speeds, tree=False):
    """`speeds` holds by place those that differ from the one before. Returns the arguments of `run`."""
    options.with_options(project, bench=BENCH)
    if not tree:
        del project.config["tree"]
        project.configure()
    speed, paths = "1.00", []
    for place, release in enumerate(RELEASES):
        own = speeds.get(place, speed)
        speed = speed if own == "fail" else own
        items = [f"fix number {number}" for number in range(place, -1, -1)]
        config = "CONFIG_SCHED_SLOWLY=y\n" * (speed != "1.00")
        paths.append(deb(project.folder / "debs", release, own, config, items))
    return ["run", "--good", paths[0], "--bad", paths[-1], "--between", "debs"]


def pair(place):
    return {"last_good": RELEASES[place - 1], "first_bad": RELEASES[place]}


def booted(document):
    return {sample["image"] for sample in document["samples"]}


def words(text):
    return " ".join(text.split())


def test_run_finds_the_first_bad_package_among_other_files(project):
    project = project()
    run, debs = with_series(project, {6: "0.50"}), project.folder / "debs"
    deb(debs, RELEASES[6], "1.00", part="image-unsigned")
    for release in ("6.1.0-10-rt-amd64", "6.1.0-4-cloud-amd64", "6.10.1-cloud-amd64"):
        deb(debs, release, "0.10")
    options.make_deb(debs / "linux-image-cloud-amd64_1_amd64.deb", {"usr/share/doc/x/copyright": ""})
    options.write_files(debs, {"SHA256SUMS": "", f"linux-image-{RELEASES[1]}-dbg_1_amd64.deb": "never read"})
    (debs / "next.deb.part").write_bytes(run[2].read_bytes()[:200])
    next(debs.glob(f"*{RELEASES[3]}*.deb")).rename(debs / f"{RELEASES[3]}.deb")
    plan = project(*run, "--dry-run")
    assert [line.strip() for line in plan.out.splitlines()[1:15]] == RELEASES, plan.err
    ended = project(*run)
    print(ended.err, ended.out)
    assert ended.status == 0 and "another flavour than the ends, and are left out: 6.1.0-10-rt" in words(
        ended.err
    )
    assert f"The first bad kernel is {RELEASES[6]}" in ended.out and "resume --tree linux" in ended.out
    assert "CONFIG_SCHED_SLOWLY=y" in ended.out and "fix number 6" in ended.out
    found = project.report()
    assert (found["kernels"], found["changelog"]) == (pair(6), ["fix number 6"])
    assert len(booted(found)) <= 6 and project.counted("builds") == []
    assert found["kernel_steps"][0]["change"] == pytest.approx(-0.5, abs=0.02)
    for name in ("text", "markdown", "email", "html", "csv"):
        assert RELEASES[6].encode() in api.report(name, project.folder / ".bisectperf")
    assert project("report", "--format", "bundle", "-o", "out").status == 0
    assert found["repeat"][1].endswith("--between .") and "TREE" not in found["repeat"][1]
    assert "nothing to replay" in project("log").out and "14 ready-built kernels" in project("status").out
    assert "cannot be patched" in project("test-patch", "noise").err
    assert project("resume").status == 0 and len(project.report()["samples"]) == len(found["samples"])


def test_the_good_end_may_be_the_newer_one(project, monkeypatch):
    project = project()
    with_series(project, {0: "0.50", 11: "1.00"})
    monkeypatch.chdir(project.folder)
    trail = api.bisect(RELEASES[-1], RELEASES[0], between="debs", config="bisectperf.yaml")
    assert json.loads(report.render("json", trail))["kernels"] == {
        "last_good": RELEASES[11],
        "first_bad": RELEASES[10],
    }
    assert f"The first fixed kernel is {RELEASES[11]}" in project("status").out


@pytest.mark.parametrize("speeds", [{3: "0.85", 9: "0.45"}, {9: "0.55", 12: "0.45"}])
def test_the_largest_of_several_steps_is_named(project, speeds):
    project = project()
    ended = project(*with_series(project, speeds))
    found = project.report()
    assert ended.status == 0 and found["kernels"] == pair(9)
    assert found["kernel_steps"][1:] or "the rest is unexplained" in words(ended.out)
    assert project("resume", "--set", "search.max_culprits=3").status == 0
    assert {one["first_bad"] for one in project.report()["kernel_steps"]} == {RELEASES[one] for one in speeds}


def test_a_kernel_that_fails_or_is_marked_widens_the_answer(project):
    project = project()
    ended = project(*with_series(project, {6: "fail", 7: "0.50"}))
    print(ended.err, ended.out)
    assert ended.status == 4 and "first bad kernel" not in ended.out
    (step,) = project.report()["kernel_steps"]
    assert (step["last_good"], *step["skipped"], step["first_bad"]) == tuple(RELEASES[5:8])
    assert project("mark", "skip", RELEASES[7]).status == 0 and project("resume").status == 4
    assert project.report()["kernel_steps"][0]["skipped"] == RELEASES[6:8]
    assert project("mark", "bad", RELEASES[6]).status == project("mark", "unknown", RELEASES[7]).status == 0
    assert project("resume").status == 4 and project.report()["kernels"]["first_bad"] == RELEASES[7]
    assert [project("mark", "skip", name).status for name in (RELEASES[0], "6.1.0-99")] == [2, 2]


def test_a_package_that_is_added_later_joins_and_a_changed_one_is_refused(project):
    project = project()
    run = with_series(project, {6: "0.50"})
    next(project.folder.glob(f"debs/*{RELEASES[6]}*.deb")).unlink()
    assert project(*run).status == 0 and project.report()["kernels"]["first_bad"] == RELEASES[7]
    deb(project.folder / "debs", RELEASES[6], "0.50")
    assert project(*run).status == 0 and project.report()["kernels"] == pair(6)
    deb(project.folder / "debs", RELEASES[6], "1.00")
    assert "would not be comparable" in words(project("resume").err)


def test_what_cannot_be_used_is_named_before_the_first_run(project):
    project = project()
    run, debs = with_series(project, {6: "0.50"}), project.folder / "debs"
    arm = {"boot/vmlinuz-6.1.0-7-arm64": "MZ", "DEBIAN/control": options.CONTROL.replace("amd64", "arm64")}
    options.make_deb(debs / "other.deb", arm)
    (debs / "cut.deb").write_bytes(run[2].read_bytes()[:200])
    (debs / "nothing.deb").touch()
    (project.folder / "empty").mkdir()
    ended = project(*run, "--between", "noise", "--between", "empty", "--between", "absent")
    assert ended.status == 2 and project.counted("runs") == []
    for text in (
        "another architecture, arm64",
        "cut.deb",
        "nothing.deb",
        "noise is not",
        "empty holds no",
        "absent: No such",
    ):
        assert text in words(ended.err)
    assert "c0 is none" in words(project("run", "--good", "c0", "--bad", run[4], "--between", run[2]).err)


@pytest.mark.parametrize(("speed", "status"), [("0.50", 0), ("1.00", 3)])
def test_two_packages_need_no_tree(project, speed, status):
    project = project()
    ended = project(*with_series(project, {6: speed})[:5], "--set", "search.min_change=5%")
    found = project.report()
    assert ended.status == status and ("git clone" in ended.out) == (status == 0), ended.err
    assert len(found["changelog"]) == (13 if status == 0 else 0)


def test_with_a_tree_it_goes_on_to_the_commit_and_each_stage_resumes_after_a_kill(project):
    project = project()
    run = with_series(project, {11: "0.50"}, tree=True)
    git(project.tree, "tag", "v6.1", "c0")
    git(project.tree, "tag", "v6.2-rc3", "main")
    next(project.folder.glob("debs/*rc3*.deb")).unlink()
    program.Running(run, project.folder).kill_when(lambda: len(project.counted("runs")) > 6)
    assert "ready-built kernels: stopped" in words(project("status").out)
    program.Running(["resume"], project.folder).kill_when(lambda: len(project.counted("builds")) > 3)
    first = project.report()["first_stage"]
    program.Running(run, project.folder).kill_when(lambda: len(project.counted("builds")) > 4)
    ended = project("resume")
    project.assert_found(ended)
    found, text = project.report(), project("report").out
    print(text)
    assert found["kernels"] == {"last_good": RELEASES[9], "first_bad": RELEASES[11]}
    assert found["first_stage"]["samples"] == first["samples"]
    assert "The first bad commit is" in text and "The first bad kernel is" in text and "fix number 11" in text
    assert "Among 13 ready-built kernels" in words(project("report", "--format", "email").out)
    assert project("report", "--format", "bundle", "-o", "out").status == 0
    project.assert_found(project(*run))
    assert project.report()["samples"] == found["samples"]


def test_a_change_that_only_another_guest_shows_is_followed_into_the_source(project):
    project = project()
    run = with_series(project, {10: "0.50"}, tree=True)
    options.with_options(project, bench=f'{BENCH}\n[ "$MIB" -lt 300 ] || factor=1')
    project.configure(guest={"kind": "qemu"}, search={"min_change": "5%", "check_layout": False})
    git(project.tree, "tag", "v6.1", "c0")
    git(project.tree, "tag", "v6.2-rc3", "main")
    project.assert_found(project(*run, hook=pretend))
    found = project.report()
    assert found["kernels"] == pair(10) and found["first_stage"]["shown_with"] == {"guest.memory": "256M"}
    runs = project.counted("runs")
    assert project(*run, hook=pretend).status == 0 and project.counted("runs") == runs


def test_a_tree_without_the_tags_is_named_first_and_can_be_mended(project):
    project = project()
    run = with_series(project, {10: "0.50"}, tree=True)
    git(project.tree, "tag", "v6.1", "c0")
    ended = project(*run)
    assert words(ended.err).index("has no tag v6.2") < words(ended.err).index("Bisecting")
    assert ended.status == 0 and project.report()["kernels"] == pair(10)
    git(project.tree, "tag", "v6.2", "main")
    project.assert_found(project("resume"))
    assert project.report()["kernels"] == pair(10)


@pytest.mark.parametrize(
    "releases",
    [
        "5.15.0-9-generic 5.15.0-100-generic 6.1.0-060100rc3-generic 6.1.0-060100-generic 6.8.0-45-generic",
        "6.8.11-300.fc40.x86_64 6.9.0-0.rc2.20240401git39cd87c4eb2b.23.fc41.x86_64 6.9.0-64.fc41.x86_64",
        "5.14.0-70.el9.x86_64 5.14.0-70.13.1.el9_0.x86_64 5.14.0-503.el9.x86_64 5.14.0-503.2.1.el9_5.x86_64",
        "6.6.9-arch1-1 6.6.10-arch1-1 6.6.10-arch1-2 6.6.10-arch2-1",
        "6.1.0-rc2 6.1.0-rc2-00040-g9a0cafe12345 6.1.0-rc10 6.1.0 6.1.0-00007-g00aabbccddee-dirty 6.1.1+",
    ],
)
def test_the_order_and_the_flavour_of_releases(releases):
    kernels = [Facts(release, "#1", "", True) for release in releases.split()]
    assert all(kernel_series.order(one) < kernel_series.order(later) for one, later in pairwise(kernels))
    assert len(set(map(kernel_series.flavour, kernels))) == 1


def test_the_changelog_of_an_rpm(tmp_path):
    entries = [
        "* Tue Jan 02 2024 A <a@b> [2]\n- mm: be slow\n- net: fix\n",
        "* Mon Jan 01 2024 A <a@b>\n- old\n",
    ]
    for number in (1, 2):
        (tmp_path / "spec").write_text(
            f"Name: kernel-core\nVersion: {number}\nRelease: 1\nSummary: none\nLicense: none\n%description\n"
            "%files\n%changelog\n" + "\n".join(entries[-number:])
        )
        defines = [f"--define=_{name} {tmp_path}" for name in ("topdir", "dbpath", "tmppath")]
        subprocess.run(["rpmbuild", "-bb", *defines, tmp_path / "spec"], check=True, capture_output=True)
    assert changelog.between(*sorted(tmp_path.glob("RPMS/*/*.rpm"))) == ("mm: be slow", "net: fix")


def test_the_changelog_leads_with_what_the_config_points_at(project):
    project = project()
    run = with_series(project, {})[:5]
    items = ["[arm64] sched: go slowly", "net: fix a leak", "sched: go\n    slowly", "fix number 0"]
    deb(project.folder / "debs", RELEASES[-1], "0.50", "CONFIG_SCHED_SLOWLY=y\n", items)
    assert project(*run).status == 0
    assert project.report()["changelog"] == ["sched: go slowly", items[1], items[0]]


def test_an_option_is_renamed_only_if_no_config_has_both_names():
    old = {"SSB": "m", "CPU_SRSO": "y", "GDS_FORCE_MITIGATION": "n"}
    new = {"SSB": "m", "MITIGATION_SSB": "y", "MITIGATION_SRSO": "y", "MITIGATION_GDS_FORCE": "y"}
    identity = kconfig_file.identities([old, new])
    assert [identity[name] for name in new] == ["SSB", "MITIGATION_SSB", "CPU_SRSO", "GDS_FORCE_MITIGATION"]
