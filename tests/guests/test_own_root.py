"""A root folder, a tarball or a container becomes a disk image, which debugfs reads here."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from bisectperf import config
from bisectperf.errors import UsageError
from bisectperf.guests.images import own_root
from bisectperf.journal import State
from bisectperf.measure.cluster import transfer
from bisectperf.measure.testbed import Testbed
from bisectperf.model import GuestSetup
from bisectperf.progress import Progress
from bisectperf.session import fingerprint
from bisectperf.system.arch import X86_64
from bisectperf.system.git.repository import Repository
from tests.support.containers import add_image, copied, member, run, tarball


def program(machine=62, rest=b""):
    return b"\x7fELF".ljust(18, b"\0") + machine.to_bytes(2, "little") + rest


BASE = [member("usr/bin/app", program()), member("bin", linkname="/usr/bin")]
CAPABILITY = bytes.fromhex("0100000200200000" + "00" * 12).decode()


def image_of(source, name=""):
    return own_root.image_of(source, name, X86_64, print)


def ask(root, request):
    return subprocess.check_output(["/sbin/debugfs", "-R", request, root.file], text=True)


def names_in(root, folder):
    return {line.split("/")[5] for line in ask(root, f"ls -p {folder}").split()} - {".", ".."}


def opened(folder, image, line="app", **keys):
    settings = config.load(None, {"guest.image": str(image), "benchmark.line": line, **keys}, folder)
    testbed = Testbed(settings, Repository(folder), State(folder), Progress())
    testbed.check(built=False)
    return testbed


@pytest.fixture
def folder(tmp_path):
    run("tar", "-xf", tarball(tmp_path / "base.tar", *BASE), "--one-top-level=root", "-C", tmp_path)
    return tmp_path / "root"


def test_layers_lie_over_each_other(tmp_path):
    lower = [
        *BASE,
        *(member(name, b"old") for name in ("data/gone", "data/kept", "all/old", "tree/a/b", "swap/x")),
        member("data/twin", type=tarfile.LNKTYPE, linkname="data/kept"),
        member("data/third", type=tarfile.LNKTYPE, linkname="data/kept"),
        member("was-link", linkname="/data"),
        member("dev/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
    ]
    upper = [
        member("all/new", b"new"),
        *map(member, ("all/.wh..wh..opq", "data/.wh.gone", ".wh.tree", "was-link/", "was-link/.wh..wh..opq")),
        member("data/kept", b"new"),
        member("swap", b"a file now"),
        member("bin/su", b"", mode=0o4750, uid=7, gid=100_000),
        *(member(name, mode=0) for name in ("shut/", 'shut/a "b"', "shut/two\nlines", "shut/\udcff")),
        member("bin/ping", b"", pax_headers={"SCHILY.xattr.security.capability": CAPABILITY}),
    ]
    root = image_of(add_image(tmp_path / "layout", "app", [lower, upper]))
    assert (names_in(root, "/data"), names_in(root, "/all")) == ({"kept", "twin", "third"}, {"new"})
    assert "tree" not in names_in(root, "/") and not names_in(root, "/dev") | names_in(root, "/was-link")
    texts = [ask(root, f"cat /{name}") for name in ("data/kept", "data/twin", "swap")]
    assert texts == ["new", "old", "a file now"]
    assert "Links: 2" in ask(root, "stat /data/twin") and '"/usr/bin"' in ask(root, "stat /bin")
    assert "Mode: 04750 " in (status := " ".join(ask(root, "stat /usr/bin/su").split()))
    assert "User: 7 Group: 100000" in status
    assert "Mode:  0000" in ask(root, 'stat "/shut/a ""b"""') and "User:     0" in ask(root, "stat /")
    run("/sbin/e2fsck", "-nf", root.file)
    assert "security.capability (20) = 01 00 00 02 00 20" in ask(root, "ea_list /usr/bin/ping")


