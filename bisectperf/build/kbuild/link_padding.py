"""Places a kernel's code and data at other addresses, without changing any of it.

An object file of padding, which nothing calls, is linked in front of each of the main directories, and of
each module. The other objects stay up to date, so such a build only compiles the padding and links again.
"""

from __future__ import annotations

import random
from pathlib import Path

from bisectperf.system.arch import Arch

NAME = "bisectperf_padding"
# These are never built as modules, in which kbuild would leave the padding out.
_FOLDERS = (
    *("init", "kernel", "kernel/sched", "kernel/locking", "kernel/irq", "kernel/rcu", "kernel/time"),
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
# It has no symbols and refers to none, so modpost need not know of it.
_MODULE_SOURCE = """\
\t.text
\t.rept {text}
\tnop
\t.endr
\t.data
\t.skip {data}
\t.bss
\t.skip {bss}
"""


def add_padding(source: Path, arch: Arch, layout: int) -> None:
    """The same layout gives the same padding in every commit. The next checkout restores the Makefiles."""
    for name in _FOLDERS:
        _add_object(source, name.format(arch=arch.folder), f"{NAME}.c", _SOURCE, f"{layout}/{name}")
    # It is compiled with the image, which kbuild finishes before it links any module.
    if _add_object(source, "kernel", f"{NAME}_module.S", _MODULE_SOURCE, f"{layout}/modules"):
        _append(source, "Makefile", f"LDFLAGS_MODULE += kernel/{NAME}_module.o")


def _add_object(source: Path, folder: str, name: str, template: str, seed: str) -> bool:
    if is_added := _append(source, f"{folder}/Makefile", f"obj-y := {Path(name).stem}.o $(obj-y)"):
        rng = random.Random(seed)
        sizes = {section: rng.randrange(1, _PAGE) for section in ("text", "data", "bss")}
        (source / folder / name).unlink(missing_ok=True)  # a patch may have put a link there
        (source / folder / name).write_text(template.format(**sizes))
    return is_added


def _append(source: Path, makefile: str, line: str) -> bool:
    path = source / makefile
    if exists := path.is_file() and path.resolve().is_relative_to(source.resolve()):
        with path.open("a") as lines:
            lines.write(f"\n{line}\n")
    return exists
