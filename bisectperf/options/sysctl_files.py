"""Reads the sysctls of two ends, from files in the form of sysctl.conf or from saved `sysctl -a`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.model import Option, Setting
from bisectperf.system import pasted_text, text_files

OPTIONAL = "-"  # before a name, as in sysctl.conf: it is no error if the kernel does not take the value

_LINE = re.compile(r"(-?)([\w-]+(?:[./][\w:@+-]+)+)\s*=(.*)", re.ASCII)
_NO_SETTING = re.compile(r"[#;].*|sysctl: .*|\S*[$%] .*sysctl.*|")
_IN_EVERY_LISTING = "kernel.osrelease"
# `sysctl -a` also lists counters, identities, and limits that the kernel works out from the machine's size.
_NOT_CHOSEN = re.compile(
    r"kernel\.(osrelease|version|hostname|domainname|tainted|ns_last_pid|threads-max|pty\.nr|random\..*"
    r"|sched_domain\..*|modprobe|core_pattern|printk)|fs\.(.*-state|.*-nr|file-max|quota\..*|.*\.max_user_watches)"
    r"|user\..*|dev\..*|vm\.(min_free_kbytes|.*_reserve_kbytes)|.*_(key|secret|count)|net\.\w+\.(tcp|udp)_mem"
    r"|net\.\w+\.(conf|neigh)\.(?!all\.|default\.|lo\.).*"
)


@dataclass(frozen=True)
class EndSysctls:
    old: Mapping[str, str]
    new: Mapping[str, str]
    optional: frozenset[str]

    def differences(self) -> list[Option]:
        pairs = {name: (self.old.get(name), self.new.get(name)) for name in {**self.old, **self.new}}
        return [
            Option(
                "sysctl",
                name,
                old,
                new,
                (Setting("sysctl", name, new or ""),),
                (Setting("sysctl", name, old or ""),),
            )
            for name, (old, new) in pairs.items()
            if old != new
        ]

    def mixed(self, settings: Iterable[Setting]) -> dict[str, str]:
        values = {**self.old, **{one.name: one.text for one in settings if one.kind == "sysctl"}}
        return {OPTIONAL * (name in self.optional) + name: value for name, value in values.items() if value}


def read(old_file: Path | None, new_file: Path | None) -> EndSysctls:
    """Of two listings, only the settings count that both have and in which they differ."""
    (old, old_optional), (new, new_optional) = _read(old_file), _read(new_file)
    listings = [path for path, own in ((old_file, old), (new_file, new)) if _IN_EVERY_LISTING in own]
    if len(listings) == 1:
        raise UsageError(
            f"{listings[0]} lists all sysctls of a machine, and the other end has no such list",
            "Give the output of `sysctl -a` for both ends, or for each end only what is to be set.",
        )
    if not listings:
        return EndSysctls(old, new, frozenset(old_optional | new_optional))
    names = [
        name for name in old if new.get(name, old[name]) != old[name] and not _NOT_CHOSEN.fullmatch(name)
    ]
    return EndSysctls(
        {name: old[name] for name in names}, {name: new[name] for name in names}, frozenset(names)
    )


def _read(path: Path | None) -> tuple[dict[str, str], set[str]]:
    values, optional = {}, set()
    for number, line in pasted_text.numbered_lines(text_files.read_text(path, "sysctl file")) if path else ():
        if match := _LINE.fullmatch(line.strip()):
            name = match[2]
            # A name with a dot in one of its parts, such as that of eth0.1, has to be written with slashes.
            name = name.replace("/", ".") if "." not in name else name
            if value := " ".join(re.sub(r"\s#.*", "", match[3]).strip().strip("\"'").split()):
                values[name] = value
            optional |= {name} if match[1] else set()
        elif not _NO_SETTING.fullmatch(line.strip()):
            raise UsageError(f"{path}:{number}: not a sysctl: {line[:60]!r}", "Write it as name = value.")
    return values, optional
