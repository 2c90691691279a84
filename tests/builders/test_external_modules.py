"""Modules from outside the tree, with real make, bash, gcc and depmod on a toy tree."""

from types import SimpleNamespace

import pytest

from bisectperf import api, config
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.journal import State
from bisectperf.measure.cluster import transfer
from bisectperf.model import Subject
from bisectperf.system import hashing
from tests.builders.test_kbuild import Toy
from tests.builders.test_modules import MODULES, build
from tests.session.test_sandbox import PatchedToy
from tests.support.options import make_image
from tests.support.program import bisectperf
from tests.support.toy_kernel import modular

PLAIN = {
    "Kbuild": "obj-m += vendor.o",
    "vendor.c": '#include "api.h"\nconst char text[] = "\\nspeed " SPEED;',
}
NAMES = "PACKAGE_NAME=vendor\nPACKAGE_VERSION=1.0\n"
BROKEN = "#error gone"
FAILS = r"printf 'configure: error: \n\t*** It needs zlib.\n'; exit 1"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o555)


def speed(value):
    return f'#define SPEED "{value}"'


def toy_with(folder, files, *headers, tree=(), **settings):
    """Commit N has the Nth text in a header that only the external module reads."""
    write(folder / "my driver", files)
    trees = [modular(**MODULES) | {"include/api.h": text, **dict(tree)} for text in headers or [speed(100)]]
    return Toy(folder, *trees, **{"external_modules": "my driver", **settings})


def text_of(kernel, name="vendor"):
    (path,) = kernel.modules.rglob(f"{name}.ko")
    return path.read_text("latin-1")


def test_a_header_that_only_the_module_reads_is_part_of_the_kernel(tmp_path):
    toy = toy_with(tmp_path, PLAIN, speed(100), speed(50), speed(50) + " // the same")
    toy.builder.cover([toy.ids[1], toy.ids[3]])
    first, other, same = (build(toy, number) for number in (1, 2, 3))
    assert first.build_id == other.build_id and first.hash != other.hash == same.hash
    assert "speed 100" in text_of(first) and "speed 50" in text_of(other)
    assert "include/api.h" in first.dependencies_file.read_text().split()
    assert first.external_modules == [["vendor"]]


def test_the_users_folder_is_only_read_and_its_objects_are_not_used(tmp_path):
    stale = {"vendor.ko.o": "stale", ".vendor.ko.o.cmd": "cmd", "old.ko": "stale", ".git/index": ""}
    toy = toy_with(
        tmp_path, PLAIN | {"Kbuild": "obj-m += vendor.o\n$(shell echo x >> $(M)/link)", "file": ""}
    )
    folder = tmp_path / "my driver"
    (folder / "link").symlink_to(folder / "file")
    (folder / "loop").symlink_to(".")
    (folder / "dangling").symlink_to("nowhere")
    clean = toy.another_builder().fingerprint()
    write(folder, stale)
    before = hashing.digest_folder(folder)
    kernel = build(toy, 1)
    assert "speed 100" in text_of(kernel) and kernel.external_modules == [["vendor"]]
    assert hashing.digest_folder(folder) == before and toy.builder.fingerprint() == clean


def test_an_edit_of_the_source_stops_the_work_and_is_another_kernel_later(tmp_path):
    toy = toy_with(tmp_path, PLAIN, speed(100), speed(50))
    first, fingerprint = build(toy, 1), toy.builder.fingerprint()
    (tmp_path / "my driver/vendor.c").unlink()
    write(tmp_path / "my driver", {"vendor.c": "int edited;"})
    with pytest.raises(UsageError, match=r"vendor\.c has been edited"):
        build(toy, 2)
    toy.builder = toy.another_builder()
    assert toy.builder.fingerprint() != fingerprint and build(toy, 1).hash != first.hash


def test_it_gets_the_kernels_modules_that_it_needs_and_those_of_earlier_folders(tmp_path):
    uses = "int bufio(void);\nint vendor(void) { return bufio(); }"
    more = '#include "module.h"\nMODULE_SOFTDEP("pre: crc");\n'
    more += "int vendor(void);\nint more(void) { return vendor(); }"
    write(tmp_path / "more", {"Makefile": "obj-m := more.o", "more.c": more})
    toy = toy_with(tmp_path, PLAIN | {"vendor.c": uses}, "", "/**/", external_modules=["my driver", "more"])
    for number in (1, 2):  # the second build guesses them
        kernel = build(toy, number)
        names = sorted(path.stem for path in kernel.modules.rglob("*.ko"))
        assert names == ["crc", "dm-bufio", "dm-mod", "more", "vendor"]
        assert kernel.external_modules == [["vendor"], ["more"]]
    assert "drivers/loop" not in toy.compiled()


