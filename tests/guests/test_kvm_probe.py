"""What `doctor` says of KVM, with scripts for QEMU. tests/lab/test_kvm.py has the real thing."""

import pytest

from bisectperf.guests.qemu import kvm_probe
from bisectperf.system.arch import X86_64
from tests.support.other_hosts import put_on_path

# As a distribution's kernel does, it prints its first line only at a higher log level than its own.
WORKING = (
    """case "$*" in *loglevel=7*) echo Linux version 6.18;; *-qmp*) echo '{"QMP": {}}';; esac; sleep 60"""
)


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.setattr(kvm_probe, "_DEVICE", tmp_path)
    monkeypatch.setattr(kvm_probe, "_INSTALLED", ((tmp_path, "vmlinuz-*"),))

    def with_qemu(script, kernel=True):
        if kernel:
            (tmp_path / "vmlinuz-6.18").touch()
        put_on_path(tmp_path / "bin", monkeypatch, qemu=script)
        return kvm_probe.diagnose("qemu", X86_64, required=False)

    return with_qemu


def test_a_quiet_kernel_proves_it_and_clears_an_earlier_failure(diagnose):
    kvm_probe.record_silence("qemu", True)
    assert kvm_probe.was_silent("qemu") and not kvm_probe.was_silent("another-qemu")
    assert diagnose(WORKING).level == "ok"
    assert not kvm_probe.was_silent("qemu")


def test_without_a_readable_kernel_nothing_is_claimed(diagnose):
    finding = diagnose(WORKING, kernel=False)
    assert finding.level == "warning" and "only a kernel can show that it works" in finding.text


@pytest.mark.parametrize("kernel", [True, False])
def test_qemus_own_complaint_is_passed_on(diagnose, kernel):
    finding = diagnose("echo 'failed to initialize kvm: Device or resource busy' >&2; exit 1", kernel)
    assert finding.text.endswith("emulated: failed to initialize kvm: Device or resource busy")


def test_a_guest_that_stays_silent(diagnose, monkeypatch):
    monkeypatch.setattr(kvm_probe, "_TIMEOUT_S", 0.2)
    assert "vmlinuz-6.18 prints nothing" in diagnose("sleep 60").text
