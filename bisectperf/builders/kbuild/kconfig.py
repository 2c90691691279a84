"""The kernel config that every commit starts from, and what `make oldconfig` leaves of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.options import kconfig_file
from bisectperf.options.kconfig_file import DERIVED, Options, read
from bisectperf.system import known_folders
from bisectperf.system.arch import ARCHES, Arch

if TYPE_CHECKING:
    from bisectperf.system.git.repository import Repository

# Anything else would make two builds of the same code differ, or needs files that only a distribution has.
_ALWAYS = {
    "LOCALVERSION_AUTO": "n",
    "MODULE_SIG": "n",
    "MODULE_SIG_ALL": "n",
    "MODULE_SIG_FORCE": "n",
    "SECURITY_LOCKDOWN_LSM": "n",  # selects MODULE_SIG
    "MODULE_COMPRESS": "n",
    "MODULE_COMPRESS_NONE": "y",
    "DEBUG_INFO_BTF": "n",
    "WERROR": "n",
    "SYSTEM_TRUSTED_KEYS": '""',
    "SYSTEM_REVOCATION_KEYS": '""',
}
# The same, for options that few configs have. They are set only in those.
_WHERE_PRESENT = {
    "EFI_SBAT_FILE": '""',
    "UNUSED_KSYMS_WHITELIST": '""',
    "SYSTEM_BLACKLIST_HASH_LIST": '""',
    "IMA_APPRAISE_MODSIG": "n",  # it makes a new random key for each build
}
# These ways to compress the image take a quarter of each link, where gzip takes a few seconds.
_SLOW = ("KERNEL_XZ", "KERNEL_ZSTD", "KERNEL_LZMA", "KERNEL_BZIP2")
_PREEMPTION_MODELS = {  # in this order, since a real-time kernel has one of the next two as well
    "PREEMPT_RT": "real-time",
    "PREEMPT_LAZY": "lazy",
    "PREEMPT": "full",
    "PREEMPT_VOLUNTARY": "voluntary",
    "PREEMPT_NONE": "none",
}
_TARGET = re.compile(
    r"[\w.+][\w.+-]*(def|tiny|allno|allyes|allmod)config|(def|tiny|allno|allyes|allmod)config"
)
_NAMED_AT_MOST = 12
# The option that each architecture sets. User-mode Linux sets X86_64 too, so it comes first.
_ARCH_OPTIONS = {
    **{"UML": "um", "X86_64": "x86_64", "X86_32": "i386", "PPC": "powerpc", "SUPERH": "sh"},
    **{name.upper(): name for name in ("arm64", "arm", "riscv", "s390", "mips", "loongarch", "sparc")},
    **{name.upper(): name for name in ("alpha", "arc", "csky", "ia64", "m68k", "parisc", "xtensa")},
}
# What `make savedefconfig` writes lacks that option, but has several that begin like this.
_ARCH_PREFIXES = {
    "x86_64": ("X86_",),
    "arm64": ("ARM64_", "ARM_"),
    "powerpc": ("PPC_",),
    "riscv": ("RISCV_",),
    "s390": ("S390_",),
}


@dataclass(frozen=True)
class ConfigLayers:
    """Layers of options; a later one wins."""

    name: str
    target: str  # a make target whose result, made anew for each commit, replaces `base`
    base: Options
    shipped: Options  # from kconfigs/; written for many kernel versions, as is `forced`
    wanted: Options  # from the user's own fragments and `build.options`
    forced: Options  # what the guest and the benchmark need
    repaired: Options = field(default_factory=dict)
    switched: Options = field(default_factory=dict)  # by a mixture; an empty value takes the line out
    compresses_as_given: bool = False

    @property
    def slow_compression(self) -> str:
        return next((name for name in _SLOW if self.base.get(name) == "y"), "")

    def options(self, made: Options | None = None) -> Options:
        base = made or self.base
        # Debug information changes no code, but doubles a build's time and puts its folder into the kernel.
        plain = {name: "n" for name in base if name.startswith("DEBUG_INFO") and base[name] == "y"}
        plain |= {"DEBUG_INFO_NONE": "y"} if plain else {}
        plain |= {
            name: value for name, value in _WHERE_PRESENT.items() if base.get(name, "n") not in ("n", value)
        }
        if self.slow_compression and not self.compresses_as_given:
            plain |= {self.slow_compression: "n", "KERNEL_GZIP": "y"}
        options: dict[str, str] = {}
        users = (base, plain, _ALWAYS, self.shipped, self.wanted)
        for layer in (*users, self.switched, self.forced, self.repaired):
            for name, value in layer.items():
                options.pop(name, None)  # within a choice the last line wins, so order matters
                if value or layer is not self.switched:
                    options[name] = value
        return options

    def text(self, made: Options | None = None) -> str:
        return kconfig_file.text(self.options(made))

    def changed_options(self, final: Options) -> dict[str, str]:
        """The final values of the user's options that oldconfig has changed, the single ones first."""
        meant = self.options()
        return {
            name: final.get(name, "n")
            for name in (*self.wanted, *(name for name in self.base if not DERIVED.fullmatch(name)))
            if final.get(name, "n") != meant[name] == self.wanted.get(name, self.base.get(name))
        }

    def lost_options(self, final: Options, defined: Callable[[], set[str]]) -> tuple[str, ...]:
        """A sentence for each requested option that is not in the final config. Nobody requests a mixture."""
        if self.switched:
            return ()
        asked, meant = {**self.forced, **self.wanted, **self.repaired}, self.options()
        requested = {**self.shipped, **asked}
        lost = {
            name: value
            for name, value in requested.items()
            # Some kernels insist on what kconfigs/ leaves out to save time, which is no loss to the user.
            # Linux 7 lacks the preemption models that kconfigs/ names. The report states the one in force.
            if final.get(name, "n") != value
            and (name in asked or (value != "n" and name not in _PREEMPTION_MODELS))
        }
        dropped = [
            name
            for name, value in self.base.items()
            if value in ("y", "m") and final.get(name, "n") == "n" != meant[name] and name not in requested
        ]
        known = defined() if lost or dropped else set()
        warnings = []
        for name, value in lost.items():
            if name in self.wanted and self.forced.get(name, value) != value:
                why = f"the guest needs it to be {self.forced[name]}"
            elif name in known:
                why = f"its dependencies make it {final.get(name, 'n')}"
            elif name in self.wanted:
                why = "this kernel has no such option"
            else:
                continue
            warnings.append(f"CONFIG_{name}={value} did not survive oldconfig: {why}")
        if dropped := [f"CONFIG_{name}" for name in dropped if name in known]:
            more = f" and {len(dropped) - _NAMED_AT_MOST} more" if len(dropped) > _NAMED_AT_MOST else ""
            warnings.append(
                f"From {self.name}, oldconfig dropped {', '.join(dropped[:_NAMED_AT_MOST])}{more}"
            )
        return tuple(warnings)


