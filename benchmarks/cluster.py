"""Times one bisection on real Dask workers, against the same on one worker.

The builds mostly wait, so that a small host can stand for a lab. Each worker has a folder of its own.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from tests.support.cluster import Cluster
from tests.support.project import Project
from tests.support.repos import line


def bisect(folder: Path, workers: int, culprit: int, options: argparse.Namespace) -> float:
    project = Project(folder / "project", parents=line(options.commits), culprit=culprit, factor=0.75)
    project.write("before-build", f"sleep {options.build_s}\n")
    project.write("before-run", f"sleep {options.run_s}\n")
    with Cluster(folder / "cluster") as cluster:
        for number in range(workers):
            cluster.add(f"w{number}", **({"BISECTPERF_MACHINE": "one"} if options.one_machine else {}))
        project.config.pop("search")
        project.configure(cluster={"address": cluster.address, "workers": workers})
        began, env = time.monotonic(), os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        argv = [sys.executable, "-m", "bisectperf", "run", *project.ends]
        ended = subprocess.run(argv, cwd=project.folder, env=env, capture_output=True, text=True, check=False)
        if ended.returncode or f"first bad commit is {project.culprit}" not in ended.stdout:
            sys.exit(f"{workers} workers did not find the culprit:\n{ended.stderr}{ended.stdout}")
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--build-s", type=float, default=15)
    parser.add_argument("--run-s", type=float, default=0.5)
    parser.add_argument("--one-machine", action="store_true", help="so that no build overlaps any run")
    options, ratios = parser.parse_args(), []
    for trial in range(options.trials):
        culprit, seconds = options.commits * (2 * trial + 1) // (2 * options.trials) + 7, []
        for workers in (1, options.workers):
            with tempfile.TemporaryDirectory(prefix="bisectperf-") as folder:
                seconds.append(bisect(Path(folder), workers, culprit, options))
        ratios.append(seconds[1] / seconds[0])
        print(
            f"culprit {culprit}: {seconds[0]:.0f} s on 1 worker, {seconds[1]:.0f} s on {options.workers}",
            flush=True,
        )
    print(f"mean ratio: {mean(ratios):.2f}")


if __name__ == "__main__":
    main()
