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
# The source may be a stranger's, so none of these may make the compiler load or write a file.
_FLAG = re.compile(
    r"-O\w*|-[lDU][\w=.+-]+|-std=\w+|--?static|-(static-|no-)?pie|-ansi|-m[\w=.,+-]+"
    r"|-f(?!plugin|(auto-)?profile|dump|opt-info|use-ld|stack-usage|callgraph|test-cov|branch-prob|save-"
    r"|compare-debug|diagnostics|deps|module|offload|self-test|ltrans|wpa|resolution)[\w=,+-]+"
)
# Without these, the program is the same or does not compile.
_NEEDLESS = re.compile(
    r"-W(?![alp],).*|-g\w*|-o.*|-[csvw]|-[IL]\./?|-pthreads?|-pedantic.*|-pipe|-fdiagnostics-color.*"
    r"|--libs|--cflags"
)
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
            flags = _flags_in(text, source) if cflags is None else shlex.split(cflags)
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


def _flags_in(text: str, source: Path) -> list[str]:
    """Those of a compiler's command in a comment. Without one, nothing is optimised: -O2 would drop the
    idle loops, and the pairs of malloc and free, that reproducers are made of."""
    comment = _COMPILE_COMMENT.search(re.sub(r"\\\n[ \t*/]*", " ", text))
    commands = re.split(r"&&|[;|]|\*/", comment[0] if comment else "")  # it may go on to run the program
    words = [word for one in commands if re.search(r"\b(gcc|cc|clang) ", one) for word in one.split()]
    options = [word.rstrip("`'\".,)") for word in words if re.match(r"--?[A-Za-z]", word)]
    flags = [word for word in options if _FLAG.fullmatch(word)]
    if lost := [word for word in options if word not in flags and not _NEEDLESS.fullmatch(word)]:
        raise UsageError(
            f"a comment in {source} compiles it with {' '.join(lost)}, which bisectperf does not take from "
            "there",
            "Give all the flags that it needs in `benchmark.cflags`.",
        )
    included = re.findall(r"#\s*include\s*[<\"]([\w.]+)", text)
    return list(dict.fromkeys([*flags, *(f"-l{_LIBRARIES[one]}" for one in included if one in _LIBRARIES)]))
