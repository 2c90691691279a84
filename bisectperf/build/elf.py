"""The identity of a linked kernel."""

from __future__ import annotations

import re
from pathlib import Path

from bisectperf.system import process


def build_id(vmlinux: Path) -> str:
    """The linker's hash in hex, which a running kernel shows in /sys/kernel/notes. Empty if it has none."""
    found = re.search(r"Build ID: ([0-9a-f]+)", process.run(["readelf", "-n", vmlinux], timeout_s=60).text)
    return found[1] if found else ""
