"""stress-ng: the bogo operations per second of real time, for each stressor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from bisectperf.bench.base import (
    SEVERAL_RUNS,
    BadOutput,
    HostsToolRefuses,
    RunFailed,
    must_agree,
    rate,
    refuse_several,
)
from bisectperf.bench.tools.base import DEFAULT_S, REPORT_FILE, ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.config_fields.units import SECONDS
from bisectperf.errors import UsageError
from bisectperf.system import host, process
from bisectperf.system.machine import STEP_TIMEOUT_S

_SHORT_STRESSORS = {
    "-B": "bigheap", "-C": "cache", "-c": "cpu", "-D": "dentry", "-d": "hdd", "-F": "fallocate", "-f": "fork",
    "-i": "io", "-m": "vm", "-o": "open", "-P": "poll", "-p": "pipe", "-R": "rename", "-S": "sock",
    "-s": "switch", "-T": "timer", "-u": "urandom", "-y": "yield",
}  # fmt: skip
# The options of one word that take a value and are no stressors, besides those that end in `stat`.
_GENERAL = """
    all backoff class dentries exclude job mbind parallel pause permute random resctrl sched seed sequential
    status taskset timeout with yaml
"""
# Other names with a hyphen are settings, such as vm-bytes.
_WITH_HYPHEN = """
    af-alg bad-altstack bad-ioctl bind-mount copy-file cpu-online cpu-sched dev-shm easy-opcode eth-sniff
    exit-group far-branch fd-abuse fd-fork fd-race file-ioctl fp-error fp-misc fp-subnormal icmp-flood
    idle-page inode-flags io-uring ipsec-mb llc-affinity matrix-3d min-nanosleep monte-carlo netlink-proc
    netlink-task oom-pipe ping-sock prio-inv priv-instr ptr-chase race-sched ring-pipe sem-sysv shm-sysv
    spec-rollback sync-file time-warp tlb-numa tlb-shootdown udp-flood vm-addr vm-rw vm-segv vm-splice
