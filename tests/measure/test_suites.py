"""One kernel and one guest for several benchmarks, here on this host."""

import contextlib

import pytest

from bisectperf import config
from bisectperf.errors import UsageError
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.progress import Progress
from bisectperf.session import fingerprint
from bisectperf.system.git.repository import Repository


@pytest.fixture
def bed(tmp_path):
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
        with pytest.raises(UsageError, match=r"benchmark gone: .*no-such-program"):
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
