"""A benchmark runs from a container that has no shell and no tools, with its programs and environment."""

import shutil
from pathlib import Path

import pytest

from bisectperf.journal import State
from bisectperf.system import libraries
from tests.support.containers import add_image, copied, member, run

pytestmark = pytest.mark.cases

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
int factor(void);
int main(int count, char **paths) {
    int sum = atoi(getenv("START")), number;
    while (--count && fscanf(fopen(paths[count], "r"), "%d", &number) == 1) sum += number;
    printf("result %d\\n", sum * factor());
}
"""


def test_a_program_with_musl_from_an_oci_archive(with_line, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    (tmp_path / "factor.c").write_text("int factor(void) { return 2; }")
    run("musl-gcc", "-shared", "-fPIC", "-o", tmp_path / "libfactor.so", tmp_path / "factor.c")
    run("musl-gcc", "-o", tmp_path / "main", tmp_path / "main.c", f"-L{tmp_path}", "-lfactor")
    lower = [
        member("lib", linkname="/usr/lib"),
        member("usr/lib/ld-musl-x86_64.so.1", Path("/lib/ld-musl-x86_64.so.1").read_bytes()),
        member("opt/lib/libfactor.so", (tmp_path / "libfactor.so").read_bytes()),
        member("opt/bin/gzip", (tmp_path / "main").read_bytes()),  # the host and busybox have one too
        member("work/in.txt", b"9999"),
    ]
    upper = [
        member("work/in.txt", b"20"),
        member("data", linkname="/var/lib/data"),
        member("var/lib/data/in", b"300"),  # the guest has /data and /tmp on its scratch disk
        member("tmp/in", b"4000"),
    ]
    env = ("PATH=/opt/bin", "LD_LIBRARY_PATH=/opt/lib", "START=1", "node.name=a")
    options = [f"--config.env={one}" for one in env]
    layout = add_image(tmp_path / "layout", "app", [lower, upper], "--config.workingdir=/work", *options)
    (tmp_path / "in.txt").write_text("7777")
    arguments = ("compare", "source", "--runs", "1", "--pattern", r"result (\d+)", "--better", "higher")
    image = str(copied(layout, "app", "oci-archive"))
    report = with_line(*arguments, line="sh -c 'gzip in.txt /data/in /tmp/in'", image=image)
    trail = State(tmp_path / ".bisectperf").read()
    assert trail.samples[0].value == 2 * 4321
    assert trail.boots[0].mounts["/work"] == trail.boots[0].mounts["/scratch"]
    assert "cannot hand on the image's node.name" in str(report)
    assert "Linux version" in (trail.folder / trail.boots[0].dmesg).read_text()


def test_fio_from_a_docker_archive(with_line, tmp_path):
    fio = Path(shutil.which("fio"))
    files = {"usr/bin/fio": fio, **libraries.needed_by([fio])}
    layer = [member(name, path.read_bytes()) for name, path in files.items()]
    image = copied(add_image(tmp_path / "layout", "app", [layer]), "app", "docker-archive")
    with_line("compare", "source", "--runs", "1", line="fio --name=a --size=1m", image=str(image))
    assert State(tmp_path / ".bisectperf").read().samples[0].value > 0
