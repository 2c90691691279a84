"""Whole searches among options, with a build command and a benchmark on this host."""

import csv
import email
import email.policy
import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from bisectperf import api
from bisectperf.errors import UsageError
from bisectperf.guests.local import LocalSettings
from bisectperf.journal import State
from tests.support.options import CONFIGS, SAME_COMMIT, found_options, with_options
from tests.support.program import Running

TEN = "a=1 b=2 c d.e=f pti=on nosmt g=1 h=1 i=1 j=1"


@pytest.fixture
def options(project):
    return lambda culprit=None, **how: with_options(project(culprit=culprit), **how)


def run(project, *flags, status=0):
    ended = project("run", *flags)
    print(ended.err, ended.out)
    assert ended.status == status
    return ended


@pytest.mark.parametrize(
    ("slow", "found"),
    [
        ("has OPTION_26=y", [("CONFIG_OPTION_26", "n", "y")]),
        ("! has OPTION_7=y", [("CONFIG_OPTION_7", "y", "n")]),
        (
            "has OPTION_4=y && ! has OPTION_33=y",
            [("CONFIG_OPTION_33", "y", "n"), ("CONFIG_OPTION_4", "n", "y")],
        ),
    ],
    ids=["on", "off", "together"],
)
def test_config_options(options, slow, found):
    project = options(slow=slow, broken="has OPTION_10=y && ! has OPTION_22=y")
    ended = run(project, *SAME_COMMIT, *CONFIGS)
    assert sorted(found_options(project)) == [("kconfig", *one) for one in found]
    report = project.report()
    assert report["culprits"] == [] and len(report["differing_options"]) == 40
    for one in report["options"]:
        assert one["probability"] > 0.99 and one["change"] == pytest.approx(-0.5, abs=0.02)
        assert one["revert"] == pytest.approx(1, abs=0.05)
        assert one["alone"] == pytest.approx(0 if found[1:] else 1, abs=0.05)
    assert ("only together" in ended.out) == bool(found[1:])


def test_a_boot_option_takes_one_build(options):
    project = options(slow="booted pti=on")
    ended = run(project, *SAME_COMMIT, "--good-cmdline", "root=/dev/sda2 ro k=1", "--bad-cmdline", TEN)
    assert found_options(project) == [("cmdline", "pti", None, "on")]
    assert len(project.counted("builds")) == 1
    assert "are left out: root, ro" in ended.err
    assert "do not have this on the kernel's command line" in ended.out


def test_sysctls_go_before_any_mixed_config_and_leave_this_host_alone(options):
    project = options(slow="sysctl 'vm.swappiness = 7'")
    project.write("good.sysctl", "vm.swappiness = 8\nvm.dirty_ratio=20\n")
    project.write("bad.sysctl", "vm.swappiness = 7\nkernel.other = 1\n")
    before = Path("/proc/sys/vm/swappiness").read_text()
    run(project, *SAME_COMMIT, *CONFIGS, "--good-sysctl", "good.sysctl", "--bad-sysctl", "bad.sysctl")
    assert found_options(project) == [("sysctl", "vm.swappiness", "8", "7")]
    assert len(project.counted("builds")) == 2
    assert Path("/proc/sys/vm/swappiness").read_text() == before


def test_options_of_modules_that_are_not_loaded_cost_no_step(options):
    project = options(slow="has OPTION_2=y", count=4)
    with (project.folder / "bad.config").open("a") as config:
        config.writelines(
            f"CONFIG_DRIVER{number}=m\nCONFIG_DRIVER{number}_DEBUG=y\n" for number in range(200)
        )
    run(project, *SAME_COMMIT, *CONFIGS)
    assert found_options(project) == [("kconfig", "CONFIG_OPTION_2", "n", "y")]
    assert len(project.counted("builds")) <= 2 + 2 + 2


def test_such_an_option_is_still_found_if_it_is_the_cause(options):
    project = options(slow="has DRIVER5=m", count=4)
    with (project.folder / "bad.config").open("a") as config:
        config.writelines(f"CONFIG_DRIVER{number}=m\n" for number in range(8))
    run(project, *SAME_COMMIT, *CONFIGS)
    assert found_options(project) == [("kconfig", "CONFIG_DRIVER5", "n", "m")]


def test_an_option_that_kconfig_allows_only_with_another_is_named_alone(options):
    kconfig = "has OPTION_2=y || sed -i /OPTION_6=/d .config; cp .config config"
    project = options(slow="has OPTION_6=y", build=kconfig, count=10)
    run(project, *SAME_COMMIT, *CONFIGS)
    (one,) = project.report()["options"]
    assert (one["name"], [other["name"] for other in one["needs"]]) == (
        "CONFIG_OPTION_6",
        ["CONFIG_OPTION_2"],
    )


