"""Asks the kernel's own Kconfig in which options two configs really differ.

`make oldconfig` gives the config that each of them results in. `make savedefconfig` then keeps only the
options that a person has to set, and drops those that are selected, derived or at their defaults.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from bisectperf.builders.kbuild import kconfig
from bisectperf.builders.kbuild.toolchain import Make
from bisectperf.errors import HostError
from bisectperf.model import OptionDifferences
from bisectperf.options import kconfig_file
from bisectperf.options.kconfig_file import Options
from bisectperf.system import files
from bisectperf.system.git.command import Git

_TRIES = 3


def configure(make: Make, layers: kconfig.ConfigLayers) -> tuple[Options, Options]:
    """Writes the .config. Returns the options that went into `make oldconfig`, and those that came out."""
    config, made = make.objects / ".config", None
    make.objects.mkdir(exist_ok=True)
    if layers.target:
        files.remove(config)
        make(layers.target)
        made = kconfig_file.read(config)
    config.write_text(layers.text(made))
    make("oldconfig")
    return layers.options(made), kconfig_file.read(config)


def find(make: Make, git: Git, old: kconfig.ConfigLayers, new: kconfig.ConfigLayers) -> OptionDifferences:
    (given, before), set_before = configure(make, old), _set_by_a_person(make)
    (given_after, after), set_after = configure(make, new), _set_by_a_person(make)
    as_written = kconfig_file.differing(old.base, new.base) if old.base and new.base else []
    alike = tuple(f"CONFIG_{name}" for name in as_written if given.get(name) == given_after.get(name))
    if not kconfig_file.differing(before, after):
        return OptionDifferences(set_alike=alike)
    explicit, choices = set_before | set_after, _choices(git)
    for _ in range(_TRIES):  # with all options switched, the old end must become the new end exactly
        differences = _differences(given, before, after, explicit, choices)
        switched = kconfig_file.layer_of(differences.settings_for(differences.options))
        missed = kconfig_file.differing(configure(make, replace(old, switched=switched))[1], after)
        if not missed:
            return replace(differences, set_alike=alike)
        explicit.update(missed)
    raise HostError(
        f"Kconfig does not let the options of {old.name} be turned into those of {new.name}: "
        f"CONFIG_{missed[0]} stays different",
        "Give that option one value for both ends, in build.options.",
    )


def _set_by_a_person(make: Make) -> set[str]:
    make("savedefconfig")
    return set(kconfig_file.read_built(make.objects / "defconfig"))


def _differences(
    given: Options, before: Options, after: Options, explicit: Collection[str], choices: Mapping[str, str]
) -> OptionDifferences:
    groups: dict[str, list[str]] = {}
    for name in kconfig_file.differing(before, after):
        groups.setdefault(choices.get(name, name), []).append(name)
    chosen = [names for names in groups.values() if any(name in explicit for name in names)]
    following = [name for names in groups.values() if names not in chosen for name in names]
    common = {name: "" for name in following if name in given}
    for name in sorted({*explicit, *(name for names in chosen for name in names)}):
        if (value := kconfig_file.value_in(before, after, name)) != given.get(name, ""):
            common[name] = value
    return OptionDifferences(
        tuple(kconfig_file.option(names, before, after) for names in chosen),
        tuple(kconfig_file.setting(name, value) for name, value in common.items()),
    )


def _choices(git: Git) -> dict[str, str]:
    """For each member of a choice, its first member."""
    pattern = r"^[[:space:]]*(choice|endchoice|config[[:space:]]+[[:alnum:]_]+)[[:space:]]*(#.*)?$"
    lines = git.run("grep", "-h", "-E", pattern, "--", "*Kconfig*", ":!scripts/*").text
    blocks = re.findall(r"^\s*choice\b(.*?)^\s*endchoice\b", lines, re.MULTILINE | re.DOTALL)
    members = [re.findall(r"^\s*config\s+(\w+)", block, re.MULTILINE) for block in blocks]
    return {name: names[0] for names in members for name in names}