def test_no_name_or_link_leads_out_of_the_image(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("the user's")
    links = [member("up", linkname=str(outside)), member("back", linkname=f"../../../../../../..{outside}")]
    writes = [
        member(name, b"new") for name in ("up/file", "back/second", f"../../../../../..{outside}/third")
    ]
    root = image_of(
        add_image(tmp_path / "layout", "app", [[*BASE, *links], [member("up/.wh.file"), *writes]])
    )
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "the user's"}
    assert names_in(root, outside) == {"file", "second", "third"}
    chain = [member(f"link{number}", linkname=f"link{number + 1}") for number in range(40)]
    links = [*chain, member("link40", linkname=str(outside)), member("link0/fourth")]
    with pytest.raises(UsageError, match="through too many links"):
        image_of(tarball(tmp_path / "chain.tar", *BASE, *links))


def test_every_form_of_a_container_is_one_image(tmp_path):
    options = ["--config.env=PATH=/opt/bin", "--config.env=A=b=$c 'd'", "--config.workingdir=/work"]
    layout = add_image(tmp_path / "layout", "app", [BASE], *options)
    (tmp_path / "tool").write_text("text")
    run("umoci", "insert", f"--image={layout}:app", tmp_path / "tool", "/opt/bin/tool")
    docker = copied(layout, "app", "docker-archive")
    (zipped := tmp_path / "saved.tgz").write_bytes(gzip.compress(docker.read_bytes()))
    zstd = copied(layout, "app", "oci-archive", "--dest-compress-format=zstd", "--dest-compress")
    assert b"tar+zstd" in zstd.read_bytes()
    sources = (layout, copied(layout, "app", "oci-archive"), zstd, docker, zipped)
    root, *others = map(image_of, sources)
    assert others == [root] * 4
    assert root.env == {"A": "b=$c 'd'", "PATH": f"/opt/bin:{own_root.USUAL_PATH}"}
    assert root.working_folder == "/work" and "work" in names_in(root, "/")
    assert root.has_program("tool") and ask(root, "cat /opt/bin/tool") == "text"


def test_one_of_several_images_and_platforms(tmp_path):
    layout = add_image(
        tmp_path / "layout", "arm", [[member("bin/app", program(183))]], "--architecture=arm64"
    )
    with pytest.raises(UsageError, match="is for linux/arm64, and the guest is x86_64"):
        image_of(layout)
    add_image(layout, "example.org/app:1", [BASE], "--config.env=N=1")
    assert image_of(layout).env["N"] == "1"
    add_image(layout, "example.org/app:latest", [BASE], "--config.env=N=2")
    assert [image_of(layout, name).env["N"] for name in ("app:1", "app")] == ["1", "2"]
    with pytest.raises(UsageError, match=r"several images: example.org/app:1, example.org/app:latest"):
        image_of(layout)
    with pytest.raises(UsageError, match="has no image pp:1, but arm, "):
        image_of(layout, "pp:1")
    # An index within the index, of which one platform was not pulled.
    index = json.loads((layout / "index.json").read_text())
    inner = {"manifests": [{"digest": "sha256:absent"}, *index["manifests"][:2]]}
    (layout / "blobs/sha256/inner").write_text(json.dumps(inner))
    (layout / "index.json").write_text(json.dumps({"manifests": [{"digest": "sha256:inner"}]}))
    assert image_of(layout).env["N"] == "1"


def test_a_root_counts_by_its_contents_and_is_only_read(folder, tmp_path):
    def inputs(image):
        return fingerprint.gather(opened(tmp_path, image), built=False)

    changed_at = [path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))]
    first = inputs(folder)
    assert [path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))] == changed_at
    run("tar", "--owner=1000", "--group=1000", "-caf", tmp_path / "from above.tar.xz", "-C", tmp_path, "root")
    os.utime(folder / "usr/bin/app", (0, 0))
    assert inputs(tmp_path / "from above.tar.xz") == inputs(folder) == first
    own_root.image_of(folder, "", X86_64, tell=pytest.fail)
    (folder / "usr/bin/app").write_bytes(program(rest=b"edited"))
    assert fingerprint.differences(first, inputs(folder)).keys() == {"guest's image"}
    with pytest.raises(UsageError, match="is not the earlier samples' image"):
        opened(tmp_path, folder).guest._userland.image(GuestSetup({"image": first["guest's image"]}))


