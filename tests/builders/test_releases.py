"""A kernel that is named as `uname -r` prints it."""

import os

import pytest

from bisectperf.builders import releases
from bisectperf.errors import UsageError
from bisectperf.system.git.repository import Repository
from tests.support.options import write_files
from tests.support.repos import git


@pytest.fixture
def file_of(project, tmp_path, monkeypatch):
    monkeypatch.setattr(releases, "ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    git(tree := project().tree, "tag", "6.1.0-9-amd64", "main")
    return lambda name: releases.file_of(name, Repository(tree))


@pytest.mark.parametrize(
    ("release", "path"),
    [
        ("6.2.0-33-generic", "boot/vmlinuz-6.2.0-33-generic"),
        ("6.5.9-arch2-1", "usr/lib/modules/6.5.9-arch2-1/vmlinuz"),
        ("6.6.0-mine+", "lib/modules/6.6.0-mine+/vmlinuz"),
        ("6.1.0-8-amd64", "var/cache/apt/archives/linux-image-6.1.0-8-amd64_6.1.25-1_amd64.deb"),
    ],
)
def test_it_is_found_on_this_host(file_of, tmp_path, release, path):
    write_files(tmp_path, {path: b""})
    assert file_of(release) == tmp_path / path


@pytest.mark.parametrize("name", ["6.1.0-9-amd64", "6.1", "6.1.0-rc3", "6.1.0-1", "v6.1", "fix-amd64"])
def test_a_revision_stays_one(file_of, tmp_path, name):
    write_files(tmp_path, {"boot/vmlinuz-6.1.0-9-amd64": b""})
    assert file_of(name) is None


@pytest.mark.parametrize(
    ("release", "command", "file"),
    [
        ("6.12.9+bpo-cloud-amd64", "apt-get download linux-image-{}\n", "linux-image-{}_6.12.9-1_amd64.deb"),
        ("6.2.0-33-generic", "linux-image-{} linux-modules-{}", "linux-image-{}_6.2.0-33.33_amd64.deb"),
        ("6.5.6-300.fc39.x86_64", "dnf download kernel-core-{} 'kernel-modules*-{}'", "kernel-core-{}.rpm"),
        ("5.14.0-362.el9.x86_64+rt", "'kernel-rt-modules*-", "kernel-rt-core-5.14.0-362.el9.x86_64.rpm"),
        ("3.10.0-1160.el7.x86_64", "yumdownloader kernel-{}", "kernel-{}.rpm"),
        (
            "6.4.0-150600.8-azure",
            "'kernel-azure=6.4.0-150600.8.1'",
            "kernel-azure-6.4.0-150600.8.2.x86_64.rpm",
        ),
        ("6.5.0-arch1-1", "pacman -Sw linux=6.5.arch1-1", "linux-6.5.arch1-1-x86_64.pkg.tar.zst"),
        ("6.1.60-1-lts", "pacman -Sw linux-lts=6.1.60-1", "linux-lts-6.1.60-1-x86_64.pkg.tar.zst"),
    ],
)
def test_its_package_is_named_and_then_found(file_of, tmp_path, release, command, file):
    with pytest.raises(UsageError, match="and no installed kernel") as refusal:
        file_of(release)
    assert command.replace("{}", release) in refusal.value.hint
    (package := tmp_path / file.format(release)).touch()
    assert file_of(release) == package


def test_an_image_that_only_root_may_read(file_of, tmp_path, monkeypatch):
    write_files(tmp_path, {"boot/vmlinuz-6.2.0-33-generic": b""})
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK or "vmlinuz" not in str(path))
    for name in ("6.2.0-33-generic", "boot/vmlinuz-6.2.0-33-generic"):
        with pytest.raises(UsageError, match=r"you may not read .*/boot/vmlinuz-6") as refusal:
            file_of(name)
        assert "sudo chmod +r" in refusal.value.hint and "apt-get download" in refusal.value.hint
    (package := tmp_path / "linux-image-6.2.0-33-generic_6.2.0-33.33_amd64.deb").touch()
    assert file_of("6.2.0-33-generic") == package
