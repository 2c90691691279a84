"""What the changelog of one kernel package has, and that of another lacks."""

from __future__ import annotations

import gzip
import os
import re
from collections import Counter
from pathlib import Path

from bisectperf.builders import prebuilt
from bisectperf.system import host, process

# An item of a list with its further lines. The heading of an RPM's entry is a star at the margin.
_ITEM = re.compile(r"^(?:-| +[-*+]) (.*(?:\n +(?![-*+] |-- )\S.*)*)", re.MULTILINE)
_NO_CHANGE = re.compile(r"New upstream|Sign kernel from|Bump ABI")


def between(old: Path, new: Path) -> tuple[str, ...]:
    """In the changelog's order. Comparing items also works across stable series, which share many fixes."""
    known, added = Counter(_items(old)), list[str]()
    for item in reversed(_items(new) if known else []):
        known[item] -= 1
        added += [item] if known[item] < 0 else []
    return tuple(reversed(added))


def _items(kernel: Path) -> list[str]:
    items = (" ".join(item.split()) for item in _ITEM.findall(_text(kernel)))
    return [item for item in items if not _NO_CHANGE.match(item)]


def _text(kernel: Path) -> str:
    """Ubuntu's signed image has a short changelog of its own, and the kernel's comes with the modules."""
    if kernel.suffix == ".rpm":
        query = ["rpm", "--query", "--package", "--nosignature", "--changelog", str(kernel)]
        return process.output(query, timeout_s=600) if host.find_program("rpm") else ""
    image = prebuilt.image_of(kernel)
    logs = image.parent.parent.glob(f"usr/share/doc/linux-*{prebuilt.release_of(image)}/changelog*.gz")
    largest = max(logs, key=os.path.getsize, default=None)
    return gzip.decompress(largest.read_bytes()).decode(errors="replace") if largest else ""
