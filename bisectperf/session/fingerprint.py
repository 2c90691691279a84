"""The fingerprint: all that must stay the same for samples to be comparable."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from bisectperf.config_fields.roles import Role
from bisectperf.config_fields.section import Section
from bisectperf.options import kconfig_file, kernel_cmdline
from bisectperf.system import hashing
from bisectperf.testbed.testbed import Testbed

_SECTIONS = {"arch", "build", "guest", "benchmark"}  # the others affect no sample


def gather(testbed: Testbed, built: bool = True) -> dict[str, str]:
    """Settings at their defaults are left out, so that a release with new keys can resume an old journal."""
    settings, metric = testbed.settings, testbed.benchmark.metric
    fingerprint: dict[str, str] = {}
    for name, value in settings.model_dump(mode="json", include=_SECTIONS, exclude_defaults=True).items():
        if isinstance(section := getattr(settings, name), Section):
            for role in (Role.CHANGES_NO_RESULT, Role.COUNTS_BY_CONTENT):
                value = section.without(role, value)
        _flatten(name, value, fingerprint)
    fingerprint["metric"] = f"{metric.name} ({metric.better} is better)"
    if built:
        fingerprint |= testbed.builder.fingerprint()
    return (
        fingerprint
        | _options_of_ends(testbed)
        | testbed.guest.fingerprint()
        | testbed.benchmark.fingerprint()
    )


def _options_of_ends(testbed: Testbed) -> dict[str, str]:
    settings, sysctls, found = testbed.settings, testbed.sysctls, {}
    for side, end, own in (("old", settings.good, sysctls.old), ("new", settings.bad, sysctls.new)):
        parts = (kconfig_file.read(end.config) if end.config else {}, kernel_cmdline.parse(end.cmdline), own)
        if any(parts):
            found[f"set of the {side} end's options"] = hashing.digest(*map(repr, parts))
    return found


def conditions(testbed: Testbed) -> str:
    """The fingerprint without the build. Where this and the kernel are equal, the same is measured."""
    found = {
        name: value for name, value in gather(testbed, built=False).items() if not name.startswith("build.")
    }
    return json.dumps(found, sort_keys=True)


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A phrase for each difference between two fingerprints."""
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
