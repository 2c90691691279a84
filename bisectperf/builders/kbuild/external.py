"""Builds the folders of `build.external_modules` against a kernel, each time from a fresh copy."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.builders.kbuild import modules
from bisectperf.builders.kbuild.toolchain import Make, MakeFailed
from bisectperf.built_kernel import EXTERNAL_MODULES
from bisectperf.errors import CommitError, SetupChanged, UsageError
from bisectperf.system import error_lines, files, hashing, host, process, text_files

OPTIONS = {"MODULES": "y", "TRIM_UNUSED_KSYMS": "n"}
_SCRIPT = Path(__file__).with_name("external.sh")
_NO_SOURCE = re.compile(r".*\.(ko|mod|mod\.c)|Module\.symvers|modules\.order|bisectperf\.yaml")
# A module's makefile finds the kernel in its own way, often as /lib/modules/$(uname -r)/build, and knows
# nothing of our toolchain. So this stands first in $PATH, and takes any folder outside `top` for the kernel.
_MAKE = """\
#!/usr/bin/env bash
words=("$@") others=() folder=.
while (($#)); do
    case $1 in
        -C | --directory) folder=$2; shift ;;
        -C*) folder=${{1#-C}} ;;
        --directory=*) folder=${{1#*=}} ;;
        *) others+=("$1") ;;
    esac
    shift
done
[[ $(realpath -m "$folder") == "$(realpath {top})"/* ]] && exec -a make "$BISECTPERF_MAKE" "${{words[@]}}"
exec "$BISECTPERF_MAKE" "${{others[@]}}" {kbuild}
"""


@dataclass(frozen=True)
class Source:
    """One of the user's folders, as it was when the work began."""

    folder: Path
    contents: Mapping[Path, str]  # the hash of each file, and an empty text for each folder

    @staticmethod
    def read(folder: Path, others: Iterable[Path]) -> Source:
        """`others` are folders that must not be part of it, such as the kernel's tree."""

        def refused(why: str, hint: str) -> UsageError:
            return UsageError(f"build.external_modules: {folder} {why}", hint)

        hint = "Name a folder with a dkms.conf, or with a Kbuild or Makefile that sets obj-m."
        if not folder.is_dir():
            raise refused("is no folder" if folder.exists() else "does not exist", hint)
        makefiles = (path for name in ("Kbuild", "Makefile") if (path := folder / name).is_file())
        if (conf := folder / "dkms.conf").is_file():
            if mistake := _mistake_in(text_files.read_text(conf, "dkms.conf")):
                raise refused(f"has a dkms.conf that is not valid: {mistake}", "")
        elif not any(re.search(r"\bobj-|\binclude\s", path.read_text("latin-1")) for path in makefiles):
            raise refused("has no dkms.conf and no kbuild makefile", hint)
        for other in (path.resolve() for path in others):
            if other.is_relative_to(top := folder.resolve()) and "/." not in str(other)[len(str(top)) :]:
                raise refused(f"holds {other}", "Give the module's source a folder of its own.")
        try:
            found = {path: hashing.digest_file(path) if path.is_file() else "" for path in _walk(folder)}
        except OSError as error:
            raise refused(f"cannot be read: {error.filename}: {error.strerror}", "") from error
        return Source(folder, {path.relative_to(folder): digest for path, digest in found.items()})

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def digest(self) -> str:
        return hashing.digest(*(f"{path} {digest}" for path, digest in self.contents.items() if digest))

    def copy_to(self, folder: Path) -> None:
        """The copy has no links, so no build can write to the original. Autotools need the files' times."""
        folder.mkdir()
        for name, digest in self.contents.items():
            original, copy = self.folder / name, folder / name
            if not digest:
                copy.mkdir()
            elif original.is_file() and hashing.digest_file(Path(shutil.copy2(original, copy))) == digest:
                copy.chmod(copy.stat().st_mode & 0o777 | 0o600)
            else:
                raise SetupChanged(
                    f"{original} has been edited, so new results would not be comparable",
                    "Undo the change and resume, or start over with `resume --restart`.",
                )
        if (conf := folder / "dkms.conf").is_file():
            conf.write_text(text_files.read_text(conf, "dkms.conf"), "utf-8")


def _mistake_in(dkms_conf: str) -> str:
    """Without running it, since it may read the kernel's files."""
    host.require_programs(["bash"])
    result = process.run(["bash", "-n", "-O", "extglob"], stdin=dkms_conf.encode(), timeout_s=60)
    if not result.ok:
        return error_lines.explain(result)
    reads_more = re.search(r"(?m)^\s*(source|\.)\s", dkms_conf)
    unset = (name for name in ("PACKAGE_NAME", "PACKAGE_VERSION") if not re.search(rf"{name}=\S", dkms_conf))
    return "" if reads_more else next((f"it does not set {name}" for name in unset), "")


def _walk(folder: Path) -> Iterator[Path]:
    """It follows links, and leaves out hidden folders and what kbuild has made for another kernel."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            # kbuild keeps a record of all that it makes. A vendor's object comes with none, or an empty one.
            record = path if path.match(".*.cmd") else path.with_name(f".{path.name}.cmd")
            is_made = path.suffix in (".o", ".a", ".cmd") and record.is_file() and record.stat().st_size
            if not (is_made or _NO_SOURCE.fullmatch(path.name)):
                yield path
        elif path.is_dir() and path.name[0] != "." and not folder.resolve().is_relative_to(path.resolve()):
            yield path
            yield from _walk(path)


@dataclass(frozen=True)
class ExternalBuild:
    sources: Sequence[Source]
    folder: Path  # for the copies and their objects

    def __bool__(self) -> bool:
        return bool(self.sources)

    def run(
        self, make: Make, watch: Callable[[bytes], None], providing: Callable[[list[str]], set[str]]
    ) -> set[str]:
        """If `providing` has modules of the kernel for undefined symbols, it stops and returns those."""
        wrapper = files.make_empty_folder(files.make_empty_folder(self.folder) / "bin") / "make"
        kbuild = shlex.join(make.argv()[len(make.toolchain.prefix) + 1 :])
        wrapper.write_text(_MAKE.format(top=shlex.quote(str(self.folder)), kbuild=kbuild))
        wrapper.chmod(0o755)
        shutil.copyfile(_SCRIPT, self.folder / _SCRIPT.name)  # a container sees only the work folder
        for number, source in enumerate(self.sources, 1):
            source.copy_to(self.folder / str(number))
        for number, source in enumerate(self.sources, 1):
            output, failed = self._build(make, number, watch)
            if more := providing(undefined := modules.UNDEFINED.findall(output)):
                return more
            if failed:
                ours, kernel = re.escape(str(self.folder)), re.escape(str(make.source))
                prefixes = rf"{ours}/(\d+|dkms/[^/]+/[^/]+/build)/|{kernel}/|(?<![\w./])\.\./"
                output = re.sub(r"\s*\n\t\*\*\* ", " ", output)  # the further lines of an error of configure
                cause = error_lines.cause_of(re.sub(prefixes, "", output))
                if undefined or "CONFIG_" in cause:
                    cause += "\nIf the kernel config lacks what it needs, add that to build.options."
                message = f"the external module {source.name} does not build: {cause}"
                raise CommitError("build", message, make.log)
        return set()

    def _build(self, make: Make, number: int, watch: Callable[[bytes], None]) -> tuple[str, bool]:
        """Returns what it has printed, and whether it has failed."""
        output, arch = bytearray(), make.toolchain.arch.name.replace("arm64", "aarch64")

        def keep(data: bytes) -> None:
            output.extend(data)
            watch(data)

        paths = (self.folder / _SCRIPT.name, self.folder / str(number), make.source, make.objects)
        argv = [*make.toolchain.prefix, "bash", *map(str, paths), make.release, arch, str(make.jobs)]
        try:
            return make.run(argv, watch=keep, output=self.folder), False
        except MakeFailed:
            return output.decode(errors="replace"), True

    def built(self) -> list[Path]:
        return sorted(self.folder.glob("*.built/*.ko"))

    def install(self, make: Make, folder: Path) -> None:
        """`folder` is /lib/modules/RELEASE. They take the place of the kernel's modules of the same names."""
        listing = folder / "modules.builtin"
        paths = listing.read_text("latin-1").split() if listing.is_file() else []
        built_in, installed = set(map(modules.name_of, paths)), set()
        replaced = {modules.name_of(path.name): path for path in folder.rglob("*.ko")}
        for module in self.built():
            if (name := modules.name_of(module.name)) in built_in:
                message = f"the external module {module.stem} cannot replace the one that is built in"
                raise CommitError("build", f"{message}. Set its option to m in build.options.", make.log)
            if name in installed:
                raise CommitError("build", f"two external modules have the name {module.stem}", make.log)
            installed.add(name)
            if name in replaced:
                replaced[name].unlink()
            (target := folder / EXTERNAL_MODULES / module.parent.stem).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, target / module.name)
