"""The built-in example: a real kernel with a made-up history and a planted slowdown."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bisectperf.demo import fake_history, import_source
from bisectperf.errors import UsageError
from bisectperf.system import known_folders

_FILES = {"demo.yaml": "bisectperf.yaml", "demo.fio": "demo.fio"}


@dataclass(frozen=True)
class Demo:
    config_file: Path
    state_folder: Path
    old: str
    new: str
    commits: int
    broken: int
    planted: str


def prepare(folder: Path, tree: Path | None, seed: int, say: Callable[[str], None]) -> Demo:
    """Make the repository and the config in the folder. What an earlier call made is used again."""
    config_file = folder / _FILES["demo.yaml"]
    if folder.exists() and any(folder.iterdir()) and not (folder / "demo.fio").exists():
        raise UsageError(f"{folder} holds other files", "Give --folder a new or empty folder.")
    origin = import_source.find(tree)
    folder.mkdir(parents=True, exist_ok=True)
    for name, copy in reversed(_FILES.items()):
        if not (folder / copy).exists():
            shutil.copyfile(known_folders.shipped("configs") / name, folder / copy)
    repository = import_source.import_source(origin, folder / "linux.git", say)
    old, new = "demo-old", f"demo-new-{seed}" if seed else "demo-new"
    history = fake_history.write(repository, import_source.BASE, old, new, seed)
    return Demo(
        config_file=config_file,
        state_folder=folder / ".bisectperf",
        old=old,
        new=new,
        commits=history.commits,
        broken=history.broken,
        planted=history.planted,
    )
