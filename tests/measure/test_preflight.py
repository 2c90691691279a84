"""What can be known before the first build fails before it, and nothing else does."""

import contextlib
import re
import subprocess

import pytest

from bisectperf import config
from bisectperf.bench.tools.fio import json_output
from bisectperf.cli import init_files
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.progress import Progress
from bisectperf.system import script_programs
from bisectperf.system.git.repository import Repository
from bisectperf.system.known_folders import shipped
from tests.support.repos import make_repository

QEMU = {"guest.kind": "qemu"}


@pytest.fixture
def problems(tmp_path):
    """What is certain to fail and what only may, as text. `job` is the text of the job file."""

    def find(more=None, **benchmark):
        if "job" in benchmark:
            (tmp_path / "job").write_text(benchmark["job"])
            benchmark["job"] = "job"
        keys = {"guest.kind": "local", "benchmark": benchmark, **(more or {})}
        if not any(key.startswith("build.") for key in keys):
            keys["build.command"] = "true"
        settings = config.load(None, keys, tmp_path)
        with contextlib.closing(
            Testbed(settings, Repository(tmp_path / "tree"), State(tmp_path), Progress())
        ) as testbed:
            found = [(bool(one.unless), f"{one} {one.error.hint}") for one in testbed.problems()]
        return tuple("\n".join(text for doubt, text in found if doubt == which) for which in (False, True))

    return find


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("size=1m\niodeph=4", "Bad option <iodeph=4> Did you mean iodepth"),
        ("fio --name=a --size=1m --rw=randred", "failed parsing rw=randred It takes: read, write"),
        ("size=1m\nioengine=libaoi", "engine libaoi not loadable"),
        ("size=1m\nfilenam=${BISECTPERF_DISK_A}", "Did you mean filename"),
        ("[a]\nsize=1m\n[b]\nsize=1m\nrwmixread=170", "out of range"),
        ("[a]\nsize=1m\n[b]\nsize=1m\nwait_for=c", "waits for c"),
        ("rw=read", "neither a size nor a file"),
    ],
)
def test_a_slip_in_a_job(problems, job, message):
    assert message in problems(job=job)[0] and message in problems(QEMU, job=job)[0]


def test_asking_fio_touches_nothing_and_leaves_the_guests_cpus_to_the_guest(problems, tmp_path):
    job = f"""[a]
        rw=write
        size=$mb_memory*2
        directory={tmp_path}/absent
        cpus_allowed=4000
        verify_pattern='{tmp_path}/absent'
        exec_prerun=touch {tmp_path}/ran
        [b]
        rw=write
        size=1m
        filename={tmp_path}/data
        write_iolog={tmp_path}/log
        [c]
        ioengine=external:{tmp_path}/engine.so
        its_own_option=1"""
    assert problems(job=job) == ("", "")
    assert not {"absent", "ran", "data", "log"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "other",
    [{"guest.image": "my.img"}, {"guest.packages": ["fio"]}, {"guest.programs": ["new/fio"]}],
)
def test_another_fio_may_know_more_options(problems, other):
    certain, doubtful = problems(QEMU | other, job="size=1m\nlog_issue_tim=1")
    assert not certain and "log_issue_tim" in doubtful


