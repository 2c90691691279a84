"""Times bisectperf against a fair `git bisect` script, on a made-up history over Debian's kernel source.

Both start from the same first build and an otherwise cold cache. They use the same make, guest and job.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import shlex
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks import made_up_history as history
from benchmarks.made_up_history import git
from bisectperf import config
from bisectperf.builders import elf
from bisectperf.built_kernel import Kernel
from bisectperf.demo import import_source
from bisectperf.journal import State
from bisectperf.measure.runs import Measurement, RunResult
from bisectperf.measure.testbed import Testbed
from bisectperf.model import GuestSetup, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import files, known_folders, process
from bisectperf.system.git.repository import Repository

BUILT = ["block/blk-timeout.c", "fs/filesystems.c", "mm/mmzone.c", "lib/ctype.c", "kernel/range.c"]
HEADERS = ["include/linux/blk-mq.h", "include/linux/jbd2.h", "include/linux/virtio_config.h"]
UNBUILT = ["drivers/scsi/sd.c", "fs/xfs/xfs_log.c", "sound/core/pcm.c", "net/ipv6/udp.c"]
SLOW_FILE = "block/blk-core.c"
RUNS = 5


def make_history(tree: Path, commits: int, seed: int) -> str:
    """One commit in eight touches built code, and one in eight of those a header. Returns the culprit."""
    rng = random.Random(seed)
    texts = {path: git(tree, "show", f"source:{path}") for path in (*BUILT, *HEADERS, *UNBUILT, SLOW_FILE)}
    built = rng.sample(range(1, commits + 1), commits // 8)
    changes = []
    for number in range(1, commits + 1):
        if number == built[0]:
            path = SLOW_FILE
            texts[path] = history.with_statement(texts[path], "submit_bio", history.SLOWDOWN)
        elif number in built[1 : 1 + len(built) // 8]:
            path = rng.choice(HEADERS)
            texts[path] += f"#define MARKER_{number} {number}\n"
        else:
            path = rng.choice(BUILT if number in built else UNBUILT)
            texts[path] += f"int marker_{number} = 1;\n"
        changes.append((path, texts[path]))
    return history.write_commits(tree, changes)[built[0] - 1]


class Script:
    """At each step: incremental make, one boot, and the median of five runs against the ends' midpoint."""

    def __init__(self, folder: Path, testbed: Testbed, first: Kernel, guest_setup: GuestSetup) -> None:
        self._folder, self._testbed, self._first, self._guest_setup = folder, testbed, first, guest_setup
        self._checkout = folder / "source"
        (checkout,) = known_folders.cache_folder("work").glob("*/source")
        subprocess.run(["cp", "-a", checkout, known_folders.cache_folder("ccache"), folder], check=True)
        git(self._checkout, "update-index", "-q", "--refresh")
        command = shlex.split(testbed.builder.describe(first.subject.commit)[-1])[:-1]
        self._make = [word.replace("SOURCE", str(self._checkout)) for word in command]
        self._build()  # in another folder, make builds objtool and so every object again; that is not timed

    def bisect(self, new: str) -> str:
        ends = [self._measure(self._first)]
        git(self._checkout, "checkout", "-q", new)
        ends.append(self._measure(self._build()))
        output = git(self._checkout, "bisect", "start", new, self._first.subject.commit)
        while "is the first" not in output:
            slow = self._measure(self._build()) < statistics.fmean(ends)
            output = git(self._checkout, "bisect", "bad" if slow else "good")
        return output.split()[0]

    def _build(self) -> Kernel:
        objects, artifacts = self._checkout / ".objects", files.make_empty_folder(self._folder / "artifacts")
        env = process.clean_environment()  # ccache tells locales apart
        env |= {"CCACHE_DIR": str(self._folder / "ccache"), "CCACHE_CONFIGPATH": "/dev/null"}
        for target in ("olddefconfig", "bzImage"):
            subprocess.run([*self._make, target], env=env, stdout=subprocess.DEVNULL, check=True)
        shutil.copy(objects / "arch/x86/boot/bzImage", artifacts)
        return Kernel(Subject("script"), artifacts, "", build_id=elf.build_id(objects / "vmlinux"))

    def _measure(self, kernel: Kernel) -> float:
        measurement = Measurement(Request(kernel.subject, RUNS, "script"), kernel, self._guest_setup, 600)
        results = self._testbed.measurer.measure(measurement)
        return statistics.median(result.value for result in results if isinstance(result, RunResult))


def run_bisectperf(folder: Path, label: str, culprit: str) -> float:
    began = time.monotonic()
    trail = history.bisect(folder, label)
    seconds = time.monotonic() - began
    parts = {
        f"{sum(not build.cached for build in trail.builds)} builds": trail.builds,
        f"{len(trail.boots)} boots": trail.boots,
        f"{len(trail.samples)} whole runs": trail.samples,
        f"{len(trail.short_samples)} short runs": trail.short_samples,
        f"{len(trail.end_profiles)} profiles": trail.end_profiles.values(),
    }
    spent = {name: sum(record.seconds for record in records) for name, records in parts.items()}
    spent["its own"] = seconds - sum(spent.values())
    right = [one.commit for one in trail.summary.culprits] == [culprit]
    shares = ", ".join(f"{name} {part / seconds:.1%}" for name, part in spent.items())
    print(f"bisectperf, {label}: {seconds:.0f} s, {'right' if right else 'WRONG'}; {shares}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against_git", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one to work in; it needs 8 GiB")
    parser.add_argument("--commits", type=int, default=1024)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeat", action="store_true", help="then bisect once more, with the warm cache")
    options = parser.parse_args()
    folder, tree = options.folder.absolute(), options.folder.absolute() / "linux.git"
    if (folder / "first").exists():
        parser.error(f"{folder} has been used, so its cache is not cold")
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    import_source.import_source(import_source.find(None), tree, print)
    culprit = make_history(tree, options.commits, options.seed)
    repository, own = Repository(tree), files.make_empty_folder(folder / "script")
    old, new = repository.resolve("source"), repository.resolve("new")
    settings = config.load(history.write_config(folder))
    testbed = Testbed(settings, repository, State(own), Progress(), ends=[old, new])
    with contextlib.closing(testbed):
        first = testbed.build(Subject(old))[0]
        script = Script(own, testbed, first, testbed.choose(first))
        testbed.builder.close()
        ours = run_bisectperf(folder, "first", culprit)
        began = time.monotonic()
        right = script.bisect(new) == culprit
        theirs = time.monotonic() - began
    print(
        f"the script: {theirs:.0f} s, {'right' if right else 'WRONG'}\nratio: {ours / theirs:.2f}", flush=True
    )
    began = time.monotonic()
    history.bisectperf(folder, "first", "explain")
    print(f"explain, afterwards: {(time.monotonic() - began) / theirs:.2f} of the script's time", flush=True)
    if options.repeat:
        run_bisectperf(folder, "again", culprit)


if __name__ == "__main__":
    main()
