"""One kernel and one guest for several benchmarks, here on this host."""

import contextlib
import shutil

import pytest

from bisectperf import config
from bisectperf.built_kernel import Kernel
from bisectperf.errors import UsageError
from bisectperf.journal import State
from bisectperf.measure.executor import RequestRunner, SubjectFailed
from bisectperf.measure.runs import RunResult
from bisectperf.measure.testbed import Testbed
from bisectperf.model import PROFILE, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.session import fingerprint
from bisectperf.system import process
from bisectperf.system.git.repository import Repository

ONE, OTHER = Subject("", image="one"), Subject("", image="other")


@pytest.fixture
def bed(tmp_path):
    (tmp_path / "state").mkdir()
    with contextlib.ExitStack() as stack:

        def testbed(benchmarks, only="", **keys):
            keys = {"guest.kind": "local", "build.command": "true", "benchmarks": benchmarks, **keys}
            settings = config.load(None, keys, tmp_path).of(only)
            opened = Testbed(settings, Repository(tmp_path / "tree"), State(tmp_path / "state"), Progress())
            return stack.enter_context(contextlib.closing(opened))

        yield testbed


def test_a_view_has_its_own_benchmark_and_the_builder_and_the_guest_of_all(bed):
    whole = bed({"a": "echo 1", "b": "echo 2"})
    view = whole.of("b")
    assert (view.benchmark.title, view.settings.benchmark.line) == ("echo 2", "echo 2")
    assert (view.builder, view.guest, whole.of("b"), whole.of("")) == (
        whole.builder,
        whole.guest,
        view,
        whole,
    )
    assert fingerprint.gather(view) == fingerprint.gather(bed({"a": "echo 1", "b": "echo 2"}, only="b"))


def test_a_benchmark_that_cannot_run_stops_no_other(bed):
    lines = {"gone": "no-such-program 1", "metric": {"line": "fio --name=a", "metric": "x"}, "fine": "echo 1"}
    testbed = bed(lines)
    assert list(testbed.unusable) == ["gone", "metric"]
    assert "no-such-program" in testbed.unusable["gone"]
    assert testbed.benchmark.title == "echo 1"
    testbed.check()
    assert "benchmark.line of benchmark gone" in fingerprint.gather(testbed)
    for hopeless in (bed(lines, only="gone"), bed({"gone": "no-such-program", "b": "no-other-program"})):
        with pytest.raises(UsageError, match="no-such-program for benchmark gone"):
            hopeless.check()


def test_a_benchmark_that_would_write_to_a_device_is_refused_outright(bed):
    with pytest.raises(UsageError, match="benchmark b: the job would write to /dev/no-such-disk"):
        bed({"a": "echo 1", "b": "fio --name=a --rw=write --filename=/dev/no-such-disk"})


def test_needs_that_contradict_each_other_are_named(bed):
    lines = {
        name: {"line": f"curl http://localhost:{port}/", "on_host": True}
        for name, port in (("a", 80), ("b", 81))
    }
    with pytest.raises(UsageError, match=r"a needs .* port .* 80, and b needs 81"):
        bed(lines, **{"guest.kind": "qemu"})


def test_a_change_of_the_fingerprint_names_its_benchmark(bed):
    before = fingerprint.gather(bed({"a": "echo 1", "b": "echo 2", "c": "echo 3"}))
    now = fingerprint.gather(bed({"a": {"line": "echo 1", "better": "lower"}, "b": "echo 4", "d": "echo 3"}))
    assert sorted(fingerprint.differences(before, now).values()) == [
        "benchmark.line of benchmark b was echo 2 and is now echo 4",
        "the benchmark c is gone",
        "the benchmark d is new",
    ]


