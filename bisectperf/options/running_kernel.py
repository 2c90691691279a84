"""Guesses which config options matter most to the running kernel, and which change nothing in it.

It goes by names, so that it also works for a package without its source. So it may only put options in
order, and must never rule one out.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from bisectperf.options.kconfig_file import DERIVED, Options, identities

_ONLY_A_TEXT = re.compile(r"LOCALVERSION|BUILD_SALT|DEFAULT_HOSTNAME|\w+_VERSION_TEXT|VERSION_SIGNATURE")
_OF_THE_CORE = re.compile(
    r"PREEMPT|HZ|SCHED|RCU|IDLE|LRU_GEN|HUGEPAGE|NUMA|SL[AUO]B|ZSWAP|MEMCG|MITIGATION|RETPOLINE|ISOLATION|IBT"
    r"|^INIT_(ON|STACK)|HARDENED|SAN$|^DEBUG_|LOCKDEP|^DEFAULT_|IOMMU_DEFAULT"
)


def ranking(configs: Collection[Options]) -> Callable[[str], tuple[bool, ...]]:
    """A sort key for the names of options. Real changes in the core of the kernel come first."""
    identity = identities(configs)
    by_identity = [{identity[name]: value for name, value in config.items()} for config in configs]

    def rank(name: str) -> tuple[bool, ...]:
        values = {config.get(identity.get(name, name)) for config in by_identity}
        # One that some kernel does not know may only have been added, dropped or renamed.
        return None in values, values == {"y", "m"}, not _OF_THE_CORE.search(name)

    return rank


def unused_options(configs: Sequence[Options], modules: Collection[str]) -> set[str]:
    """The options of modules that were not loaded, their sub-options, and those that nobody sets."""
    names = {name for config in configs for name in config}
    loaded = [set(module.upper().replace("-", "_").split("_")) - {"MOD"} for module in modules]
    not_loaded = {
        name
        for name in names
        if {config.get(name, "n") for config in configs} - {"n"} == {"m"}
        and not any(words.issubset(name.split("_")) for words in loaded)
    }

    def is_part_of_one(name: str) -> bool:
        is_module = any(config.get(name) == "m" for config in configs)
        prefixes = (name[: match.start()] for match in re.finditer("_", name))
        return not is_module and not not_loaded.isdisjoint(prefixes)

    unset_by_people = {name for name in names if DERIVED.fullmatch(name) or _ONLY_A_TEXT.fullmatch(name)}
    return not_loaded | unset_by_people | set(filter(is_part_of_one, names))