def test_a_folder_reaches_a_worker_with_its_links(folder, tmp_path, monkeypatch):
    settings, digest = opened(tmp_path, folder).settings, image_of(folder).digest
    transfer.unpack(transfer.pack_inputs([settings], SimpleNamespace(inputs=None)), tmp_path / "worker")
    monkeypatch.setattr(transfer, "_LIMIT_BYTES", 1)
    transfer.unpack(transfer.pack_inputs([settings], SimpleNamespace(inputs=None)), tmp_path / "too large")
    assert transfer.relocate(settings, tmp_path / "too large").guest.image == folder
    shutil.rmtree(folder)
    assert image_of(transfer.relocate(settings, tmp_path / "worker").guest.image).digest == digest


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def written(path, data):
    path.write_bytes(data)
    return path


def with_changed_layer(path):
    docker = copied(add_image(path.with_name("layout"), "app", [BASE]), "app", "docker-archive")
    return written(path, docker.read_bytes().replace(b"\x7fELF", b"\x7fELG"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path, "cannot read the file"),
        (lambda path: written(path, b""), "is no archive, and has no file system"),
        (lambda path: written(path, b"FROM debian\n"), "is no archive, and has no file system"),
        (lambda path: written(path, gzip.compress(bytes(4096))), "is compressed, and is no tarball"),
        (lambda path: path.mkdir() or path, "is no root folder"),
        (
            lambda path: tarball(path, member("a.c", b""), member("b.c", b"")),
            "no root folder and no container",
        ),
        (lambda path: tarball(path, member("etc/fstab", b"")), "holds no program"),
        (lambda path: tarball(path, member("bin/app", program(183))), "has programs for arm64"),
        (
            lambda path: tarball(path, member("bin/app", program(rest=b"/lib/ld-musl-x86_64.so.1"))),
            "no C library",
        ),
        (lambda path: cut(tarball(path, *BASE), 1024), "is damaged: its end is missing"),
        (lambda path: cut(tarball(path, *BASE), 520), "is damaged"),
        (lambda path: written(path, gzip.compress(tarball(path, *BASE).read_bytes())[:-9]), "is damaged"),
        (with_changed_layer, "has the wrong checksum"),
    ],
)
def test_what_is_no_image_is_refused(tmp_path, make, cause):
    with pytest.raises(UsageError, match=cause):
        opened(tmp_path, make(tmp_path / "image")).guest.fingerprint()


def test_a_disk_image_keeps_its_fingerprint(folder, tmp_path):
    disk = Path(shutil.move(image_of(folder).file, tmp_path))
    assert fingerprint.gather(opened(tmp_path, disk), built=False)["guest.image"] == str(disk)


@pytest.mark.parametrize(
    "line", ["fio --name=a --size=1m", "tar cf a /usr", "./app", "/opt/app", "app {1..3}"]
)
def test_a_program_that_only_the_host_has_is_refused(folder, tmp_path, line):
    with pytest.raises(UsageError, match=r"image has no (fio|tar|bash)$|runs \S*/app, which neither"):
        opened(tmp_path, folder, line).guest.fingerprint()


def test_the_images_files_come_before_the_hosts(tmp_path):
    files = [*BASE, member("app/bench", program()), member("app/job.lua", b"")]
    layout = add_image(tmp_path / "layout", "app", [files], "--config.workingdir=/app")
    (tmp_path / "app").mkdir()
    for name in ("bench", "app/bench", "job.lua", "only-here.lua"):
        shutil.copy("/bin/true", tmp_path / name)
    testbed = opened(tmp_path, layout, "./bench job.lua only-here.lua | grep x")
    assert testbed.benchmark.describe() == './bench job.lua "$BISECTPERF_FILES"/only-here.lua | grep x'
    assert opened(tmp_path, layout, "cd / && ./app/bench").benchmark.describe() == "cd / && ./app/bench"
    assert testbed.guest._userland.make_images().caveats == (
        "The image has no grep, so the line runs the host's.",
    )