@pytest.mark.parametrize(
    ("options", "metric", "cause"),
    [
        ("gtod_reduce=1", "read.clat.p99", "gtod_reduce=1"),
        ("gtod_reduce=1\ngtod_reduce=0", "read.lat.mean", "gtod_reduce=1"),
        ("gtod_reduce=1", "read.iops", ""),
        ("disable_clat=1", "read.clat.mean", "disable_clat=1"),
        ("disable_clat=1", "read.lat.mean", ""),
        ("clat_percentiles=0", "read.clat.p50", "clat_percentiles=0"),
        ("ioengine=psync", "read.slat.mean", "synchronous"),
        ("ioengine=posixaio", "read.slat.mean", ""),
        ("rw=randrw\nrwmixread=100", "write.iops", "rwmixread=100"),
        ("rw=randrw\nrwmixread=100", "read.iops", ""),
        ("rw=write\nfsync=1\ndisable_clat=1", "sync.lat.mean", "disable_clat=1"),
        ("rw=write\nfsync=1\nclat_percentiles=0\nlat_percentiles=1", "sync.lat.p99", ""),
        ("[b]\ndisable_clat=1", "read.clat.p99", "[b] has disable_clat=1"),
        ("[b]\nrw=write\ngtod_reduce=1", "read.clat.p99", ""),
        ("rw=write\nstats=0\n[b]", "write.iops", "stats=0"),
    ],
)
def test_a_metric_is_refused_just_if_fio_does_not_give_it(problems, tmp_path, options, metric, cause):
    certain, _ = problems(job=f"[global]\nsize=64k\n[a]\n{options}", metric=metric)
    assert cause in certain and bool(cause) == bool(certain)
    report = subprocess.check_output(["fio", "--output-format=json+", "job"], cwd=tmp_path, text=True)
    assert (metric in json_output.parse(report)) == (not cause)


def test_a_latency_that_fio_reports_without_reading_its_clock_is_refused(problems):
    assert (
        "gtod_reduce=1" in problems(job="size=64k\ngtod_reduce=1\ndisable_lat=0", metric="read.lat.mean")[0]
    )


def test_syncs_have_no_window(problems):
    assert "no log of syncs" in problems(job="rw=write\nsize=1m\nfsync=1", metric="sync.lat.p99", window=1)[0]


@pytest.mark.parametrize(
    ("text", "programs"),
    [
        ("A='b c' x -n 1 2> err | y; z", ["x", "y"]),
        (
            "# a comment\nset -e; sync && \\\n exec timeout 5 taskset -c 0 x",
            ["sync", "timeout", "taskset", "x"],
        ),
        ("echo 3 > file\n'./my x' < input &", ["'./my x'"]),
        ("x -j $(nproc)", ["x"]),
        ("x -j$(nproc)", ["x"]),
        ("make && x", ["make"]),
        ("cd there && ./x", []),
        ("x || y", []),
        ("x && y || z", []),
        ("x$(y)", []),
        ("echo $((1 + 2))", []),
        ("x() { y; }; x", []),
        ("PATH=/opt x", []),
        (". ./env; x", []),
        ("if x; then y; fi", []),
        ("x 'open", []),
    ],
)
def test_the_programs_that_a_script_starts_with(text, programs):
    assert script_programs.first_programs(text) == programs


@pytest.mark.parametrize(
    ("more", "keys", "message"),
    [
        ({}, {"command": "absent-tool -t 1 | tail -1"}, "runs absent-tool, which is not in \\$PATH"),
        ({}, {"command": "$TOOL", "env": {"TOOL": "absent-tool"}}, "runs absent-tool"),
        ({}, {"command": "./absent"}, "no such file"),
        ({}, {"command": "./plain"}, "not executable chmod"),
        ({}, {"command": '"$BISECTPERF_FILES/absent"', "files": "plain"}, "not among `benchmark.files`"),
        ({"build.command": "absent-make -j2"}, {"command": "echo 1"}, "build.command runs absent-make"),
        ({"build.command": "$BISECTPERF_CONFIG_DIR/absent"}, {"command": "echo 1"}, "no such file"),
        (QEMU, {"command": "git --version"}, r"guest does not have `guest.programs: \[git\]`"),
        (QEMU, {"command": "./plain", "files": "plain"}, r"call it \$BISECTPERF_FILES/plain"),
        (QEMU, {"job": "size=1m", "setup": "mkfs.absent /dev/x"}, "benchmark.setup runs mkfs.absent"),
    ],
)
def test_a_missing_program(problems, tmp_path, more, keys, message):
    (tmp_path / "plain").write_text("echo 1")
    assert re.search(message, problems(more, **keys)[0])


