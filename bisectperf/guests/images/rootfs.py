"""The default root image, assembled from the host's own programs without root or network."""

from __future__ import annotations

import contextlib
import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisectperf.guests.images import disk_files
from bisectperf.system import files, hashing, host, known_folders, libraries, lock, process

PROGRAMS = ("busybox", "dropbear", "dropbearkey")
INIT = Path(__file__).with_name("init.sh")
_FOLDERS = ("dev", "etc", "lib/modules", "mnt", "proc", "root", "run", "scratch", "sys", "tmp", "var/tmp")
_ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "group": "root:x:0:\n",
    "hosts": "127.0.0.1 localhost guest\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_PLUGIN_FOLDERS = ("/usr/lib64", "/usr/lib")


def root_image(programs: Iterable[str]) -> Path:
    """The cached image that holds these programs."""
    found = host.require_programs([*PROGRAMS, *programs])
    contents = {f"usr/bin/{Path(name).name}": path for name, path in found.items()}
    for script in list(found.values()):
        if interpreter := _interpreter(script):
            found |= host.require_programs([interpreter])
            contents[f"usr/bin/{Path(interpreter).name}"] = found[interpreter]
    if _applets(found["busybox"]) & {Path(name).name for name in found} - {"busybox"}:
        # The shell of Debian's static busybox runs an applet without looking at $PATH.
        contents["usr/bin/sh"] = found["sh"] = Path("/bin/sh")
    plugins = [
        so for top in _PLUGIN_FOLDERS for path in found.values() for so in Path(top, path.name).glob("*.so")
    ]
    contents |= {str(path.relative_to("/")): path for path in plugins}
    contents |= libraries.needed_by(list(found.values()), plugins)
    stamps = [
        f"{name} {path.stat().st_size} {path.stat().st_mtime_ns}" for name, path in sorted(contents.items())
    ]
    folder = known_folders.cache_folder("images")
    image = folder / f"root-{hashing.digest(INIT.read_text(), Path(__file__).read_text(), *stamps)[:16]}.ext4"
    if not image.exists():
        with draft_folder() as draft:
            _fill(draft / "root", contents)
            files.move_into_place(disk_files.image_of(draft / "root", draft / "image"), image)
    return image


def program_names(programs: Iterable[str]) -> set[str]:
    """All that the image with these programs can run by name."""
    found = host.require_programs([*PROGRAMS, *programs])
    interpreters = filter(None, map(_interpreter, found.values()))
    return {Path(name).name for name in (*found, *interpreters)} | _applets(found["busybox"])


@contextlib.contextmanager
def draft_folder(name: str = "draft") -> Iterator[Path]:
    """An empty folder beside the cached images. One process uses it at a time."""
    folder = known_folders.cache_folder("images")
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock.hold(folder / f"{name}.lock", patience_s=math.inf))
        stack.callback(files.remove, folder / name)
        yield files.make_empty_folder(folder / name)


def _interpreter(program: Path) -> str:
    """What a script's first line names, unless busybox will do."""
    with program.open("rb") as file:
        line = file.readline(256)
    words = line[2:].decode(errors="replace").split() if line.startswith(b"#!") else []
    names = (Path(word).name for word in words if not word.startswith("-"))
    interpreter = next((name for name in names if name != "env"), "")
    return "" if interpreter == "sh" else interpreter


def _applets(busybox: Path) -> set[str]:
    return set(process.output([busybox, "--list"]).split())


def add_init_files(root: Path) -> None:
    """Adds init.sh, and the files and folders that it expects."""
    for name in (*_FOLDERS, "bin", "sbin"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, text in _ETC.items():
        (root / "etc" / name).write_text(text)
    shutil.copyfile(INIT, root / "init")
    for path in (root, root / "init"):
        path.chmod(0o755)


def _fill(root: Path, contents: dict[str, Path]) -> None:
    add_init_files(root)
    for name, source in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    # The loader finds libraries outside its built-in folders only through this.
    if (cache := Path("/etc/ld.so.cache")).exists():
        shutil.copy(cache, root / "etc")
    programs = {path.name for path in (root / "usr/bin").iterdir()}
    for name in _applets(contents["usr/bin/busybox"]) | programs:
        (root / "bin" / name).symlink_to(f"/usr/bin/{name if name in programs else 'busybox'}")
    if "env" not in programs:
        (root / "usr/bin/env").symlink_to("busybox")
    (root / "sbin/modprobe").symlink_to("/usr/bin/busybox")
