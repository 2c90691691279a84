"""The CPU time of a process is split among its threads. A Python program plays QEMU."""

import signal
import sys

from bisectperf.measure.collectors.counters import QemuLoadCollector
from bisectperf.system import process

PROGRAM = """
import signal, threading, time

def vcpu():
    print(threading.get_native_id(), flush=True)
    signal.sigwait([signal.SIGUSR1])
    while time.thread_time() < 0.3:
        pass
    print(flush=True)
    time.sleep(600)

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=vcpu).start()
"""


def test_a_busy_vcpu_is_not_counted_as_qemus_own_work():
    with process.spawn([sys.executable, "-c", PROGRAM]) as qemu:
        collector = QemuLoadCollector([int(qemu.stdout.readline())])
        collector.wrap("")
        qemu.send_signal(signal.SIGUSR1)
        qemu.stdout.readline()
        load = collector.after_run([], None).fields["qemu_load"]
    assert load.vcpus > max(load.own_threads, load.busiest_own_thread)
    assert collector.after_run([], None).fields == {}  # it has ended
