"""Compiles a reproducer in C for the guest, once."""

from __future__ import annotations

import re
import shlex
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from bisectperf.bench.line import named_files
from bisectperf.errors import UsageError
from bisectperf.system import error_lines, files, hashing, host, known_folders, process
from bisectperf.system.arch import Arch

_COMPILE_COMMENT = re.compile(r"\b(?:gcc|cc|clang) +(?:[^\n]* )?\S+\.c\b[^\n]*")
_FLAG = re.compile(r"-O\w?|-[lD][\w=.+-]+|-std=\w+|-static|-fopenmp")
_LIBRARIES = {"liburing.h": "uring", "libaio.h": "aio", "numa.h": "numa", "numaif.h": "numa"}
_ALWAYS = ("-pthread", "-lm")


class CProgram:
    def __init__(self, source: Path, others: Sequence[Path], cflags: str | None, arch: Arch) -> None:
        """`others` are the rest of `benchmark.files`, which has its headers."""
        self._source, self._arch = source, arch
        self._headers = [path for path in others if path.suffix == ".h"]
        self._compiler = f"{arch.cross_compile}gcc"
        text = named_files.beginning_of(source).decode(errors="replace")
        try:
            flags = _flags_in(text) if cflags is None else shlex.split(cflags)
        except ValueError as error:
            raise UsageError(f"benchmark.cflags: {str(error).lower()}") from error
        # This host has no libraries that a guest of another architecture could load.
        self.flags = [*flags, *_ALWAYS, *([] if arch.native else ["-static"])]

    @cached_property
    def compiled_by(self) -> str:
        host.require_programs([self._compiler])
        return f"{host.version_of(self._compiler)}, with {shlex.join(self.flags)}"

    @cached_property
    def program(self) -> Path:
        """Raises UsageError if it does not compile."""
        sources = [self._source, *self._headers]
        key = hashing.digest(self.compiled_by, self._arch.name, *map(hashing.digest_file, sources))
        program = known_folders.cache_folder("programs") / f"{self._source.stem}-{key[:16]}"
        if not program.exists():
            with tempfile.TemporaryDirectory(dir=program.parent) as folder:
                for path in sources:  # in one folder, so that no path of this host gets into the program
                    Path(folder, path.name).write_bytes(path.read_bytes().replace(b"\xc2\xa0", b" "))
                self._compile(Path(folder))
                files.move_into_place(Path(folder, "a.out"), program)
        return program

    def _compile(self, folder: Path) -> None:
        argv = [self._compiler, f"./{self._source.name}", *self.flags]
        result = process.run(argv, cwd=folder, timeout_s=600)
        if not result.ok:
            raise UsageError(
                f"{self._source} does not compile: {error_lines.explain(result)}",
                f"The command was `{shlex.join(argv)}`. `benchmark.cflags` gives other flags.",
            )


def _flags_in(text: str) -> list[str]:
    """Those of a compiler's command in a comment. Without one, nothing is optimised: -O2 would drop the
    idle loops, and the pairs of malloc and free, that reproducers are made of."""
    comment = _COMPILE_COMMENT.search(text)
    flags = [word for word in (comment[0].split() if comment else []) if _FLAG.fullmatch(word)]
    included = re.findall(r"#\s*include\s*[<\"]([\w.]+)", text)
    return list(dict.fromkeys([*flags, *(f"-l{_LIBRARIES[one]}" for one in included if one in _LIBRARIES)]))
