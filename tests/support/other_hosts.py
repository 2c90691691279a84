"""The behaviour of other distributions' hosts, reproduced on this one."""

import os
import shutil
import subprocess

# What Arch's ldd prints for the loader, where /lib64 is a link to /usr/lib.
ARCH_LDD = """\
{ldd} "$@" | sed -E 's|^\\t(/lib64/(ld-linux[^ ]*)) |\\t\\1 => {loader} |'
"""


def put_on_path(folder, monkeypatch, **scripts):
    """Makes each script a program that is found before the host's own."""
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def use_archs_ldd(folder, monkeypatch):
    loader = os.path.realpath("/lib64/ld-linux-x86-64.so.2")
    put_on_path(folder, monkeypatch, ldd=ARCH_LDD.format(ldd=shutil.which("ldd"), loader=loader))


def build_own_program(folder):
    """A program that prints 42, with a library that only LD_LIBRARY_PATH leads to. Returns both paths."""
    libraries = folder / "my libraries"
    libraries.mkdir()
    for source, options in (
        ("int answer(void) { return 42; }", ["-shared", "-fPIC", "-o", libraries / "libown.so"]),
        (
            '#include <stdio.h>\nint answer(void); int main(void) { printf("%d\\n", answer()); }',
            ["-L", libraries, "-lown", "-o", folder / "own"],
        ),
    ):
        subprocess.run(["gcc", "-xc", "-", *options], input=source, text=True, check=True)
    return folder / "own", libraries
