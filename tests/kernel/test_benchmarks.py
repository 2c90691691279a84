"""fio and sysbench in a real guest, with the shape of a measurement and its evidence."""

import contextlib

import pytest

from bisectperf import config
from bisectperf.errors import CommitError, TransientError
from bisectperf.journal import State
from bisectperf.measure.runs import Measurement
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Boot, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository

pytestmark = pytest.mark.kernel


@pytest.fixture
def measure(demo, tmp_path):
    """Fills `measure.records` with the boot and its samples."""

    def one_boot(runs, cmdline="", **keys):
        overrides = {"guest.clock": "host", "guest.accelerator": "tcg", "guest.disks.slow.size": "16M"}
        overrides |= {"guest.disks.slow.iops": 100, "guest.cmdline": cmdline, "benchmark": keys}
        settings = config.load(demo.config_file, overrides)
        repository = Repository(settings.tree)
        with contextlib.closing(Testbed(settings, repository, State(tmp_path), Progress())) as testbed:
            # The demo's kernel will do. A build for other needs would take minutes.
            with contextlib.closing(
                Testbed(config.load(demo.config_file), repository, testbed.state, Progress())
            ) as own:
                kernel = own.build(Subject(repository.resolve(demo.old)))[0]
            task = Measurement(Request(kernel.subject, runs, "ends"), kernel, testbed.choose(kernel), 120)
            for order, result in enumerate(testbed.measurer.measure(task), -1):
                one_boot.records.append(result if isinstance(result, Boot) else result.as_sample(order))
        return one_boot.records

    one_boot.records = []
    return one_boot


def test_fio_on_a_slow_disk_with_a_window(measure, tmp_path):
    (tmp_path / "job.fio").write_text(
        "filename=${BISECTPERF_DISK_SLOW}\nrw=randread\ndirect=1\nnumjobs=2\ntime_based\nruntime=${LENGTH}"
    )
    boot, *samples = measure(
        2,
        job=str(tmp_path / "job.fio"),
        env={"LENGTH": "2"},
        window="1s",
        warmup=1,
        setup=["sleep 86400 &", "echo said in setup > /dev/kmsg"],
        before_run="echo 3 > /proc/sys/vm/drop_caches",
    )
    assert boot.facts["fio"].startswith("fio-") and boot.facts["clocksource"] and boot.seconds > 2
    messages = (tmp_path / boot.dmesg).read_text()
    assert "Linux version" in messages and "said in setup" in messages
    assert messages.count("drop_caches") == 1  # that of the warm-up
    assert len(samples) == 2
    for sample in samples:
        assert sample.value == pytest.approx(sample.metrics["whole.iops"], rel=0.3)
        assert "whole.read.clat.p99" in sample.metrics
        assert len((tmp_path / sample.series["iops"]).read_text().split()) > 10
        (message,) = (tmp_path / sample.dmesg).read_text().splitlines()
        assert "drop_caches" in message and sample.taint == 0
        reads = max(value for name, value in sample.counters.items() if name.endswith(".reads"))
        assert reads >= 2 * sample.metrics["whole.read.iops"] * 0.9
        assert any(name.startswith("vmstat.") for name in sample.counters)


def test_sysbench_on_a_mount_of_the_setup(measure, tmp_path):
    (tmp_path / "count").write_text("#!/bin/sh\nls /mnt | grep -c test_file")
    (tmp_path / "count").chmod(0o755)
    boot, sample = measure(
        1,
        kind="sysbench",
        args="--test=fileio --file-num=3 --file-total-size=3M --file-test-mode=rndrw --max-time=3",
        window="2s",
        files=str(tmp_path / "count"),
        setup="mount -t tmpfs -o noatime tmpfs /mnt",
        directory="/mnt",
        metric_command="$BISECTPERF_FILES/count",
        metric="files",
        teardown="umount /mnt",
    )
    assert boot.facts["sysbench"].startswith("sysbench 1.")
    assert boot.mounts["/mnt"].startswith("tmpfs ") and "noatime" in boot.mounts["/mnt"]
    assert boot.mounts["/scratch"].startswith("ext4 ")
    assert sample.value == 3 and sample.metrics["bw"] > 0
    assert "Removing test files" in (tmp_path / boot.folder / "steps.txt").read_text()


def test_an_oops_makes_a_run_no_sample(measure):
    # A real one would panic this guest. This is the trace that one leaves in a kernel that goes on.
    oops = "echo 'Oops: 0002 [#1]' > /dev/kmsg; echo 128 > /proc/sys/kernel/tainted"
    with pytest.raises(CommitError, match="oops during the run: Oops: 0002") as raised:
        measure(3, kind="command", command=f"mkdir first 2> /dev/null || {{ {oops}; }}; echo 1")
    assert "Oops" in raised.value.log.read_text()
    boot, sample = measure.records
    assert isinstance(boot, Boot) and sample.taint == 0


def test_a_run_after_which_the_guest_counts_timer_ticks_is_no_sample(measure):
    clock = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    command = f"[ ! -e /tmp/ran ] || echo refined-jiffies > {clock}; touch /tmp/ran; echo 5"
    with pytest.raises(TransientError, match="fallen back to refined-jiffies"):
        measure(3, "highres=off nohz=off", kind="command", command=command)
    assert [type(record).__name__ for record in measure.records] == ["Boot", "Sample"]
