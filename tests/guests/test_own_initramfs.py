"""A user's initramfs becomes one plain archive."""

import gzip
import lzma
import subprocess

import pytest

from bisectperf.errors import UsageError
from bisectperf.guests.images import initramfs


def packed(folder, *names):
    for name in names:
        (folder / name).write_text(name * 3)
    return subprocess.check_output(
        ["busybox", "cpio", "-o", "-H", "newc"], input="\n".join(names).encode(), cwd=folder
    )


def zstd(data):
    return subprocess.check_output(["zstd"], input=data)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, zstd])
def test_microcode_and_then_a_root(tmp_path, compress):
    (tmp_path / "in").write_bytes(
        packed(tmp_path, "early") + bytes(512) + compress(packed(tmp_path, "a", "bc"))
    )
    archive = initramfs.plain_archive(tmp_path / "in").read_bytes()
    assert subprocess.check_output(["busybox", "cpio", "-t"], input=archive).split() == [
        b"early",
        b"a",
        b"bc",
    ]
    assert len(archive) % 512 == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:114], "cut short"),
        (lambda data: gzip.compress(data)[:-20], "cut short"),
        (lambda data: b"QFI\xfb" + data, "no cpio archive"),
        (lambda data: gzip.compress(b"text"), "no cpio archive"),
        (lambda data: b"", "no cpio archive"),
    ],
)
def test_what_is_no_initramfs_is_refused(tmp_path, damage, cause):
    (tmp_path / "in").write_bytes(damage(packed(tmp_path, "a")))
    with pytest.raises(UsageError, match=cause):
        initramfs.plain_archive(tmp_path / "in")


def test_the_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(initramfs, "LIMIT_BYTES", 10_000)
    (tmp_path / "in").write_bytes(gzip.compress(bytes(1 << 20)))
    with pytest.raises(UsageError, match="holds more than"):
        initramfs.plain_archive(tmp_path / "in")
