"""Which of stress-ng's options start a stressor, and what the stressors need of the kernel."""

from __future__ import annotations

from bisectperf.bench.tools.options import Options

SHORT = {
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


def is_stressor(name: str) -> bool:
    """`name` is that of a long option with a value, without the leading hyphens."""
    if "-" in name:
        return name in _WITH_HYPHEN.split()
    return name not in _GENERAL.split() and (name == "fstat" or not name.endswith("stat"))


def named_in(options: Options) -> list[str]:
    return [
        SHORT.get(option.name, option.name[2:])
        for option in options.all
        if option.value is not None
        and (option.name in SHORT or (option.name.startswith("--") and is_stressor(option.name[2:])))
    ]


def kconfig(options: Options) -> str:
    needs = [_KCONFIG.get(name, "") for name in named_in(options)]
    needs += [_KCONFIG_BY_VALUE.get(option.value or "", "") for option in options.all]
    return " ".join(dict.fromkeys(" ".join(needs).split()))
