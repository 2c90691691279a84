"""The fingerprint: all that must stay the same for samples to be comparable."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisectperf.builders import prebuilt
from bisectperf.config import Settings, command_files, input_files
from bisectperf.config_fields.section import Role, Section
from bisectperf.errors import UsageError
from bisectperf.journal import Trail
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Side, Subject
from bisectperf.options import kconfig_file, kernel_cmdline
from bisectperf.session import watched_files
from bisectperf.system import hashing, host

_WORKLOAD = ("kind", "command", "line", "args", "job", "pattern", "metric_command")  # keys of `benchmark`
_KERNEL_CONFIG = ("config", "kconfig", "fragments", "options")  # keys of `build`
_TOOLS = ("compiler", "linker", "hypervisor", "program cc", "program ld")
_COMPANIONS = "set of files that go with "
_BENCHMARK = "benchmark "  # and its name, in a suite
_ENVIRONMENT = "the inherited environment of the "


@dataclass(frozen=True)
class Changes:
    """Phrases for what differs from the conditions of a journal's samples, by who has changed it."""

    own: list[str]
    tools: list[str]  # the host's, as after an upgrade of its packages
    defaults: list[str]  # those of another release of bisectperf

    @property
    def all(self) -> list[str]:
        return [*self.own, *self.tools, *self.defaults]


def of_bisection(
    testbed: Testbed, packages: Mapping[Side, str], kernels: Collection[str] = ()
) -> dict[str, str]:
    """Of a search among ready-built `kernels`, some may come and go, but none may change."""
    if kernels:
        digests = {_COMPANIONS + path: prebuilt.digest_as_given(Path(path)) for path in kernels}
        return gather(testbed, built=False) | digests
    return gather(testbed) | _of_images({f"{side} end's package": path for side, path in packages.items()})


def of_comparison(testbeds: Mapping[str, Testbed], kernels: Mapping[str, Subject]) -> dict[str, str]:
    """The testbeds are by variant, and the kernels by the user's names for them."""
    found = _of_images({f"image {name}": kernel.image for name, kernel in kernels.items() if kernel.image})
    built = any(kernel.commit for kernel in kernels.values())
    for variant, testbed in testbeds.items():
        found |= {name + _suffix(variant): value for name, value in gather(testbed, built).items()}
    return found


def _suffix(variant: str) -> str:
    return f" of {variant}" if variant else ""


def _of_images(paths: Mapping[str, str]) -> dict[str, str]:
    found = {name: hashing.digest_file(Path(path)) for name, path in paths.items()}
    return found | {f"{_COMPANIONS}the {name}": prebuilt.digest(Path(path)) for name, path in paths.items()}


def gather(testbed: Testbed, built: bool = True) -> dict[str, str]:
    """Settings at their defaults are left out, so that a release with new keys can resume an old journal."""
    if not testbed.settings.benchmarks:
        return _shared(testbed, built) | _of_benchmark(testbed)
    if built not in testbed.shared_fingerprints:
        testbed.shared_fingerprints[built] = _shared(testbed, built)
    fingerprint = dict(testbed.shared_fingerprints[built])
    if not testbed.settings.is_suite:
        return fingerprint | _of_benchmark(testbed)
    for name in testbed.settings.benchmarks:
        fingerprint[_BENCHMARK + name] = "in the suite"
        own = _of_benchmark(testbed.of(name))
        fingerprint |= {f"{key} of {_BENCHMARK}{name}": value for key, value in own.items()}
    return fingerprint


def _shared(testbed: Testbed, built: bool) -> dict[str, str]:
    settings = testbed.settings
    fingerprint = _keys(settings, {"arch", "build", "guest"})  # the others affect no sample
    if built:
        fingerprint |= _inherited(settings, "build") | testbed.builder.fingerprint()
    guest, needs = testbed.guest.fingerprint(), testbed.needs
    if settings.benchmarks:  # a program that was missing may be installed, if the guest is otherwise the same
        guest = {f"program {name}" if name in needs.programs else name: one for name, one in guest.items()}
        parts = (sorted(needs.packages), needs.peer, sorted(needs.file_systems.items()))
        guest["set of the guest's packages, NICs and file systems"] = hashing.digest(*map(repr, parts))
    return fingerprint | _options_of_ends(testbed) | guest


def _of_benchmark(testbed: Testbed) -> dict[str, str]:
    settings, metric = testbed.settings, testbed.benchmark.metric
    fingerprint = _keys(settings, {"benchmark"}) | {"metric": f"{metric.name} ({metric.better} is better)"}
    fingerprint |= _inherited(settings, "benchmark")
    with contextlib.suppress(*[UsageError] * (settings.benchmark_name in testbed.unusable)):
        fingerprint |= testbed.benchmark.fingerprint()
    return fingerprint


