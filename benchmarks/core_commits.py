"""Counts the kernels that a bisection measures if every commit changes a function of the kernel's core."""

from __future__ import annotations

import argparse
import contextlib
import posixpath
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks import made_up_history as history
from bisectperf import config
from bisectperf.builders.kbuild.used_sources import ObjectSources
from bisectperf.built_kernel import Kernel
from bisectperf.demo import import_source
from bisectperf.journal import State
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.system import files
from bisectperf.system.git.repository import Repository

FOLDERS = ("block", "fs", "mm", "kernel", "kernel/sched", "kernel/time", "lib", "net/core")
# Functions that each read of the job goes through once. The compiler inlines the last.
SLOW_PLACES = (
    ("block/blk-core.c", "submit_bio"),
    ("fs/read_write.c", "vfs_read"),
    ("block/blk-mq.c", "blk_mq_start_request"),
    ("block/bio.c", "bio_iov_iter_get_pages"),
    ("block/fops.c", "__blkdev_direct_IO_simple"),
    ("fs/read_write.c", "new_sync_read"),
)
_DEFINITION = re.compile(r"^\w[^\n;(]*\b(\w+)\([^;{]*\)\n\{\n", re.MULTILINE)


def changes(tree: Path, kernel: Kernel, commits: int, culprit: int, seed: int) -> Iterator[tuple[str, str]]:
    """An innocent commit adds one instruction to a function of the kernel. The folders are equally likely."""
    rng, symbols = random.Random(seed), set(kernel.symbols.read_text().split())
    sources = ObjectSources.read(kernel.object_sources_file).sources
    core = sorted(path for path in sources if posixpath.dirname(path) in FOLDERS and path.endswith(".c"))
    texts, functions = Repository(tree).read_files("source", core), defaultdict(list)
    for path, text in texts.items():
        named = (name for name in _DEFINITION.findall(text) if name in symbols)
        functions[posixpath.dirname(path)] += [(path, name) for name in named]
    for number in range(commits):
        if number == culprit:
            (path, function), statement = SLOW_PLACES[seed % len(SLOW_PLACES)], history.SLOWDOWN
        else:
            (path, function), statement = (
                rng.choice(functions[rng.choice(FOLDERS)]),
                '\tasm volatile("nop");\n',
            )
        texts[path] = history.with_statement(texts[path], function, statement)
        yield path, texts[path]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.core_commits", description=__doc__)
    parser.add_argument("folder", type=Path, help="to work in")
    parser.add_argument("--commits", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0, help="it chooses the slow function, too")
    options = parser.parse_args()
    folder, tree = options.folder.absolute(), options.folder.absolute() / "linux.git"
    import_source.import_source(import_source.find(None), tree, print)
    settings, repository = config.load(history.write_config(folder)), Repository(tree)
    old, state = repository.resolve("source"), State(files.make_empty_folder(folder / "first-build"))
    culprit = random.Random(f"culprit/{options.seed}").randrange(options.commits)
    with contextlib.closing(Testbed(settings, repository, state, Progress(), ends=[old])) as testbed:
        kernel = testbed.build(Subject(old))[0]
        ids = history.write_commits(tree, changes(tree, kernel, options.commits, culprit, options.seed))
    trail = history.bisect(folder, f"seed-{options.seed}")
    kernels = {run.kernel for run in (*trail.samples, *trail.short_samples)}
    right = [one.commit for one in trail.summary.culprits] == [ids[culprit]]
    function = SLOW_PLACES[options.seed % len(SLOW_PLACES)][1]
    print(f"{function}: {len(kernels)} kernels, {'right' if right else 'WRONG'}")


if __name__ == "__main__":
    main()
