"""A boot option or a sysctl that does nothing in the guest would make two ends look alike.

So the default config gets the kernel options that they need. A sysctl that still cannot be set fails the
boot. If a boot option cannot work, the search may find another cause, but it never gives an all-clear.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bisectperf.bench import Benchmark
from bisectperf.bench.line import named_files
from bisectperf.builders import prebuilt
from bisectperf.built_kernel import Kernel
from bisectperf.config import Settings, command_files
from bisectperf.errors import UsageError
from bisectperf.kernel_requirements import Requirements, enabled
from bisectperf.measure import wanted_modules
from bisectperf.model import Build, Subject
from bisectperf.options import kernel_cmdline, pasted_cmdline
from bisectperf.options.sysctl_files import EndSysctls

# By the start of a boot option, or of a sysctl's `name=value`. \1 stands for the first group, in upper case.
_KCONFIG = {
    r"net\.ipv4\.tcp_congestion_control=(?!reno|cubic)(\w+)": r"TCP_CONG_ADVANCED TCP_CONG_\1",
    r"net\.core\.default_qdisc=(?!pfifo)(\w+)": r"NET_SCHED NET_SCH_\1",
    r"net\.ipv6\.": "IPV6",
    r"net\.mptcp\.": "MPTCP",
    r"net\.netfilter\.nf_conntrack": "NETFILTER NF_CONNTRACK",
    r"net\.ipv4\.tcp_syncookies": "SYN_COOKIES",
    r"fs\.mqueue\.": "POSIX_MQUEUE",
    r"fs\.xfs\.": "XFS_FS",
    r"dev\.raid\.": "MD BLK_DEV_MD",
    r"kernel\.sched_autogroup_enabled|noautogroup": "SCHED_AUTOGROUP",
    r"kernel\.sched_schedstats|schedstats": "SCHEDSTATS",
    r"kernel\.task_delayacct|(no)?delayacct": "TASKSTATS TASK_DELAY_ACCT",
    r"(kernel\.)?numa_balancing|vm\.zone_reclaim_mode": "SMP NUMA NUMA_BALANCING",
    r"rcu_nocbs": "RCU_EXPERT RCU_NOCB_CPU",
    r"psi=": "PSI",
    r"zswap\.": "SWAP ZSWAP",
    r"hardened_usercopy=": "HARDENED_USERCOPY",
    r"page_poison=": "PAGE_POISONING",
    r"page_alloc\.shuffle=": "SHUFFLE_PAGE_ALLOCATOR",
}
_FOR_HARDWARE = re.compile(
    r"(intel_|amd_)?iommu(\..*)?|(intel|amd)_pstate|pcie_aspm"
    r"|(intel_idle|processor|cpufreq|nvme(_core)?|libata)\..*"
)
# The kernel is not meant to know these, or they act only on a screen or after a crash.
_NOT_FOR_THE_BENCHMARK = re.compile(
    r"net\.(ifnames|naming_scheme)|biosdevname|crashkernel|nomodeset|video|vga|consoleblank|earlyprintk"
    r"|(fsck|udev|modprobe|vconsole|locale|i915|nouveau|nvidia\w*|amdgpu|radeon)\..*|[A-Z_]+|sysctl\..*"
)
_IGNORED = "The guest ignores the boot option "
_ADVICE = (
    "Check the spelling. Add the config options that it needs to build.options, or give your machine's "
    "config as build.config. Options for hardware need guest.kind: ssh."
)


def requirements(settings: Settings, sysctls: EndSysctls) -> Requirements:
    """A config of the user's own stays as it is, since what it lacks may be the very cause."""
    if not _has_default_config(settings):
        return Requirements()
    lines = [f"{name}={value}" for name, value in getattr(settings.guest, "sysctls", {}).items()]
    for own in (sysctls.old, sysctls.new):
        lines += [f"{name}={value}" for name, value in own.items() if name not in sysctls.optional]
    words = [*_guests_words(settings), *_own_words(settings, "good"), *_own_words(settings, "bad")]
    lines += [word.removeprefix("sysctl.") for word in words]
    matches = (
        (re.match(pattern, line.replace("/", ".")), names)
        for line in lines
        for pattern, names in _KCONFIG.items()
    )
    return Requirements(enabled(" ".join(match.expand(names).upper() for match, names in matches if match)))


