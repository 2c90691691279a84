"""Has a guest note each request for a module, so that one which was not built never goes unnoticed."""

from __future__ import annotations

import re
from pathlib import Path

from bisectperf.system.machine import Machine

_FOLDER = "/run/bisectperf/module-requests"  # with an empty file for each
_ON_CONSOLE = re.compile(r"bisectperf: module (\S+) requested")
# The kernel runs /sbin/modprobe, and so does lvm. A request also goes to the console, which outlasts a crash.
_WRAP = f"""
mkdir -p {_FOLDER} && chmod 777 {_FOLDER}
for path in /sbin/modprobe /usr/sbin/modprobe /bin/modprobe /usr/bin/modprobe /sbin/insmod /bin/insmod; do
    [ -x $path ] && [ ! -e $path.real ] || continue
    real=$path.real/${{path##*/}}
    mkdir $path.real || exit
    if [ -L $path ]; then ln -s "$(readlink -f $path)" $real && rm $path; else mv $path $real; fi || exit
    printf '#!%s\\n%s\\nexec %s "$@"\\n' "$shell" '
for word; do
    name=${{word##*/}}
    case $name in -* | *=*) continue ;; esac
    [ -e "{_FOLDER}/$name" ] && continue
    true > "{_FOLDER}/$name"
    echo "bisectperf: module $name requested" > /dev/console
done 2> /dev/null' $real > $path && chmod 755 $path || exit
done
"""


def start(machine: Machine, *, in_image: bool) -> None:
    """Outside the image, /bin/sh will not do: it may later lead into the image."""
    shell = "/bin/sh" if in_image else "/bin/busybox sh"
    machine.check(f"shell='{shell}'{_WRAP}", "putting a script in front of modprobe")


def read(machine: Machine) -> list[str]:
    return machine.check(f"ls {_FOLDER}", "listing the requests for modules").text.splitlines()


def read_console(boot_folder: Path) -> list[str]:
    log = boot_folder / "console.log"
    return _ON_CONSOLE.findall(log.read_text(errors="replace")) if log.is_file() else []
