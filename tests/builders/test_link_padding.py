"""Other code layouts, with real make, gcc and ld on a tree that links as kbuild does."""

import subprocess

from bisectperf.builders.kbuild.compilation import add_padding
from bisectperf.system.arch import X86_64
from tests.support.options import write_files

FILES = {
    "Makefile": """\
objtree := .
include kernel/Makefile
driver.ko: driver.o vmlinux
\tld -r $(LDFLAGS_MODULE) -o $@ $<
vmlinux: $(addprefix kernel/, $(obj-y))
\tld -r -o $@ $^
""",
    "kernel/Makefile": "obj-y = core.o\n",
    "kernel/core.c": "int core_data = 1, core_bss; int core_text(void) { return 0; }",
    "driver.c": "int driver_data = 1, driver_bss; int driver_text(void) { return 0; }",
}


def addresses(source, layout):
    write_files(source, FILES)
    if layout:
        add_padding(source, X86_64, layout)
    subprocess.run(["make", "-s", "-C", source, "CFLAGS=-fno-common"], check=True)
    listing = subprocess.check_output(["nm", "-gP", "vmlinux", "driver.ko"], cwd=source, text=True)
    return {row[0]: row[2] for row in map(str.split, listing.splitlines()) if row[2:]}


def test_each_layout_moves_the_image_and_the_modules(tmp_path):
    usual, first, second = (addresses(tmp_path / str(layout), layout) for layout in range(3))
    assert len(usual) == 6
    assert all(len({usual[name], first[name], second[name]}) == 3 for name in usual)
