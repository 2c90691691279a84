"""Reads the sysctls of two ends, from files in the form of sysctl.conf or from saved `sysctl -a`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectperf.errors import UsageError
from bisectperf.model import Option, Setting
from bisectperf.system import text_files

OPTIONAL = "-"  # before a name, as in sysctl.conf: it is no error if the kernel has no such setting
_EXCEPT = " except "  # in the value of a pattern, before the names that it leaves out

_NAME = r"\w[\w-]*(?:[./][\w:@+*?!^\[\]-]+)+"
_LINE = re.compile(rf"(?:(?:\S*[$%] +)?(?:sudo +)?sysctl +(?:-\w+ +)*[\"']?)?(-?)({_NAME})\s*=(.*)", re.ASCII)
_LEFT_OUT_OF_PATTERNS = re.compile(rf"-({_NAME})", re.ASCII)
_NO_SETTING = re.compile(r"[#;].*|.*[$%#] .*sysctl.*|\* Applying .*|\[sudo\] .*|")
# sysctl writes its own name and its message one after the other, and its listing may come between any two.
_ERROR = re.compile(
    r"""(?:error: )?(?:permission denied on key|(?:error |".*" )?(?:reading|setting) key|cannot stat) .*"""
    r"|^sysctl: (?!sysctl: )[^=]*[ :][^=]*$"
)
_IN_EVERY_LISTING = "kernel.osrelease"
# `sysctl -a` also lists counters, facts about the kernel and identities, and some settings under two names.
_NO_CHOICE = re.compile(
    r"""kernel\.( os(release|type) | version | arch | (host|domain)name | tainted | ns_last_pid | cad_pid
        | random\.(boot_id|uuid|entropy_avail|poolsize) | sched_domain\..* | modprobe | hotplug | poweroff_cmd
        | bootloader_\w+ | cap_last_cap | ngroups_max | core_modes | real-root-dev | \w+_next_id | pty\.nr
        | \w+_features | seccomp\.actions_\w+ | spl\.(gitrev|hostid|kmem\..*) )
    | fs\.( .*-state | .*-nr | quota\.(?!warnings).* | binfmt_misc\..* | nfs\.nsm_local_state )
    | vm\.nr_hugepages_mempolicy | crypto\.fips_\w+ | dev\.(cdrom|parport)\..* | sunrpc\.transports
    | net\.( .*(_key|_secret|tcp_ehash_entries|udp_hash_entries) | .*[._](available|allowed)_\w+
        | nf_conntrack_max | netfilter\.(nf_conntrack_count|nf_log\..*) | .*\.(mc_forwarding|mtu)
        | .*\.(base_reachable|retrans)_time )""",
    re.VERBOSE,
)
# The kernel works these out from its free memory, so they differ a little between any two kernels.
_BY_MEMORY = re.compile(
    r"kernel\.threads-max|fs\.(file-max|.*\.max_user_(watches|marks))|user\..*|vm\.(min_free|.*_reserve)_kbytes"
    r"|net\.\w+\.(tcp|udp|sctp)_mem"
)
_BY_MEMORY_AT_MOST = 0.02
_OF_AN_INTERFACE = re.compile(r"net[./](\w+)[./](conf|neigh)[./](?!all\.|default\.).+[./](\w+)")
# Each pair is one setting in two units. Writing one of them sets the other to 0.
_RATIO_OF = {
    "vm.dirty_bytes": "vm.dirty_ratio",
    "vm.dirty_background_bytes": "vm.dirty_background_ratio",
    "vm.overcommit_kbytes": "vm.overcommit_ratio",
}


@dataclass(frozen=True)
class EndSysctls:
    old: Mapping[str, str]
    new: Mapping[str, str]
    optional: frozenset[str]

    def differences(self) -> list[Option]:
        options = {
            name: self._option(name, self.old.get(name), self.new.get(name))
            for name in {**self.old, **self.new}
            if self.old.get(name) != self.new.get(name)
        }
        for amount, ratio in _RATIO_OF.items():
            if amount in options and ratio in options:
                old, new = (own.get(amount) or f"0 with {ratio}={own[ratio]}" for own in (self.old, self.new))
                options[amount] = self._option(amount, old, new, options.pop(ratio).name)
        return [*options.values()]

    def _option(self, name: str, old: str | None, new: str | None, *twin: str) -> Option:
        settings, undo = (
            tuple(Setting("sysctl", one, own.get(one, "")) for one in (name, *twin))
            for own in (self.new, self.old)
        )
        return Option("sysctl", name, old, new, settings, undo)

    def mixed(self, settings: Iterable[Setting]) -> dict[str, str]:
        """Patterns come first, so that a sysctl which is named itself keeps its own value."""
        values = {**self.old, **{one.name: one.text for one in settings if one.kind == "sysctl"}}
        names = sorted(filter(values.get, values), key=lambda name: not is_pattern(name))
        return {OPTIONAL * (name in self.optional) + name: values[name] for name in names}


def is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?\[]", name))


def path_of(name: str) -> str:
    """Below /proc/sys. In a name whose first separator is a dot, a slash stands for a dot, as in eth0/100."""
    return name if re.match(r"[^./]*/", name) else name.translate(str.maketrans("./", "/."))


def value_and_exceptions(text: str) -> tuple[str, list[str]]:
    value, _, names = text.partition(_EXCEPT)
    return value, names.split()


def lines(sysctls: Mapping[str, str]) -> Iterator[str]:
    """In the form of sysctl.d."""
    for name, text in sysctls.items():
        value, exceptions = value_and_exceptions(text)
        yield from (f"{name} = {value}\n", *(f"-{one}\n" for one in exceptions))


def read(old_file: Path | None, new_file: Path | None) -> EndSysctls:
    """Of two listings, only the settings count in which they differ."""
    (old, old_optional), (new, new_optional) = _read(old_file), _read(new_file)
    listings = [path for path, own in ((old_file, old), (new_file, new)) if _IN_EVERY_LISTING in own]
    if len(listings) == 1:
        raise UsageError(
            f"{listings[0]} lists all sysctls of a machine, and the other end has no such list",
            "Give the output of `sysctl -a` for both ends, or for each end only what is to be set.",
        )
    if not listings:
        return EndSysctls(old, new, frozenset(old_optional | new_optional))
    names = [name for name in {**old, **new} if _is_a_changed_choice(name, old, new)]
    # Only one kernel has such a sysctl, or the module that it belongs to.
    one_sided = {name for name in names if name not in old or name not in new}
    twins = {name for pair in _RATIO_OF.items() for name in pair}
    old, new = ({name: own[name] for name in names if name in own} for own in (old, new))
    return EndSysctls(old, new, frozenset(one_sided - twins))


def _is_a_changed_choice(name: str, old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    before, after = old.get(name, ""), new.get(name, "")
    if before == after or _NO_CHOICE.fullmatch(name.replace("/", ".")):
        return False
    if match := _OF_AN_INTERFACE.fullmatch(name):  # a new interface gets the values of `default`
        default = "net.{}.{}.default.{}".format(*match.groups())
        return any(name in own and own[name] != own.get(default) for own in (old, new))
    if _BY_MEMORY.fullmatch(name) and all(re.fullmatch(r"[\d ]+", value) for value in (before, after)):
        pairs = zip(map(int, before.split()), map(int, after.split()), strict=False)
        return any(abs(one - other) > _BY_MEMORY_AT_MOST * one for one, other in pairs)
    return True


def _read(path: Path | None) -> tuple[dict[str, str], set[str]]:
    values, optional, exceptions = {}, set(), []
    for number, line in _without_errors(text_files.read_text(path, "sysctl file")) if path else ():
        if match := _LINE.fullmatch(line):
            name = _usual_name(match[2])
            if value := " ".join(re.sub(r"\s#.*", "", match[3]).strip().strip("\"'").split()):
                values[name] = value
                _drop_twin(values, name)
            optional |= {name} if match[1] else set()
        elif match := _LEFT_OUT_OF_PATTERNS.fullmatch(line):
            exceptions.append(_usual_name(match[1]))
        elif not _NO_SETTING.fullmatch(line):
            raise UsageError(f"{path}:{number}: not a sysctl: {line[:60]!r}", "Write it as name = value.")
    for pattern in filter(is_pattern, values):
        if own := [name for name in exceptions if fnmatch.fnmatchcase(path_of(name), path_of(pattern))]:
            values[pattern] += _EXCEPT + " ".join(own)
    return values, optional


def _without_errors(text: str) -> Iterator[text_files.NumberedLine]:
    """An error can also stand in the middle of a line, which then goes on in the next one."""
    start = ""
    for number, line in text_files.numbered_lines(text):
        rest, errors = _ERROR.subn("", line)
        start += rest.replace("sysctl: ", "")
        if not errors:
            yield number, start.strip()
            start = ""
    if start:
        yield number, start.strip()


def _usual_name(name: str) -> str:
    """It has dots, unless one of its parts has a dot itself, as eth0.100 does."""
    path = path_of(name)
    return path if "." in path else path.replace("/", ".")


def _drop_twin(values: dict[str, str], latest: str) -> None:
    """A listing shows the one that is not in force as 0."""
    for amount, ratio in _RATIO_OF.items():
        if latest in (amount, ratio) and amount in values and ratio in values:
            is_amount = values[amount] != "0" and (latest == amount or values[ratio] == "0")
            del values[ratio if is_amount else amount]
