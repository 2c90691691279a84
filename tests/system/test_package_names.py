"""A hint names the packages of the user's own distribution."""

import platform

import pytest

from bisectperf.errors import MissingPrograms, UsageError
from bisectperf.system import host, package_names, sandbox

WANTED = ["dropbear", "dropbearkey", "openssl/evp.h", "llvm-ar", "fio", "/opt/mine"]


@pytest.mark.parametrize(
    ("release", "hint"),
    [
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "sudo apt install dropbear-bin libssl-dev llvm fio"),
        ({"ID": "fedora"}, "sudo dnf install dropbear openssl-devel llvm fio"),
        (
            {"ID": "rocky", "ID_LIKE": "rhel centos fedora"},
            "sudo dnf install dropbear openssl-devel llvm fio",
        ),
        ({"ID": "cachyos", "ID_LIKE": "arch"}, "sudo pacman -S dropbear openssl llvm fio"),
        (
            {"ID": "opensuse-leap", "ID_LIKE": "suse"},
            "sudo zypper install dropbear libopenssl-devel llvm fio",
        ),
        ({"ID": "nixos"}, "Install what Debian calls dropbear-bin libssl-dev llvm fio."),
    ],
)
def test_by_distribution(monkeypatch, release, hint):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert package_names.install_hint(WANTED) == hint


def test_a_path_names_no_package():
    with pytest.raises(MissingPrograms) as raised:
        host.require_programs(["/opt/no/such/fio"])
    assert raised.value.hint == "Check the path."


@pytest.mark.parametrize(
    ("program", "family", "hint"),
    [
        ("ab", "Debian", "sudo apt install apache2-utils"),
        ("ab", "Fedora", "`dnf provides '*bin/ab'` finds it"),
        ("wrk", "Fedora", "`dnf provides '*bin/wrk'` finds it"),
        ("my-tool", "Debian", "`apt-file search bin/my-tool` finds it"),
        ("schbench", "Debian", "build it from its source"),
        ("netserver", "Debian", "build it from its source"),
    ],
)
def test_no_package_is_guessed(program, family, hint):
    said = package_names.install_hint([program], family)
    assert hint in said and f"install {program}" not in said


def test_a_host_without_a_sandbox_is_told_which_package_has_it(monkeypatch):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "debian"})
    monkeypatch.setattr(host, "find_program", lambda name: None)
    with pytest.raises(UsageError, match="bubblewrap is not installed") as raised:
        sandbox.require()
    assert raised.value.hint.startswith("sudo apt install bubblewrap\n")