def test_it_takes_the_place_of_the_kernels_own(tmp_path):
    toy = toy_with(
        tmp_path, {"Kbuild": "obj-m += loop.o toy.o", "loop.c": "int theirs;", "toy.c": "int theirs2;"}
    )
    assert "theirs" in text_of(kernel := build(toy, 1, "loop"), "loop")
    assert "kernel/drivers" not in (kernel.modules / "1.2.3/modules.dep").read_text()
    with_all = toy.builder.build(Subject(toy.ids[1]), tmp_path / "build.log")
    assert "theirs" in text_of(with_all, "toy")
    assert "updates/bisectperf/1/toy.ko" in (with_all.modules / "1.2.3/modules.dep").read_text()


def test_it_cannot_take_the_place_of_what_is_built_in(tmp_path):
    toy = toy_with(tmp_path, PLAIN, tree={"before-link": "echo kernel/fs/vendor.ko > $1/modules.builtin"})
    with pytest.raises(CommitError, match="vendor cannot replace the one that is built in"):
        build(toy, 1)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_dkms_conf_means_what_it_means_to_dkms(tmp_path, ending):
    conf = """
        . $kernel_source_dir/.config
        BUILD_EXCLUSIVE_CONFIG="CONFIG_MODULES !CONFIG_SLOW" BUILD_EXCLUSIVE_KERNEL_MIN=1.2
        PATCH=(fits.patch other.patch) PATCH_MATCH=('^1\\.2' '^9')
        PRE_BUILD="configure
            --fast=$CONFIG_FAST --for=$kernelver-$arch --empty=\\"\\""
        POST_BUILD="configure $dkms_tree/$PACKAGE_NAME/$PACKAGE_VERSION/build"
        MAKE[0]=false
        MAKE[1]="test -f /lib/modules/$kernelver/source/Kconfig && make -C src" MAKE_MATCH[1]='^1\\.'
        MAKE[2]=false MAKE_MATCH[2]='^2\\.'
        BUILT_MODULE_NAME[0]=vendor BUILT_MODULE_LOCATION[0]=src DEST_MODULE_NAME[0]=renamed
    """
    files = {
        "dkms.conf": (NAMES + conf).replace("\n", ending),
        "configure": '#!/bin/sh\necho "const char configured[] = \\"$*\\";" >> src/vendor.c',
        "patches/fits.patch": "--- a/src/vendor.c\n+++ b/src/vendor.c\n@@ -1 +1 @@\n-int a;\n+int PATCHED;\n",
        "src/Makefile": "all:\n\t$(MAKE) -C /lib/modules/$(shell uname -r)/build M=$(CURDIR) CC=false",
        "src/Kbuild": "obj-m += vendor.o unnamed.o",
        "src/vendor.c": "int a;\n",
        "src/unnamed.c": "int b;",
    }
    kernel = build(toy_with(tmp_path, files, cc="gcc -DPATCHED=by_our_compiler"), 1)
    assert kernel.external_modules == [["renamed"]] and "by_our_compiler" in text_of(kernel, "renamed")
    assert "--fast=y --for=1.2.3-x86_64 --empty=\0" in text_of(kernel, "renamed")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"vendor.c": BROKEN}, r"vendor\.c:1:2: error: #error gone"),
        ({"vendor.c": "int gone(void);\nint f(void) { return gone(); }"}, '(?s)"gone".*build.options'),
        ({"Kbuild": "obj-$(CONFIG_VENDOR) += vendor.o"}, "nothing into obj-m"),
        ({"dkms.conf": NAMES + "PACKAGE_NAME='my driver'"}, "PACKAGE_NAME and PACKAGE_VERSION to one word"),
        ({"dkms.conf": NAMES + "BUILD_EXCLUSIVE_CONFIG=CONFIG_ACPI"}, "(?s)CONFIG_ACPI.*build.options"),
        ({"dkms.conf": NAMES + "BUILD_EXCLUSIVE_KERNEL='^5'"}, "excludes 1.2.3"),
        ({"dkms.conf": NAMES + "BUILD_EXCLUSIVE_KERNEL_MAX=1.1"}, "excludes 1.2.3"),
        ({"dkms.conf": NAMES + "BUILD_EXCLUSIVE_ARCH=aarch64"}, "excludes x86_64"),
        ({"dkms.conf": NAMES + "BUILT_MODULE_NAME=(vendor other)"}, "no ./other.ko"),
        (
            {"dkms.conf": NAMES + "PRE_BUILD=configure", "configure": FAILS},
            "error: It needs zlib.\n.*PRE_BUILD",
        ),
    ],
)
def test_a_failure_names_the_module_and_keeps_the_kernels_objects(tmp_path, files, cause):
    toy = toy_with(tmp_path, PLAIN | files)
    for _ in range(2):
        with pytest.raises(CommitError, match="the external module my driver does not build: ") as raised:
            build(toy, 1)
    assert raised.match(cause) and raised.value.stage == "build" and raised.value.log.is_file()
    assert toy.compiled() == ["main", "speed"]


