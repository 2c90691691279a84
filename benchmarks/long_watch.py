"""Times `watch` and `status` in a folder of 1,000 made-up passes, against one of a single pass.

Usage: python -m benchmarks.long_watch NEW_FOLDER

Each figure is the CPU time of a command and its children, and the least of three tries.
"""

from __future__ import annotations

import math
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import yaml

from benchmarks.made_up_history import git
from bisectperf.journal import Journal, Record
from bisectperf.model import Commit, Estimate
from bisectperf.watch_records import Announced, Check, Result, Step

PASSES, ALERTS = 1000, 100
NAMES = [f"benchmark-{number}" for number in range(30)]
CONFIG = {
    "tree": "tree",
    "build": {"kind": "command", "command": 'cd "$BISECTPERF_CONFIG_DIR"; ! rm hold || sleep 60'},
    "guest": {"kind": "local"},
    "benchmark": {"better": "higher"},
    "benchmarks": {name: {"kind": "command", "command": f"echo 1000 # {name}"} for name in NAMES},
}


def commit(tree: Path, text: str) -> None:
    (tree / "file").write_text(text)
    git(tree, "add", "file")
    git(tree, "-c", "user.name=bisectperf", "-c", "user.email=bisectperf@localhost", "commit", "-qm", text)


def add_passes(journal: Journal) -> None:
    """They end at the real tip. Every other alert is fixed five passes later."""
    rng, first = random.Random(1), journal.trail.history.checks[1]
    tips = [first.new, *(rng.randbytes(20).hex() for _ in range(PASSES - 2)), first.new]
    levels, records, number, hit = dict.fromkeys(NAMES, 1000.0), list[Record](), 1, ""
    for night, tip in enumerate(tips[1:], 2):
        results = {}
        turn = night % (2 * PASSES // ALERTS)
        hit = rng.choice(NAMES) if turn in (2, 12) else hit
        for name in NAMES:
            size = {2: -0.1, 7: 1 / 9, 12: -0.06}.get(turn, 0.0) * (name == hit)
            levels[name] *= 1 + size
            seen, steps = size + rng.gauss(0, 0.005), (Step(size, size < 0, tip),) if size else ()
            change, value = Estimate(seen, seen - 0.02, seen + 0.02), levels[name] * rng.gauss(1, 0.01)
            results[name] = Result("moved" if size else "flat", value, change, steps)
        flat = {name: replace(one, outcome="flat", steps=()) for name, one in results.items()}
        checks = [Check(0, "tip", tips[night - 2], tip, results)]
        checks += [Check(0, "reference", first.new, tip, flat)] * (night % 5 == 0)
        records.append(Commit(tip, f"Change {night}", author="A <a@example.org>", message="Words.\n" * 60))
        for check in checks:
            number += 1
            when, ancestors = first.time + night * 86400, tuple(rng.choices(tips, k=7))
            done = replace(check, number=number, in_pass=night, time=when, ancestors=ancestors)
            done = replace(done, conditions=first.conditions, folder=f"passes/made-up-{number}")
            records += [replace(done, results=dict.fromkeys(NAMES, Result("unfinished"))), done]
    journal.append(*records)
    history = journal.trail.history
    journal.append(Announced(tuple(one.number for one in history.alerts)))
    while check := history.next_check(first.new, NAMES, ()):  # what a real pass would have gone on with
        results = dict.fromkeys(check.results, Result("flat"))
        journal.append(replace(check, in_pass=PASSES, time=when, results=results))


def cpu_time(folder: Path, state: str, *words: str) -> float:
    """Until the command ends, or until a build has taken the file `hold`."""
    hold = folder / "hold"
    is_held, argv = hold.exists(), [sys.executable, "-m", "bisectperf", *words, "--state", state]
    with psutil.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.status() != psutil.STATUS_ZOMBIE and hold.exists() == is_held:
            time.sleep(0.02)
        seconds = sum(process.cpu_times()[:4])
        process.terminate()
    assert not hold.exists() and (is_held or process.returncode == 0), f"{argv} has failed"
    return float(seconds)


def compare(folder: Path, title: str, *words: str, until_build: bool = False) -> None:
    least = {"short": math.inf, "long": math.inf}
    for state in [*least] * 3:
        shutil.rmtree(folder / "copy", ignore_errors=True)
        shutil.copytree(folder / state, folder / "copy", ignore=shutil.ignore_patterns("private"))
        if until_build:
            (folder / "hold").touch()
        least[state] = min(least[state], cpu_time(folder, "copy", *words))
    short, long = least.values()
    print(f"{title:32} {short:5.2f} s {long:5.2f} s  x{long / short:.2f}", flush=True)


def main(folder: Path) -> None:
    (tree := folder / "tree").mkdir(parents=True)
    (folder / "bisectperf.yaml").write_text(yaml.safe_dump(CONFIG))
    git(tree, "init", "-qb", "main")
    commit(tree, "first")
    cpu_time(folder, "short", "watch", "main")
    shutil.copytree(folder / "short", folder / "long", ignore=shutil.ignore_patterns("private"))
    with Journal(folder / "long/journal.sqlite") as journal:
        add_passes(journal)
    compare(folder, "status", "status")
    compare(folder, "a pass, if nothing has moved", "watch", "main")
    commit(tree, "second")
    compare(folder, "a pass, until its first build", "watch", "main", until_build=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
