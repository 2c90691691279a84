"""Places a kernel's code and data at other addresses, without changing any of it.

An object file of padding, which nothing calls, is linked in front of each of the main directories. The other
objects stay up to date, so such a build only compiles the padding and links again.
"""

from __future__ import annotations

import random
from pathlib import Path

from bisectperf.system.arch import Arch

NAME = "bisectperf_padding"
# These are never built as modules, in which kbuild would leave the padding out.
_FOLDERS = (
    *("kernel", "kernel/sched", "kernel/locking", "kernel/irq", "kernel/rcu", "kernel/time"),
    *("mm", "fs", "ipc", "security", "crypto", "block", "io_uring", "lib", "net/core", "net/ipv4"),
    *("drivers/base", "drivers/block", "drivers/char", "arch/{arch}/mm"),
)
_PAGE = 4096
_SOURCE = """\
static char padding_data[{data}] __attribute__((used)) = {{ 1 }};
static char padding_bss[{bss}] __attribute__((used));

static void __attribute__((used)) padding_text(void)
{{
\t__asm__ __volatile__(".rept {text}\\n\\tnop\\n\\t.endr");
}}
"""


def add_padding(source: Path, arch: Arch, layout: int) -> None:
    """The same layout gives the same padding in every commit. The next checkout restores the Makefiles."""
    for name in _FOLDERS:
        makefile = source / name.format(arch=arch.folder) / "Makefile"
        if makefile.is_file() and makefile.resolve().is_relative_to(source.resolve()):
            rng = random.Random(f"{layout}/{name}")
            sizes = {section: rng.randrange(1, _PAGE) for section in ("text", "data", "bss")}
            makefile.with_name(f"{NAME}.c").write_text(_SOURCE.format(**sizes))
            with makefile.open("a") as lines:
                lines.write(f"\nobj-y := {NAME}.o $(obj-y)\n")
