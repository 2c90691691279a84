"""Times bisectperf against an expert's `git bisect` script, on a made-up history with real costs.

Both start with empty caches and build both ends. They use the same make, config, guest and job. bisectperf
searches twice: for a culprit that the profiles point at, and for one in the same place that they do not. The
script takes the same steps for both, so it runs once.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import made_up_history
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
from bisectperf.system import files, process
from bisectperf.system.git.repository import Repository

JOB = "[job]\nfilename=/dev/nullb0\ndirect=1\nrw=randread\nsize=1g\nruntime=10\ntime_based=1\n"
CONFIG = "tree: ../linux.git\nguest: {accelerator: tcg}\nbenchmark: {job: job.fio}\n"
RUNS = 5


class Script:
    """At each step: incremental make with ccache, one boot, and the median of five runs against the ends'."""

    def __init__(self, folder: Path, testbed: Testbed, first: Kernel, guest_setup: GuestSetup) -> None:
        self._folder, self._testbed, self._guest_setup = folder, testbed, guest_setup
        self._checkout = folder / "source"
        git(folder, "clone", "-q", "--shared", "--no-checkout", str(testbed.repository.path), "source")
        (self._checkout / ".objects").mkdir()
        shutil.copyfile(first.config, self._checkout / ".objects/.config")
        command = shlex.split(testbed.builder.describe(first.subject.commit)[-1])
        self._make = [
            word.replace("SOURCE", str(self._checkout)) for word in command[: command.index("bzImage")]
        ]

    def bisect(self) -> str:
        ends = []
        for end in ("old", "new"):
            git(self._checkout, "checkout", "-q", end)
            ends.append(self._measure(self._build()))
        output = git(self._checkout, "bisect", "start", "new", "old")
        while "is the first" not in output:
            slow = self._measure(self._build()) < statistics.fmean(ends)
            output = git(self._checkout, "bisect", "bad" if slow else "good")
        return output.split()[0]

    def _build(self) -> Kernel:
        objects, artifacts = self._checkout / ".objects", files.make_empty_folder(self._folder / "artifacts")
        env = process.clean_environment()  # ccache tells locales apart
        env |= {"CCACHE_DIR": str(self._folder / "ccache"), "CCACHE_CONFIGPATH": "/dev/null"}
        for target in ("olddefconfig", "bzImage"):
            subprocess.run([*self._make, target], env=env, capture_output=True, check=True)
        shutil.copy(objects / "arch/x86/boot/bzImage", artifacts)
        return Kernel(Subject("script"), artifacts, "", build_id=elf.build_id(objects / "vmlinux"))

    def _measure(self, kernel: Kernel) -> float:
        measurement = Measurement(Request(kernel.subject, RUNS, "script"), kernel, self._guest_setup, 600)
        results = self._testbed.measurer.measure(measurement)
        return statistics.median(result.value for result in results if isinstance(result, RunResult))


def with_config(folder: Path) -> Path:
    folder.mkdir()
    (folder / "job.fio").write_text(JOB)
    (folder / "bisectperf.yaml").write_text(CONFIG)
    return folder


def run_bisectperf(folder: Path, culprit: str) -> float:
    argv = [sys.executable, "-m", "bisectperf", "run", "--good", "old", "--bad", "new", "--no-explain"]
    env, began = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}, time.monotonic()
    subprocess.run(argv, cwd=folder, env=env, stdout=sys.stderr, check=True)
    seconds, trail = time.monotonic() - began, State(folder / ".bisectperf").read()
    large = [build for build in trail.builds if 2 * build.objects > trail.builds[0].objects]
    parts = {
        "builds of most objects": large,
        "other builds": [build for build in trail.builds if build not in large],
        "boots": trail.boots,
        "runs": [*trail.samples, *trail.short_samples, *trail.end_profiles.values()],
    }
    spent = {f"{len(own)} {name}": sum(one.seconds for one in own) for name, own in parts.items()}
    spent["the rest"] = seconds - sum(spent.values())
    right = [one.commit for one in trail.summary.culprits] == [culprit]
    shares = ", ".join(f"{name} {part / seconds:.1%}" for name, part in spent.items())
    print(f"{folder.name} culprit: {seconds:.0f} s, {'right' if right else 'WRONG'}; {shares}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against_git", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one to work in; it needs 15 GiB")
    parser.add_argument("--commits", type=int, default=1024)
    parser.add_argument("--seed", type=int, default=0, help="it chooses the slow function, too")
    options = parser.parse_args()
    folder, tree = options.folder.absolute(), options.folder.absolute() / "linux.git"
    if (folder / "script").exists():
        parser.error(f"{folder} has been used, so its caches are not empty")
    import_source.import_source(import_source.find(None), tree, print)
    repository, own = Repository(tree), with_config(folder / "script")
    source, settings = repository.resolve("source"), config.load(own / "bisectperf.yaml")
    with contextlib.closing(Testbed(settings, repository, State(own), Progress(), ends=[source])) as testbed:
        first = testbed.build(Subject(source))[0]  # in the usual cache; it shows which files are built
        write = partial(made_up_history.write, tree, first, options.commits, options.seed)
        culprit, script = write(is_hidden=False), Script(own, testbed, first, testbed.choose(first))
        began = time.monotonic()
        right = script.bisect() == culprit
        theirs = time.monotonic() - began
    print(f"the script: {theirs:.0f} s, {'right' if right else 'WRONG'}", flush=True)
    ours = {
        name: run_bisectperf(with_config(folder / name), write(is_hidden=name == "hidden"))
        for name in ("profiled", "hidden")
    }
    print("ratios:", ", ".join(f"{name} {seconds / theirs:.2f}" for name, seconds in ours.items()))


if __name__ == "__main__":
    main()
