"""The config options without which a kernel cannot be profiled."""

from __future__ import annotations

from collections.abc import Mapping


def names_functions(config: Mapping[str, str]) -> bool:
    """Whether a profile of an own build can at least name the function that each sample lies in."""
    return config.get("PERF_EVENTS") == "y" and (
        config.get("KALLSYMS") == "y" or config.get("RANDOMIZE_BASE") != "y"
    )


def missing(config: Mapping[str, str], has_system_map: bool) -> dict[str, str]:
    """The options to set, with their values. Names are without CONFIG_."""

    def has(name: str) -> bool:
        return config.get(name) == "y"

    found = {} if has("PERF_EVENTS") else {"PERF_EVENTS": "y"}
    if not has("KALLSYMS") and (has("MODULES") or has("RANDOMIZE_BASE") or not has_system_map):
        found["KALLSYMS"] = "y"
    if has("UNWINDER_GUESS"):  # it takes every address on the stack for a caller
        found |= {"UNWINDER_GUESS": "n", "UNWINDER_ORC": "y"}
    elif has("X86") and not (has("UNWINDER_ORC") or has("FRAME_POINTER")):  # before Linux 4.14
        found |= {"DEBUG_KERNEL": "y", "FRAME_POINTER": "y"}
    return found