def _keys(settings: Settings, sections: set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in settings.model_dump(mode="json", include=sections, exclude_defaults=True).items():
        if isinstance(section := getattr(settings, name), Section):
            for role in (Role.CHANGES_NO_RESULT, Role.COUNTS_BY_CONTENT):
                value = section.without(role, value)
        _flatten(name, value, found)
    return found


def _inherited(settings: Settings, section: str) -> dict[str, str]:
    if not (variables := command_files.Search(settings).inherited_variables(section)):
        return {}
    known = (f"{key} (hash {hashing.digest(one)[:6]})" for key, one in variables.items() if one)
    return {_ENVIRONMENT + section: ", ".join(known) or "empty"}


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


def workload(testbed: Testbed) -> str:
    """Where two variants differ in this, they run different benchmarks, whose numbers do not compare."""
    return "".join(one.model_dump_json(include=set(_WORKLOAD)) for one in testbed.settings.measured)


def changes(earlier: Trail, now: Mapping[str, str], testbeds: Mapping[str, Testbed]) -> Changes:
    phrases = differences(earlier.start.inputs, now)
    tools: set[str] = set()
    defaults: set[str] = set()
    guests = []
    for variant, testbed in testbeds.items():
        tools |= {name + _suffix(variant) for name in _tools_of(testbed)}
        benchmark = testbed.settings.benchmark
        if earlier.start.may_be_timed and benchmark.runs_as_written and not benchmark.metric:
            for name in {f"metric{_suffix(variant)}", *(tools - earlier.start.inputs.keys())}:
                phrases.pop(name, None)  # the line's tool may have become known since
        defaults.add(f"repairs of every commit{_suffix(variant)}")
        config = f"kernel config{_suffix(variant)}"
        if config in phrases and _has_its_kernel_config(earlier, testbed.settings):
            defaults.add(config)
        if setup := earlier.guests.get(variant):
            choices = testbed.guest.default_choices()
            guests += [f"the guest's {name}" for name in choices if setup.choices.get(name) != choices[name]]
    tools |= {name for name in phrases if name.startswith("compiler of ")}
    edited = watched_files.edited(earlier, next(iter(testbeds.values())).settings)
    own = [phrase for name, phrase in phrases.items() if name not in tools | defaults]
    return Changes(
        own=[*own, *(f"{name} has changed" for name in edited)],
        tools=[phrase for name, phrase in phrases.items() if name in tools],
        defaults=[*(f"the {name}" for name in phrases if name in defaults), *dict.fromkeys(guests)],
    )


def _tools_of(testbed: Testbed) -> list[str]:
    """The names in its fingerprint that stand for programs of the host's distribution."""
    own = {Path(name).name for name in testbed.settings.guest.programs}
    programs = {name for one in testbed.members.values() for name in one.benchmark.requirements.all_programs}
    paths = {name: host.find_program(name) for name in programs}
    names = [name for name, path in paths.items() if path and host.is_of_the_system(path)]
    return [*_TOOLS, *(key for name in names if name not in own for key in (name, f"program {name}"))]


def _has_its_kernel_config(earlier: Trail, settings: Settings) -> bool:
    """Tells whether the user's part of the kernel config is as it was, by the copies of its files."""
    then, now = earlier.invocations[-1].settings["build"], settings.build.model_dump(mode="json")
    names = earlier.inputs.files if earlier.inputs else ()
    copies = [path for name in names if (path := (earlier.folder or Path()) / name).is_file()]
    entries = (entry for entry in input_files.entries(settings) if entry.role.in_reports)
    users = {*settings.build.model_dump(include={"config"}).values(), *now.get("fragments", ())}
    paths = [entry.path for entry in entries if entry.names_file and entry.value in users]
    paths += filter(None, [settings.good.config])
    kept = set(map(hashing.digest_file, copies))
    same_keys = all(then.get(key, now.get(key)) == now.get(key) for key in _KERNEL_CONFIG)
    return same_keys and all(hashing.digest_file(path) in kept for path in paths)


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """A phrase for each difference between two fingerprints, by its name."""
    found = {
        name: f"the {name} {'is new' if name in now else 'is gone'}"
        for name in sorted(before.keys() ^ now.keys())
        if name.startswith(_BENCHMARK)
    }
    of_those = tuple(found)
    for name in dict.fromkeys([*before, *now]):
        if name.endswith(of_those):
            continue
        if name.startswith(("program ", _COMPANIONS, _ENVIRONMENT)) and not (name in before and name in now):
            continue  # they follow from the settings, and releases differ in which of them they look at
        old, new = before.get(name, "the default"), now.get(name, "the default")
        if name == "metric" or name.startswith(f"metric of {_BENCHMARK}"):
            # Which way is better changes no sample.
            old, new = (re.sub(r" \(\w+ is better\)$", "", text) for text in (old, new))
        if old != new:
            is_hash = any(re.fullmatch(r"[0-9a-f]{64}", value) for value in (old, new))
            found[name] = f"the {name} has changed" if is_hash else f"{name} was {old} and is now {new}"
    return found


def _flatten(key: str, value: Any, into: dict[str, str]) -> None:
    if isinstance(value, dict):
        for name, inner in value.items():
            _flatten(f"{key}.{name}", inner, into)
    else:
        into[key] = value if isinstance(value, str) else json.dumps(value)