@pytest.mark.parametrize(("commit", "option"), [(True, False), (False, True), (True, True)])
def test_commit_or_option(options, commit, option):
    project = options(culprit=10 if commit else None, slow="has OPTION_4=y" if option else "false", count=8)
    run(project, *project.ends, *CONFIGS)
    report = project.report()
    assert project.blamed() == [project.culprit] * commit
    assert [one["name"] for one in report["options"]] == ["CONFIG_OPTION_4"] * option
    assert report["commit_share"] == pytest.approx(commit / (commit + option), abs=0.05)
    shares = [one["share"] for one in (*report["culprits"], *report["options"])]
    assert sum(shares) == pytest.approx(1, abs=0.07)
    mail = project("report", "--format", "email").out
    assert ("#regzbot introduced" in mail, "git bisect start" in mail) == (commit, commit)
    assert ("# CONFIG_OPTION_4 is not set" in mail) == option
    assert ("%), under the old options" in " ".join(mail.split())) == commit
    assert project("report", "--format", "html").status == 0


@pytest.mark.parametrize(
    ("condition", "flags", "option"),
    [
        ("has OPTION_4=y", CONFIGS, "CONFIG_OPTION_4=y"),
        ("booted pti=on", ["--bad-cmdline", "pti=on"], "pti=on"),
    ],
    ids=["config", "boot"],
)
def test_a_change_that_needs_a_commit_and_an_option_names_both(options, condition, flags, option):
    # The commit's file no longer slows the benchmark down by itself.
    build = "rm -f step; [ ! -e speed/step ] || mv speed/step step"
    slow = f'{condition} && [ -e "$BISECTPERF_ARTIFACTS/step" ]'
    project = options(culprit=10, slow=slow, build=build, count=8)
    ended = run(project, *project.ends, *flags)
    report, name = project.report(), option.partition("=")[0]
    (culprit,) = report["culprits"]
    assert (culprit["commit"], [one["name"] for one in culprit["needs"]]) == (project.culprit, [name])
    assert [one["name"] for one in report["options"]] == [name]
    assert (culprit["change"], culprit["revert"]) == pytest.approx((-0.5, 1), abs=0.05)
    assert f"needs both {project.culprit[:12]} and the" in ended.out
    mail = email.message_from_string(project("report", "--format", "email").out, policy=email.policy.default)
    assert project.culprit[:12] in mail["Subject"] and mail["Subject"].endswith(f" and {option}")
    assert f"#regzbot introduced: {project.culprit}" in mail.get_content()
    print(mail.get_content())
    for kind in ("markdown", "html", "bundle"):
        assert project("report", "--format", kind, "--output", f"report.{kind}").status == 0
    runs = project.counted("runs")
    assert project("resume").status == 0 and project.counted("runs") == runs


def test_a_commit_beside_the_only_option(options):
    project = options(culprit=10, slow="booted pti=on")
    run(project, *project.ends, "--bad-cmdline", "pti=on")
    assert [(one["commit"], one["needs"]) for one in project.report()["culprits"]] == [(project.culprit, [])]
    assert found_options(project) == [("cmdline", "pti", None, "on")]


def test_the_options_stay_with_their_ends_when_the_newer_one_is_called_good(options):
    project = options(slow="booted slow")
    run(project, "--good", project.ends[3], "--bad", "c0", "--bad-cmdline", "slow x", "--good-cmdline", "y")
    assert found_options(project) == [("cmdline", "slow", "", None)]
    assert project("resume").status == 0 and project.report()["options"][0]["change"] > 0.9


def test_a_commit_that_changes_a_default_gets_its_option_named(options):
    kconfig = """
        if [ -e speed/step ]; then value=y; rm speed/step; else value=n; fi
        grep -q CONFIG_LAZY .config || echo CONFIG_LAZY=$value >> .config; cp .config config
    """
    project = options(culprit=10, slow="has LAZY=y", build=kconfig)
    ended = run(project, *project.ends, "--good-config", "good.config", "--bad-config", "good.config")
    assert project.blamed() == [project.culprit]
    assert found_options(project) == [("kconfig", "CONFIG_LAZY", "n", "y")]
    assert project.report()["options"][0]["default_from"] == project.culprit
    assert "changes the default of the config option CONFIG_LAZY" in ended.out
    assert "# CONFIG_LAZY is not set" in project("report", "--format", "email").out


def test_options_that_make_no_difference(options):
    project = options()
    run(project, *SAME_COMMIT, *CONFIGS, "--set", "search.min_change=5%", status=3)
    assert project.report()["options"] == []


def test_options_that_cannot_be_parted_remain(options):
    parted = "{ has OPTION_2=y && ! has OPTION_4=y; } || { has OPTION_4=y && ! has OPTION_2=y; }"
    project = options(slow="has OPTION_2=y", broken=parted, count=6)
    ended = run(project, *SAME_COMMIT, *CONFIGS, status=4)
    assert {"CONFIG_OPTION_2", "CONFIG_OPTION_4"} == set(project.report()["options_left"])
    assert "These options remain" in ended.out and "regzbot" not in project("report", "--format", "email").out