"""
_CRYPTO_SOCKETS = "CRYPTO CRYPTO_USER_API_HASH CRYPTO_USER_API_SKCIPHER CRYPTO_USER_API_AEAD"
_NAMESPACES = "NAMESPACES UTS_NS IPC_NS PID_NS NET_NS USER_NS"
_KCONFIG = {
    "acct": "BSD_PROCESS_ACCT",
    "acl": "EXT4_FS_POSIX_ACL",
    "af-alg": f"{_CRYPTO_SOCKETS} CRYPTO_AES CRYPTO_CBC CRYPTO_SHA256",
    "bind-mount": _NAMESPACES,
    "cgroup": "CGROUPS",
    "clone": _NAMESPACES,
    "dccp": "IP_DCCP",
    "dnotify": "DNOTIFY",
    "eth-sniff": "PACKET",
    "fanotify": "FANOTIFY",
    "handle": "FHANDLE",
    "hugepage": "HUGETLBFS",
    "idle-page": "IDLE_PAGE_TRACKING",
    "inotify": "INOTIFY_USER",
    "io-uring": "IO_URING",
    "ioport": "X86_IOPL_IOPERM",
    "kcmp": "KCMP",
    "key": "KEYS",
    "landlock": "SECURITY SECURITY_LANDLOCK",
    "loop": "BLK_DEV_LOOP",
    "membarrier": "MEMBARRIER",
    "mmaphuge": "HUGETLBFS",
    "mq": "POSIX_MQUEUE",
    "netlink-proc": "CONNECTOR PROC_EVENTS",
    "netlink-task": "TASKSTATS",
    "numa": "SMP NUMA MIGRATION",
    "numacopy": "SMP NUMA MIGRATION",
    "pageswap": "SWAP",
    "physpage": "PROC_PAGE_MONITOR",
    "rawpkt": "PACKET",
    "rseq": "RSEQ",
    "sctp": "IP_SCTP",
    "seccomp": "SECCOMP",
    "sockdiag": "UNIX_DIAG",
    "swap": "SWAP",
    "tlb-numa": "SMP NUMA MIGRATION",
    "tun": "TUN",
    "unshare": _NAMESPACES,
    "userfaultfd": "USERFAULTFD",
    "vm-rw": "CROSS_MEMORY_ATTACH",
}
_KCONFIG_BY_VALUE = {"ipv6": "IPV6", "mptcp": "MPTCP", "mq": "POSIX_MQUEUE"}  # as in --sock-domain ipv6

_SHORT_WITH_VALUE = (*_SHORT_STRESSORS, "-a", "-b", "-I", "-j", "-L", "-l", "-r", "-t", "-w", "-x", "-Y")
_HIDING = ("-q", "--quiet", "-Y", "--yaml", "-L", "--log-file", "--log-brief", "--skip-silent")
_OF_MANY = ("-a", "--all", "--parallel", "--seq", "--sequential", "--permute", "-r", "--random")
_TIMEOUT = ("-t", "--timeout")
_SECONDS = SECONDS | {"w": 7 * SECONDS["d"], "y": 365 * SECONDS["d"]}
# Some versions accept these, but leave them out of their usage.
_UNLISTED = "iostat log-lockless no-oom-adjust prctl rlimit stderr stdout thermalstat vmstat"

_SIGN = re.compile(r"stress-ng: +(?:[\d:.]+ +)?(?:info|metrc|fail): |stress-ng-version:|stressor +bogo ops ")
_N = r"(\d{1,20}\.\d{2,6}(?:e[-+]\d\d)?)"
_ROW = re.compile(rf"(?<!\S)([a-z][\w-]*) (\d{{1,20}}) {_N} {_N} {_N} {_N} \d", re.ASCII)
_YAML_ROW = re.compile(
    rf"- stressor: ([\w-]+) bogo-ops: (\d{{1,20}}) \S+ \S+ bogo-ops-per-second-real-time: {_N} "
    rf"wall-clock-time: {_N} ",
    re.ASCII,
)
_FAILURE = re.compile(
    r"stress-ng: (?:[\d:.]+ )?fail: |unsuccessful run completed|finished prematurely|aborted early"
    r"|metrics are untrustworthy|\] (?:failed|metrics untrustworthy): [1-9]"
)
_SKIP = re.compile(r"stressor will be skipped|[Ss]kipping (?:the )?stressor|\] skipped: [1-9]")


def _options(words: Sequence[str]) -> Options:
    """stress-ng takes nothing but options, so any other word is the value of the option before it."""
    long = [word for word, after in pairwise(words) if word[:2] == "--" and not re.match(r"-\D", after)]
    return Options(words, [*_SHORT_WITH_VALUE, *long])


class StressNg(ToolBenchmark):
    name = program = "stress-ng"
    sign = _SIGN
    version_flag = "--version"

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = _options(words)
        if options.has("-h", "--help", "-V", "--version", "--stressors", "--verifiable"):
            return None
        if options.has("-n", "--dry-run"):
            raise UsageError("with --dry-run, stress-ng measures nothing", "Take it out of the line.")
        names = _stressors_in(options)
        hint = "Name the stressor whose result changed, as in `stress-ng --pipe 4 --timeout 10`."
        if options.has(*_OF_MANY):
            raise UsageError(
                "the line has stress-ng choose its stressors, so it gives no single figure", hint
            )
        if not names and not any(option.value and option.name not in _TIMEOUT for option in options.all):
            raise UsageError("the line names no stressor of stress-ng", hint)
        if len(set(names)) < len(names):
            raise UsageError(
                "the line names a stressor twice, and stress-ng reports both under one name", hint
            )

        is_counted = bool(names) and all(options.value(f"--{name}-ops").strip("0") for name in names)
        timeout, arguments = options.value(*_TIMEOUT).lower(), options.without(*_HIDING)
        if not is_counted and re.fullmatch("0*[a-z]?", timeout):
            timeout = str(DEFAULT_S)
            arguments = [*options.without(*_HIDING, *_TIMEOUT), "--timeout", timeout]
        if not options.has("-M", "--metrics", "--metrics-brief"):
            arguments.append("--metrics-brief")
        length = None if is_counted else re.fullmatch(r"(\d{1,9})([smhdwy]?)", timeout)
        return ToolRun(
            [*arguments, "--yaml", REPORT_FILE],
            [rate(name, "ops/s") for name in ("ops", *(f"{name}.ops" for name in names))],
            other_metrics="" if names else r"[a-z][a-z\d-]*\.ops",  # as when a job file names the stressors
            kconfig=_kconfig(options),
            directories=tuple(
                path for path in options.values("--temp-path") if re.fullmatch("/[^$`]*", path)
            ),
            expected_s=float(length[1]) * _SECONDS[length[2] or "s"] if length else None,
            length_flag="--timeout",
            leaves_files=options.has("--keep-files"),
        )

    def check(self) -> None:
        is_hosts_copy = self._context.has_hosts_programs and "/" not in self._call.program
        if is_hosts_copy and (path := host.find_program(self._call.name)):
            usage = process.run([path, "--help"], timeout_s=STEP_TIMEOUT_S).all_text
            check_options(self._run.arguments, usage)

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        text = " ".join(text.split()) + " "
        for pattern, what in ((_FAILURE, "failed"), (_SKIP, "skipped a stressor")):
            if found := pattern.search(text):
                start = max(text.rfind("stress-ng: ", 0, found.end()), found.start() - 150, 0)
                message = re.split(r" stress-ng: | --- ", text[start : start + 250])[0]
                raise RunFailed(f"stress-ng {what}: {message.strip()}")
        refuse_several(text, "dispatching hogs:", "stressor bogo ops", "stress-ng-version:")
        has_yaml = "system-info:" in text or "- stressor:" in text
        if ("dispatching hogs:" in text and "run completed in" not in text) or (
            has_yaml and (" ... " not in text.rpartition("- stressor:")[2] or "- stressor:" not in text)
        ):
            raise BadOutput("stress-ng's report is cut short, or has no stressor that completed an operation")

        table = _rates([(name, count, per_s, time) for name, count, time, _, _, per_s in _ROW.findall(text)])
        rates = _rates(_YAML_ROW.findall(text)) if has_yaml else table
        if not rates:
            raise BadOutput(
                "stress-ng's output has no table of metrics, which it prints with --metrics-brief"
            )
        started = re.search(r"dispatching hogs:((?: \d+ [\w-]+,?)*)", text)
        for name in [*re.findall(r"\d+ ([\w-]+)", started[1].replace("_", "-") if started else ""), *table]:
            if name not in rates:
                raise BadOutput(f"stress-ng's output has no figure for the stressor {name}")
            must_agree(f"{name}.ops", rates[name], table.get(name, rates[name]), slack=0.005)
        return {"ops": next(iter(rates.values()))} | {f"{name}.ops": value for name, value in rates.items()}


def _is_stressor(name: str) -> bool:
    """`name` is that of a long option with a value, without the leading hyphens."""
    if "-" in name:
        return name in _WITH_HYPHEN.split()
    return name not in _GENERAL.split() and (name == "fstat" or not name.endswith("stat"))


def _stressors_in(options: Options) -> list[str]:
    return [
        _SHORT_STRESSORS.get(option.name, option.name[2:])
        for option in options.all
        if option.value is not None
        and (
            option.name in _SHORT_STRESSORS
            or (option.name.startswith("--") and _is_stressor(option.name[2:]))
        )
    ]


def _kconfig(options: Options) -> str:
    needs = [_KCONFIG.get(name, "") for name in _stressors_in(options)]
    needs += [_KCONFIG_BY_VALUE.get(option.value or "", "") for option in options.all]
    return " ".join(dict.fromkeys(" ".join(needs).split()))


def check_options(arguments: Sequence[str], usage: str) -> None:
    """Every version's usage omits some settings of its stressors, so those of a listed stressor pass."""
    listed = {*re.findall(r"--([a-z][\w-]*)", usage), *_UNLISTED.split()}
    if "timeout" not in listed:
        return
    for name in (option.name[2:] for option in _options(arguments).all if option.name.startswith("--")):
        is_setting = not _is_stressor(name) and any(name.startswith(f"{one}-") for one in listed)
        if not is_setting and not any(one.startswith(name) for one in listed):
            raise HostsToolRefuses(
                f"this host's stress-ng has no option --{name}",
                "If it is spelled correctly, build a newer stress-ng and give its path in the line.",
            )


def _rates(rows: Sequence[tuple[str, str, str, str]]) -> dict[str, float]:
    rates: dict[str, float] = {}
    for printed_name, count, printed_rate, printed_s in rows:
        name, per_s, time_s = printed_name.replace("_", "-"), float(printed_rate), float(printed_s)
        if name in rates:
            raise BadOutput(SEVERAL_RUNS)
        if not int(count) or not per_s:
            raise BadOutput(f"stress-ng's stressor {name} completed no operation, or too few for a rate")
        must_agree(f"the count of {name}", int(count), per_s * time_s, slack=0.005 * (per_s + time_s))
        rates[name] = per_s
    return rates
