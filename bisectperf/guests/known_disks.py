"""Notes which disk a path stands for, since after a reboot /dev/sdb may be one that must not be overwritten.

The notes are the user's, and not a journal's. So they also hold for `watch`, `shell` and `--restart`, and
the serial numbers in them reach no report.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from bisectperf.errors import HostError
from bisectperf.system import error_lines, files
from bisectperf.system.machine import STEP_TIMEOUT_S, Runner

SERIALS = ("wwid", "device/wwid", "serial", "device/serial", "dm/uuid", "md/uuid", "loop/backing_file")

# A partition goes by its disk and its number, since `setup` may make it anew with another size.
# Before Linux 4.5, the serial number of a SCSI disk is only in vpd_pg80.
_IDENTITY = """
[ -b {path} ] || exit 0
cd -P /sys/dev/block/"$(printf %d:%d $(stat -Lc '0x%t 0x%T' {path}))" || exit
case $PWD in */virtual/block/*) echo "disk virtual=yes" ;; esac
if [ -e partition ]; then echo "disk partition=$(cat partition)"; cd ..; else echo "disk partition=0"; fi
for name in size {serials} device/vpd_pg80; do
    echo "disk $name=$(cat $name 2> /dev/null | tr -cd '!-~')"
done
"""


def check(
    runner: Runner, host: str, paths: Iterable[str], *, also_virtual: bool = False, note_new: bool = True
) -> None:
    """Raises HostError if a path is another disk than it was the first time. An empty `host` is this one.

    Virtual devices, such as those of dm, md and loop, are left out where a benchmark may make them anew.
    """
    for path in paths:
        if not path.startswith("/") or path.startswith("/dev/disk/by-id/"):
            continue
        script = _IDENTITY.format(path=shlex.quote(path), serials=" ".join(SERIALS))
        if not (result := runner.run(script, timeout_s=STEP_TIMEOUT_S)).ok:
            raise HostError(
                f"cannot tell which disk {path} is, so it was left alone: {error_lines.explain(result)}",
                "Name it by its link in /dev/disk/by-id.",
            )
        if not (now := _parse(result.text)) or ("virtual" in now and not also_virtual):
            continue
        if (note := _note_of(host, path)).exists():
            # One kernel may show more of a disk than another.
            if any(now.get(name, then) != then for name, then in _parse(note.read_text()).items()):
                raise HostError(
                    f"{path} is another disk now, and was left alone: only a link in /dev/disk/by-id "
                    "stays with its disk",
                    f"Name the disk by that link. If all data on the present one may be lost, delete {note}.",
                )
        elif note_new:
            note.parent.mkdir(parents=True, exist_ok=True)
            (draft := note.with_name(f"{note.name}.{os.getpid()}")).write_text(result.text)
            files.move_into_place(draft, note)


def _parse(text: str) -> dict[str, str]:
    return dict(re.findall(r"^disk ([\w/]+)=(.+)", text, re.MULTILINE))


def _note_of(host: str, path: str) -> Path:
    """It is not in the cache, which may be moved or emptied in the middle of a bisection."""
    import platformdirs

    name = f"{host or platform.node()}{os.path.normpath(path)}".replace("/", "-")
    return platformdirs.user_state_path("bisectperf").absolute() / "disks" / name