def test_a_killed_search_resumes_and_heeds_marks(options):
    project = options(slow="has OPTION_26=y")
    Running(["run", *SAME_COMMIT, *CONFIGS], project.folder).kill_when(
        lambda: len(project.counted("builds")) > 3
    )
    status = project("status").out
    assert "40 options: stopped" in status and "20 of the 40 options switched" in status
    (mixture,) = (line.split()[0] for line in status.splitlines() if "20 of the 40" in line)
    assert "Marked 1 mixture" in project("mark", "skip", mixture).err
    assert "Marked 1 option" in project("mark", "old", "OPTION_26").err
    assert "neither an option" in project("mark", "old", "OPTION_260").err
    ended = project("resume")
    assert ended.status == 4 and "a mark has ruled out" in ended.out
    assert project("mark", "unknown", "CONFIG_OPTION_26").status == 0
    run(project, *SAME_COMMIT, *CONFIGS)
    assert found_options(project) == [("kconfig", "CONFIG_OPTION_26", "n", "y")]
    assert [row["verdict"] for row in project.report()["trail"] if row["mixture"] == mixture] == ["skip"]
    project.write("bad.config", "CONFIG_OTHER=y\n")
    assert "the set of the new end's options has changed" in project("resume").err


def test_there_is_no_all_clear_while_the_guest_ignores_a_boot_option(options, monkeypatch):
    project = options()
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(LocalSettings, "is_virtual", True)
    with pytest.raises(UsageError, match=r"(?s)the ends measure alike, but.*ignores the boot option nosmt"):
        api.bisect("c1", "c1", config="bisectperf.yaml", bad_cmdline="nosmt")
    assert project.report()["outcome"] == "unfinished"


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        (["--bad-sysctl", "bad.sysctl"], "$BISECTPERF_SYSCTLS"),
        (["--bad-cmdline", "a"], "$BISECTPERF_CMDLINE"),
    ],
)
def test_a_local_guest_gives_an_all_clear_only_if_the_benchmark_reads_the_options(project, flags, variable):
    planted = project(culprit=None, config={"search": {"min_change": "5%"}})
    planted.write("bad.sysctl", "vm.swappiness = 7\n")
    assert f"only exports {variable}" in run(planted, *SAME_COMMIT, *flags, status=2).err
    run(with_options(planted), *SAME_COMMIT, *flags, "--restart", status=3)


def test_every_report_and_the_bundle_repeats_it(options, tmp_path, monkeypatch):
    project = options(slow="has OPTION_2=y", count=6)
    monkeypatch.chdir(project.folder)
    api.bisect("c1", "c1", config="bisectperf.yaml", good_config="good.config", bad_config="bad.config")
    for name in ("text", "markdown", "html"):
        assert "CONFIG_OPTION_2" in api.report(name).decode()
    mail = email.message_from_bytes(api.report("email"), policy=email.policy.default)
    assert mail["Subject"].endswith("with CONFIG_OPTION_2=y")
    assert "set this in the kernel's config:\n  # CONFIG_OPTION_2 is not set" in mail.get_content()
    rows = [*csv.DictReader(io.StringIO(api.report("csv").decode()))]
    assert "the old options with CONFIG_OPTION_2=y" in {row["options"] for row in rows}
    with tarfile.open(fileobj=io.BytesIO(api.report("bundle"))) as bundle:
        bundle.extraction_filter = lambda member, _: member
        bundle.extractall(tmp_path / "bundle")
    (script,) = tmp_path.glob("bundle/*/repeat.sh")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    subprocess.run([script, project.tree], check=True, timeout=100)
    assert State(script.parent / "state").read().summary.options[0].option.name == "CONFIG_OPTION_2"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "are the same commit"),
        (["--good-cmdline", "a b ro", "--bad-cmdline", "b a"], "do not differ either"),
        (["--bad-config", "bad.config"], "Give both"),
        (["--good-config", "none", "--bad-config", "bad.config"], "cannot read the kernel config"),
        (["--bad-cmdline", 'a="b'], "quote that is not closed"),
        (["--bad-cmdline", "a=" + "b" * 1600], "the limit is 1,600"),
        (["--bad-sysctl", "bench"], "bench:1: not a sysctl"),
    ],
)
def test_bad_input_is_refused_before_any_build(options, flags, message):
    project = options()
    assert message in " ".join(run(project, *SAME_COMMIT, *flags, status=2).err.split())
    assert not project.counted("builds") and not (project.folder / ".bisectperf").exists()


def test_a_dry_run_lists_the_options(options):
    ended = run(options(count=2), *SAME_COMMIT, *CONFIGS, "--bad-cmdline", "pti=on", "--dry-run")
    assert (
        "3 options could be the culprit.\n  pti=on\n  CONFIG_OPTION_0=y\n  CONFIG_OPTION_1=n\n" in ended.out
    )


def test_a_pasted_line_of_grub_is_searched(options):
    project = options(slow="booted pti=on")
    lines = [f'GRUB_CMDLINE_LINUX_DEFAULT="quiet pti={value} nosmt"' for value in ("off", "on")]
    run(project, *SAME_COMMIT, "--good-cmdline", lines[0], "--bad-cmdline", lines[1])
    assert found_options(project) == [("cmdline", "pti", "off", "on")]
