"""What must stay the same for samples to be comparable."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from bisectperf.testbed.testbed import Testbed

# Limits change no result. Files count by their contents, which their readers report.
_FREE = {
    "build": {"timeout", "jobs", "min_free", "incremental", "ccache", "cache_size"}
    | {"config", "fragments", "options", "patches"},
    "guest": {"boot_timeout", "qemu", "ssh_config", "power_cycle"},
    "benchmark": {"timeout", "setup_timeout", "may_destroy", "job", "files"},
}


def gather(testbed: Testbed, built: bool = True) -> dict[str, str]:
    """Settings at their defaults are left out, so that a release with new keys can resume an old journal."""
    inputs: dict[str, str] = testbed.settings.model_dump(include={"arch"}, exclude_defaults=True)
    for name, free in _FREE.items():
        section = getattr(testbed.settings, name).model_dump(mode="json", exclude=free, exclude_defaults=True)
        _flatten(name, section, inputs)
    for key in ("benchmark.metric", "benchmark.better"):
        inputs.pop(key, None)
    metric = testbed.benchmark.metric
    inputs["metric"] = f"{metric.name} ({metric.better} is better)"
    return (
        inputs
        | (testbed.builder.inputs() if built else {})
        | testbed.guest.inputs()
        | testbed.benchmark.inputs()
    )


def conditions(testbed: Testbed) -> str:
    """All but the build: where this and the kernel are equal, the same thing is measured."""
    found = {
        name: value for name, value in gather(testbed, built=False).items() if not name.startswith("build.")
    }
    return json.dumps(found, sort_keys=True)


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    found = []
    for name in dict.fromkeys([*before, *now]):
        old, new = before.get(name, "the default"), now.get(name, "the default")
        if name == "metric":  # which way is better changes no sample
            old, new = (re.sub(r" \(\w+ is better\)$", "", text) for text in (old, new))
        if old != new:
            is_hash = any(re.fullmatch(r"[0-9a-f]{64}", value) for value in (old, new))
            found.append(f"the {name} has changed" if is_hash else f"{name} was {old} and is now {new}")
    return found


def _flatten(key: str, value: Any, into: dict[str, str]) -> None:
    if isinstance(value, dict):
        for name, inner in value.items():
            _flatten(f"{key}.{name}", inner, into)
    else:
        into[key] = value if isinstance(value, str) else json.dumps(value)