def preemption_model(options: Options) -> str:
    return next((model for name, model in _PREEMPTION_MODELS.items() if options.get(name) == "y"), "unknown")


def read_layers(
    config: str, fragments: Sequence[str], options: Options, folder: Path, forced: Options
) -> ConfigLayers:
    """The first three arguments are the keys of `build` with these names."""
    target, base = "", {}
    shipped: dict[str, str] = {}
    wanted: dict[str, str] = {}
    if not config:
        shipped |= read(known_folders.shipped("kconfigs") / "default.config")
    elif _TARGET.fullmatch(config) and not (folder / config).is_file():
        target = config
    else:
        others = "`running`, or a make target such as defconfig"
        base = read(_existing(config, folder, "build.config", others))
    names = sorted(path.stem for path in known_folders.shipped("kconfigs").glob("*.config"))
    for fragment in fragments:
        if fragment in names and not (folder / fragment).is_file():
            added = read(known_folders.shipped("kconfigs") / f"{fragment}.config")
            shipped |= added
            wanted = {name: value for name, value in wanted.items() if name not in added}
        else:
            wanted |= read(_existing(fragment, folder, "build.fragments", f"one of {', '.join(names)}"))
    wanted |= {name.removeprefix("CONFIG_"): _as_kconfig_value(value) for name, value in options.items()}
    name = Path(config).name or "the default config"
    return ConfigLayers(name, target, base, shipped, wanted, forced)


def check_arch(layers: ConfigLayers, arch: Arch, repository: Repository) -> None:
    """`make oldconfig` would drop another architecture's options and build some other kernel."""
    # A fragment may be written for several architectures, so it counts only if the base names none.
    named = _arches_in(layers.base) or _arches_in(layers.wanted)
    if layers.target.endswith("_defconfig"):
        listing = repository.git.run("ls-tree", "-r", "--name-only", "--full-tree", "HEAD", "arch").text
        folders = re.findall(rf"^arch/(\w+)/configs/{re.escape(layers.target)}$", listing, re.MULTILINE)
        x86 = "i386" if layers.target == "i386_defconfig" else "x86_64"
        named = [x86 if folder == "x86" else folder for folder in folders]
    elif not named:
        counts = {
            name: sum(value == "y" and option.startswith(starts) for option, value in layers.base.items())
            for name, starts in _ARCH_PREFIXES.items()
        }
        named = [] if counts[arch.name] else [name for name, count in counts.items() if count > 2]
    if named and (arch.name not in named or named[0] == "um"):
        other = f"Set `arch: {named[0]}`, or give" if named[0] in ARCHES else "Give"
        raise UsageError(
            f"the kernel config ({layers.name}) is for {named[0]}, and the kernel is built for {arch.name}",
            f"{other} a config for {arch.name}.",
        )


def _arches_in(options: Options) -> list[str]:
    return [name for option, name in _ARCH_OPTIONS.items() if options.get(option) == "y"]


def _existing(name: str, folder: Path, key: str, alternative: str) -> Path:
    try:
        path = resolve_path(name, folder)
    except ValueError as error:
        raise UsageError(f"{key}: {name}: {error}") from error
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {path}", f"Give a file, or {alternative}.")
    return path


def _as_kconfig_value(value: str) -> str:
    """A value from YAML as kconfig writes it."""
    switch = {"yes": "y", "on": "y", "true": "y", "no": "n", "off": "n", "false": "n"}
    value = switch.get(value.lower(), value)
    if re.fullmatch(r'[ymn]|-?\d+|0x[0-9a-fA-F]+|".*"', value):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