def with_warnings(kernel: Kernel, settings: Settings, ends: Sequence[str]) -> Kernel:
    """Adds one for each boot option of its variant, or that sets its end apart, which does nothing in it."""
    commit, words = kernel.subject.commit, _guests_words(settings) if kernel.subject.variant else []
    for side, end in zip(("good", "bad"), [*ends[:1], *ends[-1:]], strict=False):
        words += _own_words(settings, side) if commit == end or kernel.subject.image else []
    return replace(kernel, warnings=(*kernel.warnings, *_ignored(kernel, settings, words)))


def check_variants(
    variants: Mapping[str, Settings], subjects: Sequence[Subject], builds: Iterable[Build]
) -> None:
    """One kernel may be older than a boot option in which the variants differ, but not all of them."""
    words = [set(_guests_words(one)) for one in variants.values()]
    starts = tuple(f"{_IGNORED}{_name_of(word)}:" for own in words for word in own ^ words[0])
    warnings = {build.subject: build.warnings for build in builds}
    for name in variants:
        first, *others = (warnings.get(one, ()) for one in subjects if one.variant == name)
        if ignored := [one for one in first if one.startswith(starts) and all(one in own for own in others)]:
            raise UsageError("; ".join(ignored) + ", so the variants cannot be compared", _ADVICE)


def unread_variables(settings: Settings, benchmark: Benchmark, sysctls: EndSysctls) -> list[str]:
    """Where nothing is booted, only the benchmark can apply the ends' boot options and sysctls."""
    differences = {
        "BISECTPERF_CMDLINE": kernel_cmdline.differences(settings.good.cmdline, settings.bad.cmdline),
        "BISECTPERF_SYSCTLS": sysctls.differences(),
    }
    if settings.guest.boots or not any(differences.values()):
        return []
    texts = [*wanted_modules.texts_of(settings, benchmark), *settings.benchmark.env.values()]
    for path, file in command_files.find(settings).items():
        if "benchmark" in file.sections and file.use != "output":
            texts.append(named_files.beginning_of(path).decode("latin-1"))
    return [name for name, own in differences.items() if own and not any(name in text for text in texts)]


def against_all_clear(builds: Iterable[Build], unread: Sequence[str] = ()) -> UsageError | None:
    """Why ends that measure alike may differ after all. `unread` is what `unread_variables` gives."""
    warnings = dict.fromkeys(warning for build in builds for warning in build.warnings)
    reasons = [f"{warning}." for warning in warnings if warning.startswith(_IGNORED)]
    advice = _ADVICE if reasons else "Choose a guest that boots, or have the benchmark apply the variable."
    reasons += [
        f"The local guest only exports ${name}, and the benchmark does not read it." for name in unread
    ]
    message = "\n".join(["the ends measure alike, but not all of their differences were tried.", *reasons])
    return UsageError(message, f"{advice} If the option does not matter, take it out.") if reasons else None


def _ignored(kernel: Kernel, settings: Settings, words: Iterable[str]) -> Iterator[str]:
    """A kernel that knows a boot option has its name in it."""
    names = dict.fromkeys(map(_name_of, words))
    can_tell = names and _has_default_config(settings) and not kernel.subject.image
    code = prebuilt.contents_of(kernel.image).replace(b"-", b"_") if can_tell else b""
    is_virtual = settings.guest.is_virtual
    threads = getattr(getattr(settings.guest, "topology", None), "threads", 1)
    for name in names:
        if is_virtual and _FOR_HARDWARE.fullmatch(name):
            yield f"{_IGNORED}{name}: a virtual machine lacks the hardware"
        elif is_virtual and name == "nosmt" and threads == 1:
            yield f"{_IGNORED}{name}: it has one thread in each core, unless you set guest.topology.threads"
        elif _NOT_FOR_THE_BENCHMARK.fullmatch(name) or ("." in name and kernel.modules.is_dir()):
            continue
        elif code and not any(name.encode() + end in code for end in (b"\0", b"=")):
            yield f"{_IGNORED}{name}: its kernel does not know it"


def _name_of(word: str) -> str:
    return kernel_cmdline.name_of(word).replace("-", "_")


def _has_default_config(settings: Settings) -> bool:
    is_default = getattr(settings.build, "config", None) == ""
    return settings.guest.boots and is_default and not (settings.good.config or settings.bad.config)


def _own_words(settings: Settings, side: str) -> list[str]:
    """The words of that end's command line that the other end lacks."""
    good, bad = (kernel_cmdline.words_of(end.cmdline) for end in (settings.good, settings.bad))
    own, other = (good, bad) if side == "good" else (bad, good)
    return [word for word in own if word not in other]


def _guests_words(settings: Settings) -> list[str]:
    return pasted_cmdline.split(getattr(settings.guest, "cmdline", ""))