@pytest.mark.parametrize(
    ("folder", "why"),
    [
        ("nowhere", "does not exist"),
        ("base", "is no folder"),
        ("empty", "has no dkms.conf"),
        (".", "holds"),
        ("quote", "line 3: unexpected EOF"),
        ("nameless", "does not set PACKAGE_NAME"),
    ],
)
def test_a_wrong_folder_is_refused_before_any_build(tmp_path, folder, why):
    write(tmp_path, {"empty/Makefile": "all:", "Kbuild": "obj-m += a.o"})
    write(tmp_path, {"quote/dkms.conf": NAMES + 'MAKE="make', "nameless/dkms.conf": ""})
    with pytest.raises(UsageError, match=why):
        toy_with(tmp_path, {}, external_modules=folder).builder.fingerprint()


def test_a_worker_gets_the_same_source(tmp_path):
    toy = toy_with(tmp_path, PLAIN | {"common/a.h": ""})
    (tmp_path / "my driver/link").symlink_to("common")
    settings = config.load(None, {"build.external_modules": "my driver"}, tmp_path)
    transfer.unpack(transfer.pack_inputs([settings], SimpleNamespace(inputs=None)), tmp_path / "worker")
    (copy,) = transfer.relocate(settings, tmp_path / "worker").build.external_modules
    assert copy.is_relative_to(tmp_path / "worker")
    assert toy.another_builder(external_modules=str(copy)).fingerprint() == toy.builder.fingerprint()


def settings_of(toy):
    return {
        "tree": str(toy.folder / "tree"),
        "build": {"config": str(toy.folder / "base"), "min_free": "1M"},
        "build.external_modules": [str(toy.folder / "my driver")],
        "guest.kind": "local",
        "benchmark.command": """strings "$BISECTPERF_ARTIFACTS"/*/*/updates/*/1/* | sed -n 's/^speed //p'""",
    }


def test_commits_on_which_it_does_not_build_are_skipped(tmp_path):
    toy = toy_with(tmp_path, PLAIN, speed(100), *[BROKEN + str(n) for n in range(4)], speed(101), speed(50))
    api.bisect(toy.ids[1], toy.ids[-1], settings=settings_of(toy), state=tmp_path / "state")
    trail = State(tmp_path / "state").read()
    assert [culprit.commit for culprit in trail.summary.culprits] == [toy.ids[-1]]
    assert {(one.stage, one.action) for one in trail.failures} == {("build", "skip")}
    report = " ".join(bisectperf("report", "--state", "state", cwd=tmp_path).out.split())
    assert "my driver (hash " in report and "You need your own my driver" in report


def test_an_end_on_which_it_does_not_build_stops_the_work(tmp_path):
    toy = toy_with(tmp_path, PLAIN, speed(100), BROKEN)
    with pytest.raises(HostError, match=r"(?s)the new end.*external module my driver.*gone.*build\.log"):
        api.bisect(toy.ids[1], toy.ids[-1], settings=settings_of(toy), state=tmp_path / "state")


def test_with_a_strangers_patch_it_is_built_in_the_sandbox(tmp_path):
    write(tmp_path / "my driver", PLAIN | {"Kbuild": f"obj-m += vendor.o\n$(shell touch {tmp_path}/outside)"})
    toy = PatchedToy(tmp_path, modular() | {"include/api.h": speed(100)}, external_modules="my driver")
    toy.ids = toy.ids[1:]
    assert "speed 50" in text_of(toy.patched(**{"include/api.h": speed(50)}))
    assert not (tmp_path / "outside").exists()


def test_a_ready_built_kernel_is_refused_before_any_build(tmp_path):
    toy = toy_with(tmp_path, PLAIN)
    (tmp_path / "vmlinuz").write_bytes(make_image("6.1.0"))
    with pytest.raises(UsageError, match="cannot be built for a ready-built kernel"):
        api.compare(
            [toy.ids[1], str(tmp_path / "vmlinuz")], settings=settings_of(toy), state=tmp_path / "state"
        )
    assert not (tmp_path / "state/builds").exists()