def test_installing_a_missing_program_changes_nothing_for_the_others(bed, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("sh", "git", "cc", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    lines = {"a": {"command": "echo 1"}, "b": {"kind": "sysbench", "args": "cpu"}}
    with monkeypatch.context() as patch:
        patch.setattr(process, "search_path", lambda: str(tmp_path / "bin"))
        without = bed(lines)
        before = fingerprint.gather(without)
    assert (list(without.unusable), bed(lines).unusable) == (["b"], {})
    assert fingerprint.differences(before, fingerprint.gather(bed(lines))) == {}


def samples_of(testbed, *names, timeout_s=lambda settings: 60):
    runner = RequestRunner({"": testbed})
    runner.adopt(Kernel(ONE, testbed.state.folder, ""), [])
    groups = runner.by_boot([Request(ONE, 1, "ends", benchmark=name) for name in names])
    results = [result for group in groups for result in runner.measure(group, timeout_s)]
    return [result.as_sample(0) for result in results if isinstance(result, RunResult)]


def test_each_sample_names_its_benchmark_whose_name_is_no_path(bed, tmp_path):
    name = "../../$(touch x) 'é\n"
    lines = {name: {"command": "echo $N", "env": {"N": "1"}}, "..": {"command": "echo ${N:-2}"}}
    samples = samples_of(bed(lines), name, "..", "")
    assert [(one.benchmark, one.value) for one in samples] == [(name, 1), ("..", 2), (name, 1)]
    assert {(tmp_path / "state" / one.output).resolve().parents[1] for one in samples} == {
        tmp_path / "state/boots"
    }
    assert [(one.benchmark, one.value) for one in samples_of(bed(lines, only=".."), "")] == [("", 2)]


@pytest.mark.parametrize(
    ("keys", "stage", "cause"),
    [
        ({"command": "echo 1", "setup": "false"}, "benchmark", "benchmark.setup"),
        ({"command": "echo 1 2", "pattern": r"(x)?1 (\d)"}, "benchmark", "pattern"),
        ({"line": "no-such-program"}, "benchmark", "no-such-program"),
        ({"command": "sleep 60", "timeout": "0.1"}, "timeout", "within 0.1 s"),
    ],
)
def test_the_error_of_one_benchmark_is_its_own_fault(bed, keys, stage, cause):
    with pytest.raises(SubjectFailed) as failed:
        testbed = bed({"fine": "echo 1", "bad": keys})
        samples_of(testbed, "fine", "bad", timeout_s=lambda settings: settings.benchmark.timeout or 60)
    failure = failed.value.fault.as_failure("skip")
    assert (failure.benchmark, failure.stage) == ("bad", stage)
    assert cause in failure.cause


def test_a_boot_is_shared_by_neighbours_that_leave_the_system_as_it_is(bed):
    shared = {"a": "cat /proc/sys/vm/swappiness", "b": "echo 1 --mount", "c": "fio --name=c --size=1m"}
    own = {
        "told": {"line": "echo 1", "fresh_boot": True},
        "setup": {"line": "echo 1", "setup": "true"},
        "few": {"line": "echo 1", "runs_per_boot": 2},
        "sysfs": "echo never | tee -a /sys/kernel/mm/transparent_hugepage/enabled; echo 1",
        "sysctl": "echo 1 >/proc/sys/vm/swappiness; echo 1",
        "mounts": "mount -t tmpfs none here && echo 1",
        "disk": "fio --name=d --rw=write --filename=/dev/sdb",
    }
    runner = RequestRunner({"": bed(shared | own, **{"guest.kind": "qemu"})})
    requests = [Request(ONE, 1, "ends", benchmark=name) for name in ("a", *own, "b", "a", "c")]
    requests += [Request(OTHER, 1, "ends", benchmark="b"), Request(OTHER, 1, PROFILE, benchmark="a")]
    requests += [Request(OTHER, 1, "ends", benchmark="c", alone=True)]
    groups = [" ".join(one.benchmark for one in group) for group in runner.by_boot(requests)]
    assert groups == ["a b", *own, "a c", "b", "a", "c"]
