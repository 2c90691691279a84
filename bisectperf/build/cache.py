"""Finished builds. An entry is whole or absent, so a failed build can never be booted."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

from bisectperf.contracts import Kernel
from bisectperf.model import Subject
from bisectperf.system import files


class BuildCache:
    """Each entry holds `artifacts/`, `build.log` and `kernel.json`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, key: str, subject: Subject, log: Path) -> Kernel | None:
        entry = self._folder / key
        try:
            stored = json.loads((entry / "kernel.json").read_text())
            if stored["contents"] != files.digest_folder(entry / "artifacts"):
                raise ValueError("damaged")
            kernel = Kernel(
                subject,
                entry / "artifacts",
                stored["hash"],
                stored["release"],
                stored["build_id"],
                tuple(stored["warnings"]),
                cached=True,
            )
            old_log = (entry / "build.log").read_bytes()
        except (FileNotFoundError, ValueError, KeyError):
            files.remove(entry)
            return None
        log.write_bytes(old_log)
        return kernel

    def store(self, key: str, kernel: Kernel, log: Path) -> Kernel:
        """Take over a draft whose `artifacts/` is the kernel's folder."""
        draft, entry = kernel.folder.parent, self._folder / key
        stored = {
            "hash": kernel.hash,
            "release": kernel.release,
            "build_id": kernel.build_id,
            "warnings": kernel.warnings,
            "contents": files.digest_folder(kernel.folder),
        }
        (draft / "kernel.json").write_text(json.dumps(stored))
        shutil.copyfile(log, draft / "build.log")
        self._folder.mkdir(parents=True, exist_ok=True)
        files.publish(draft, entry)
        # If the entry was there already, that one stands: others may have samples of it.
        return replace(self.find(key, kernel.subject, log) or kernel, cached=False)
