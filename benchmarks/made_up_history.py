"""Writes a line of commits on Debian's kernel source, which touch files and headers as often as real ones."""

from __future__ import annotations

import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import real_history
from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.built_kernel import Kernel
from bisectperf.system.git.repository import Repository

_UNBUILT = ("drivers/scsi/sd.c", "fs/xfs/xfs_log.c", "sound/core/pcm.c", "drivers/usb/core/hub.c")
# Functions that each read of the job goes through once. The compiler inlines the last.
_SLOW_PLACES = (
    ("block/blk-core.c", "submit_bio"),
    ("fs/read_write.c", "vfs_read"),
    ("block/blk-mq.c", "blk_mq_start_request"),
    ("block/bio.c", "bio_iov_iter_get_pages"),
    ("block/fops.c", "__blkdev_direct_IO_simple"),
    ("fs/read_write.c", "new_sync_read"),
)
_NEVER_RUNS = "lib/ctype.c"
_LOOP = "\t{{ extern int rounds; volatile int n; for (n = 0; n < {}; n++); }}\n"
_DEFINITION = re.compile(r"^\w[^\n;(]*\b(\w+)\([^;{]*\)\n\{\n", re.MULTILINE)
_GUARD = re.compile(r"^#ifndef (\w+)\n#define \1\n", re.MULTILINE)
_DECLARATION = "#ifndef __ASSEMBLY__\nextern int marker_{};\n#endif\n"


def git(folder: Path, *words: str, text: str | None = None) -> str:
    argv = ["git", "-C", str(folder), *words]
    return subprocess.run(argv, input=text, stdout=subprocess.PIPE, encoding="latin-1", check=True).stdout


def write(tree: Path, kernel: Kernel, commits: int, seed: int, is_hidden: bool) -> str:
    """The ends get the tags `old` and `new`. Returns the culprit, which makes each read several times slower.

    A hidden one only changes a constant in a file without code, so the profiles point at other commits.
    """
    rng, source = random.Random(seed), _Source(tree, kernel)
    path, function = _SLOW_PLACES[seed % len(_SLOW_PLACES)]
    source.texts[_NEVER_RUNS] += "int rounds = 0;\n"
    source.add_statement(path, function, _LOOP.format("rounds"))
    changes = [{name: source.texts[name] for name in (path, _NEVER_RUNS)}]
    culprit, built = rng.randrange(1, commits + 1), real_history.built_commits(rng)
    for number in range(1, commits + 1):
        if number == culprit and is_hidden:
            changed = _NEVER_RUNS
            source.texts[changed] = source.texts[changed].replace("rounds = 0", "rounds = 20000")
        elif number == culprit:
            changed = source.add_statement(path, function, _LOOP.format(20000))
        elif rng.random() < real_history.UNBUILT:
            source.texts[changed := rng.choice(_UNBUILT)] += f"int marker_{number};\n"
        else:
            changed = source.change(*next(built), number, rng)
        changes.append({changed: source.texts[changed]})
    git(tree, "fast-import", "--quiet", "--force", text="\n".join(_stream(changes)))
    git(tree, "tag", "--force", "old", f"new~{commits}")
    return git(tree, "rev-parse", f"new~{commits - culprit}").strip()


class _Source:
    def __init__(self, tree: Path, kernel: Kernel) -> None:
        objects, symbols = (
            ObjectSources.read(kernel.object_sources_file),
            {*kernel.symbols.read_text().split()},
        )
        shares = {path: bits.bit_count() / len(objects.sources) for path, bits in objects.readers.items()}
        files = sorted(path for path in objects.sources if re.fullmatch(r"(?!arch|scripts).*\.c", path))
        headers = sorted(path for path in shares if re.fullmatch(r"include/linux/\w+\.h", path))
        self.texts = texts = dict[str, str]()
        for start in range(0, len(paths := [*files, *headers, *_UNBUILT]), 100):
            texts |= Repository(tree).read_files("source", paths[start : start + 100])
        self._functions = {
            path: [name for name in _DEFINITION.findall(texts.get(path, "")) if name in symbols]
            for path in files
        }
        headers = [path for path in headers if _GUARD.search(texts[path])]
        self._paths = {
            "file": [path for path in files if self._functions[path]],
            "header": [path for path in headers if 0.05 <= shares[path] < 0.5],
            "wide": [path for path in headers if shares[path] >= 0.5],
        }
        random.Random(0).shuffle(self._paths["file"])

    def change(self, kind: real_history.Kind, which: float, number: int, rng: random.Random) -> str:
        """A function gains an instruction, or a header gains a declaration. Returns the file."""
        path = self._paths[kind][int(len(self._paths[kind]) * (which**3 if kind == "file" else which))]
        if kind == "file":
            return self.add_statement(path, rng.choice(self._functions[path]), '\tasm volatile("nop");\n')
        self.texts[path] = _GUARD.sub(
            lambda guard: guard[0] + _DECLARATION.format(number), self.texts[path], 1
        )
        return path

    def add_statement(self, path: str, function: str, statement: str) -> str:
        head = rf"(?m)^(?:\w[^\n;(]*)?\b{function}\([^;{{]*\)\n\{{\n"
        self.texts[path], count = re.subn(head, lambda found: found[0] + statement, self.texts[path])
        assert count, f"there is no function {function}"
        return path


def _stream(changes: list[dict[str, str]]) -> Iterator[str]:
    for number, texts in enumerate(changes):
        yield "commit refs/tags/new"
        yield f"committer bisectperf <bisectperf@localhost> {1700000000 + number} +0000"
        yield f"data <<END\nChange {' and '.join(texts)}\nEND"
        yield from [] if number else ["from refs/tags/source"]
        yield from (f"M 100644 inline {path}\ndata {len(text)}\n{text}" for path, text in texts.items())