@pytest.mark.parametrize(
    ("more", "keys"),
    [
        ({}, {"command": "absent-tool", "setup": "sh install"}),
        ({}, {"command": "absent-tool", "env": {"PATH": "$BISECTPERF_ARTIFACTS:$PATH"}}),
        ({}, {"command": "$BISECTPERF_ARTIFACTS/absent"}),
        ({}, {"command": "$FROM_OUTSIDE -n 1"}),
        ({"build.command": "cc -o /opt/bin/absent x.c"}, {"command": "absent"}),
        ({"build.command": "./only-in-the-tree"}, {"command": "ulimit -n"}),
        (QEMU, {"command": "time /bin/dd if=/dev/zero count=1 2>&1 | awk 'END { print $2 }'"}),
        (QEMU, {"command": "$BISECTPERF_FILES/tools/x", "files": "tools"}),
        (QEMU | {"guest.programs": ["git"]}, {"command": "git --version"}),
        (QEMU | {"guest.packages": ["stress-ng"]}, {"command": "absent-tool"}),
    ],
)
def test_a_program_that_is_there_or_may_be(problems, tmp_path, more, keys):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/x").write_text("echo 1")
    assert not problems(more, **keys)[0]


@pytest.mark.parametrize(
    ("text", "arch", "other"),
    [
        ("ARM64 64BIT", "x86_64", "arm64"),
        ("X86_64 X86", "arm64", "x86_64"),
        ("X86_32 X86", "x86_64", "i386"),
        ("UML X86_64", "x86_64", "um"),
        ("RISCV", "x86_64", "riscv"),
        ("ARM64_VA_BITS_48 ARM_SMMU ARM_PSCI_CPUIDLE", "x86_64", "arm64"),
        ("X86_64 X86", "x86_64", ""),
        ("ARM64", "arm64", ""),
        ("SMP X86_X2APIC", "arm64", ""),
    ],
)
def test_a_config_for_another_architecture(problems, tmp_path, text, arch, other):
    (tmp_path / "base").write_text("".join(f"CONFIG_{name}=y\n" for name in text.split()))
    certain, _ = problems({"build.config": "base", "arch": arch}, command="echo 1")
    assert f"is for {other}, " in certain if other else not certain


def test_a_make_target_of_another_architecture(problems, tmp_path):
    targets = {"arch/arm/configs/omap_defconfig": "", "arch/x86/configs/x86_64_defconfig": ""}
    make_repository(tmp_path / "tree", [[]], lambda _: targets)
    assert "is for arm," in problems({"build.config": "omap_defconfig"}, command="echo 1")[0]
    assert problems({"build.config": "x86_64_defconfig"}, command="echo 1") == ("", "")


@pytest.mark.parametrize("name", init_files.examples())
def test_the_examples_have_no_problem(tmp_path, name):
    path = shipped("configs") / f"{name}.yaml"
    for variant in [(), *config.load(path).variants]:
        settings = config.load(path, {"use": variant})
        with contextlib.closing(
            Testbed(settings, Repository(tmp_path), State(tmp_path), Progress())
        ) as testbed:
            assert [str(problem) for problem in testbed.problems()] == []


def test_doctor_reports_each_problem(project):
    made = project(config={"build": {"command": "absent-make"}})
    made.write("job", "size=1m\niodeph=4")
    ended = made("doctor", "--fio", "job")
    assert ended.status == 1 and "absent-make" in ended.out and "iodeph" in ended.out


@pytest.mark.parametrize("command", ["run", "run --dry-run", "compare"])
def test_a_command_stops_before_it_builds(project, command):
    made = project()
    made.write("job", "size=1m\niodeph=4")
    ended = made(*command.split(), *(["c0"] if command == "compare" else made.ends), "--fio", "job")
    assert ended.status == 2 and "iodeph" in ended.err and not made.counted("builds")
