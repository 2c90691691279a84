"""What a build command has left in $BISECTPERF_ARTIFACTS, whether the next build can change it,
and whether its code has moved.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from bisectperf.build import elf
from bisectperf.system import hashing

_SYSTEM_FOLDERS = ("bin", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "usr")
_SCRIPT_LIMIT_BYTES = 1 << 20


def detach(folder: Path, checkout: Path) -> None:
    """Replace links into the checkout, which the next build changes, by copies."""
    folder, checkout = folder.resolve(), checkout.resolve()
    for path in sorted(folder.rglob("*")):
        target = Path(os.path.realpath(path))
        if not path.is_symlink():
            if path.is_file() and path.stat().st_nlink > 1:
                shutil.copy2(path, copy := folder.with_name("copy"))
                copy.replace(path)
        elif target.is_relative_to(folder):
            if path.readlink().is_absolute():  # the folder is about to be moved into the cache
                path.unlink()
                path.symlink_to(os.path.relpath(target, path.parent))
        elif target.is_relative_to(checkout) and target.exists():
            path.unlink()
            if target.is_file():
                shutil.copy2(target, path)
            elif not _is_link_of_modules(path):
                shutil.copytree(target, path, symlinks=True, ignore=shutil.ignore_patterns(".git"))


def why_not_self_contained(folder: Path, checkout: Path) -> str:
    """Empty unless what gets measured lies outside the folder."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_symlink() or path.is_file()]
    for path in paths:
        name, target = path.relative_to(folder), Path(os.path.realpath(path))
        if not path.is_symlink() and _is_script_naming(path, checkout):
            return f"the script {name} in $BISECTPERF_ARTIFACTS runs files of the checkout"
        leads_out = target.exists() and not target.is_relative_to(folder.resolve())
        if leads_out and (target.is_relative_to(checkout.resolve()) or not _is_of_the_system(target, path)):
            return f"{name} in $BISECTPERF_ARTIFACTS is a link to {target}"
    return "" if paths else "the build leaves no artifacts in $BISECTPERF_ARTIFACTS"


def has_moved(rebuilt: Path, usual: Path, usual_again: Path) -> bool:
    """Whether the rebuilt folder differs in something on which two usual builds agree."""
    other, first, second = map(_code_in, (rebuilt, usual, usual_again))
    return any(second.get(name) == code != other.get(name, code) for name, code in first.items())


def _code_in(folder: Path) -> dict[Path, str]:
    """A digest for each ELF file, of its machine code alone. If there is none, one for each file."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    code = {path: digest for path in paths if (digest := elf.code_digest(path))}
    code = code or {path: hashing.digest_file(path) for path in paths}
    return {path.relative_to(folder): digest for path, digest in code.items()}


def _is_link_of_modules(link: Path) -> bool:
    """`make modules_install` leaves these two, which no running kernel needs."""
    return link.name in ("build", "source") and link.parent.parent.name == "modules"


def _is_of_the_system(target: Path, link: Path) -> bool:
    top = target.parts[1:3]
    return _is_link_of_modules(link) or (bool(top) and top[0] in _SYSTEM_FOLDERS and top[-1] != "local")


def _is_script_naming(path: Path, checkout: Path) -> bool:
    """libtool's wrappers are such scripts. Those that are tracked cannot know the checkout's path."""
    with path.open("rb") as file:
        return file.read(2) == b"#!" and bytes(checkout) in file.read(_SCRIPT_LIMIT_BYTES)
