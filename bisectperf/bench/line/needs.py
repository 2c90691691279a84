"""Works out from a line, and from the scripts and sources that it names, what its guest must have."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bisectperf.bench import variables
from bisectperf.bench.line import named_files
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.system import script_programs
from bisectperf.system.script_programs import Call, call_of

_CONTROLLERS = "CGROUPS CGROUP_SCHED FAIR_GROUP_SCHED CFS_BANDWIDTH CPUSETS MEMCG BLK_CGROUP CGROUP_PIDS"
_IP_SETS = "HASH_IP HASH_NET HASH_IPPORT HASH_NETPORT BITMAP_IP BITMAP_PORT LIST_SET"
# A kernel gets these options if the line, one of its scripts or its C source has the word.
_KCONFIG = {
    r"/sys/fs/cgroup|\bcg(exec|create|set)\b|cgroup\.procs": _CONTROLLERS,
    r"/sys/kernel/debug": "DEBUG_FS",
    r"/sys/kernel/(debug/)?tracing|\btrace-cmd\b": "FTRACE ENABLE_DEFAULT_TRACERS",
    r"/dev/hugepages|MAP_HUGETLB|nr_hugepages": "HUGETLBFS",
    r"MADV_(NO)?HUGEPAGE|transparent_hugepage": "TRANSPARENT_HUGEPAGE",
    r"/dev/mqueue|\bmq_open\b": "POSIX_MQUEUE",
    r"/dev/nullb": "BLK_DEV_NULL_BLK",
    r"/dev/ram\d": "BLK_DEV_RAM",
    r"/dev/loop|\blosetup\b|-o loop\b": "BLK_DEV_LOOP",
    r"\bdmsetup\b": "MD BLK_DEV_DM",
    r"\bmkfs\.xfs\b": "XFS_FS",
    r"\bmkfs\.btrfs\b": "BTRFS_FS",
    r"\bmkfs\.f2fs\b": "F2FS_FS",
    r"\bmkswap\b|\bswapon\b": "SWAP",
    r"\bio_uring|liburing": "IO_URING",
    r"\binotify": "INOTIFY_USER",
    r"\bfanotify": "FANOTIFY",
    r"userfaultfd": "USERFAULTFD",
    r"\bmembarrier": "MEMBARRIER",
    r"\bperf (stat|record)\b|perf_event_open": "PERF_EVENTS",
    r"\bnumactl\b|\bnuma(if)?\.h": "SMP NUMA ACPI ACPI_NUMA X86_64_ACPI_NUMA",
    r"\bunshare\b|\bip netns\b|CLONE_NEW[A-Z]+": "NAMESPACES UTS_NS IPC_NS PID_NS NET_NS USER_NS",
    r"\bveth\b": "VETH",
    r"\bAF_INET6\b": "IPV6",
    r"\bipset\b": " ".join(["NETFILTER IP_SET", *(f"IP_SET_{name}" for name in _IP_SETS.split())]),
}
_PATH = r"(?<![\w/.$}-])(%s[\w.+/-]*)"
_DEVICE = re.compile(_PATH % r"/dev/(?:nvme\d|sd|hd|vd|xvd|md\d|disk/by-|mapper/|dm-|mmcblk|pmem)")
# /dev/null and /dev/nullb0 hold no data. The second group is where the shell goes on with the name.
_IN_DEV = re.compile(r"(?<!\w)(/dev/(?!null)(?:(?!:/)[\w.+:@/-])+)([$*?[{]?)")
_READ_BY_DD = re.compile(r"\bif=[^\s;&|<>]+")
_DATA = re.compile(_PATH % r"/(?:mnt|media|data|fs|srv)\d*(?![\w.-])")
_BEFORE_A_FOLDER = re.compile(r"\b(cd|mount( [^\s;&|]+)+) $")
# One file of this host is not enough for these, so they come from Debian's packages.
_PACKAGES = {r"python[\d.]*": "python3", "perl": "perl", "ruby": "ruby", "gcc|cc|make": "build-essential"}
_NOT_FOR_A_GUEST = ("sudo", "systemctl", "modprobe", "apt", "apt-get", "dnf")
_BASH = re.compile(
    r"\{\w+\.\.\w+(\.\.\d+)?\}|(?<![$\"])\{[\w./-]*(,[\w./-]*)+\}"
    r"|&>|\|&|\[\[ |<<<|[<>]\(|(?<!\$)\(\(|\$\[|\w=\("
    r"|\$\{?(RANDOM|SECONDS|EPOCHREALTIME|PIPESTATUS)"
    r"|\$\{\w+(/|:\d|\[|\^|,)|\$\(\([^)]*(\*\*|\+\+|--|\d#)|\[ [^]]* == "
    r"|(^|[\s;&|(])(source|let|declare|function|pushd|shopt|disown|echo -n?e|set -\w*o pipefail) "
    r"|(^|[;&|(] *)time "
)


def of_texts(texts: Iterable[str]) -> Requirements:
    """The kernel options, disks and folders that the texts mention."""
    text = "\n".join(texts)
    options = [names for pattern, names in _KCONFIG.items() if re.search(pattern, text)]
    folders = set()
    for found in _DATA.finditer(text):
        # Otherwise the last part of the path may be a file, so only its parent is made.
        is_folder = found[1].count("/") == 1 or _BEFORE_A_FOLDER.search(
            text, max(found.start() - 200, 0), found.start()
        )
        folders.add(posixpath.normpath(found[1] if is_folder else posixpath.dirname(found[1])))
    return Requirements(
        kconfig=enabled(" ".join(options)),
        directories=tuple(sorted(folders)),
        devices=tuple(dict.fromkeys(_DEVICE.findall(text))),
    )


def written_devices(texts: Iterable[str]) -> tuple[str, ...]:
    """All disks that the texts name, but for those that `dd` only reads."""
    return tuple(dict.fromkeys(_DEVICE.findall(_READ_BY_DD.sub("", "\n".join(texts)))))


def possible_devices(texts: Iterable[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """Shell patterns for all that they may write to in /dev. Only the machine knows which are disks."""
    text = _READ_BY_DD.sub("", variables.expand("\n".join(texts), variables.layered(env, {})))
    return tuple(dict.fromkeys(path + "*" * bool(more) for path, more in _IN_DEV.findall(text)))


def of_programs(names: Iterable[str]) -> Requirements:
    """The guest gets those that this host has."""
    names = [name for name in dict.fromkeys(names) if name not in _NOT_FOR_A_GUEST]
    packages = {
        name: package
        for pattern, package in _PACKAGES.items()
        for name in names
        if re.fullmatch(pattern, name)
    }
    programs = tuple(name for name in names if name not in packages)
    return Requirements(optional_programs=programs, packages=tuple(dict.fromkeys(packages.values())))


def programs_in(script: str) -> Iterator[str]:
    """The names of the programs that shell text may start."""
    for call in map(call_of, script_programs.commands(script)):
        yield from filter(is_program, [*call.wrapper_names, name_on_path(call)])


def name_on_path(call: Call) -> str:
    """The program's name, unless it is given by a path of the user's own."""
    return call.name if "/" not in call.path or named_files.SYSTEM_PROGRAM.fullmatch(call.path) else ""


def is_program(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]*", name)) and not script_programs.is_builtin(name)


def needs_bash(text: str) -> bool:
    """Another shell would take `{1..100}` for one word, and go on."""
    return bool(_BASH.search(re.sub(r"'[^']*'", "", text)) or re.search(r"(^|[\s=])\$'", text))


def fewest_cpus(calls: Sequence[Call]) -> int:
    """A list of CPUs works if the machine has at least its lowest one."""
    lowest = [0]
    for text in (" ".join(call.wrappers) for call in calls):
        pinned = r"taskset +(?:-a?c|--cpu-list) *|numactl .*?(?:-C|--physcpubind)[ =]*"
        for listed in re.findall(rf"(?:{pinned})(\d{{1,4}}[\d,:-]*)", text):
            lowest.append(min(int(number) for number in re.findall(r"(?:^|,)(\d{1,4})", listed)))
        for mask in re.findall(r"taskset +(?:0x)?([\da-fA-F]{1,256})\b", text):
            lowest.append((int(mask, 16) & -int(mask, 16)).bit_length() - 1)
    return max(lowest) + 1
