"""What every back end that boots kernels must do. A subclass gives the fixtures `settings` and `commit`."""

import contextlib
from dataclasses import replace

import pytest

from bisectperf.errors import CommitError, HostError
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository


@contextlib.contextmanager
def booted(settings, commit, folder, alter=lambda kernel: kernel):
    repository = Repository(settings.tree)
    with contextlib.closing(Testbed(settings, repository, State(folder), Progress())) as testbed:
        assert testbed.guest.fingerprint() and testbed.guest.describe()
        kernel = alter(testbed.build(Subject(repository.resolve(commit)))[0])
        with testbed.guest.boot(kernel, testbed.choose(kernel), folder) as machine:
            yield machine


class GuestContract:
    def test_it_runs_commands_and_every_boot_starts_afresh(self, settings, commit, tmp_path):
        for _ in range(2):
            with booted(settings, commit, tmp_path) as machine:
                script = 'mkdir "$BISECTPERF_SCRATCH/trace" && tr a b && echo c >&2; exit 255'
                result = machine.run(script, stdin=b"a\0" * 100_000, timeout_s=120)
                assert (result.ok, result.stdout, result.stderr) == (False, b"b\0" * 100_000, b"c\n")
                assert machine.run("echo 12345; sleep 600", timeout_s=2).timed_out
        assert not list(tmp_path.glob("leftovers/*"))

    def test_another_kernel_than_the_one_built_is_noticed(self, settings, commit, tmp_path):
        with (
            pytest.raises(HostError, match="not the one just built"),
            booted(settings, commit, tmp_path, lambda kernel: replace(kernel, build_id="12" * 20)),
        ):
            pass
        assert not list(tmp_path.glob("leftovers/*"))

    def test_a_panic_in_mid_command_is_the_commits_fault(self, settings, commit, tmp_path):
        with (
            pytest.raises(CommitError, match=r"panic|crashed") as raised,
            booted(settings, commit, tmp_path) as machine,
        ):
            machine.run("echo 2 > /proc/sys/vm/panic_on_oom; tail /dev/zero", timeout_s=86400)
        assert raised.value.stage == "benchmark"
        assert not list(tmp_path.glob("leftovers/*"))
