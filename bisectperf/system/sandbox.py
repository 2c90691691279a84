"""Runs a stranger's code under bubblewrap. It sees the system and what it is given, and has no network."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import stat
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from bisectperf.errors import UsageError
from bisectperf.system import error_lines, files, hashing, host, package_names, process
from bisectperf.system.process import OUTPUT_LIMIT_BYTES, Result

HINT = (
    "In the sandbox there is no network, none of your variables is set, and of your files there are only "
    "those that the commands name. List others in patch.readable, or read the patch and add --trust."
)

_ETC = "alternatives group ld.so.cache ld.so.conf ld.so.conf.d localtime nsswitch.conf os-release passwd"
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store"),
    *("/sys/devices/system", "/sys/kernel/mm", "/etc/ssl/openssl.cnf"),
    *(f"/etc/{name}" for name in _ETC.split()),
)
_NOT_THE_SYSTEM = ("/usr/local/etc", "/usr/local/var")
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "localhost"),
    # When process 1 has ended, so have all others, and nothing changes the outputs while we read them.
    *("--as-pid-1", "--die-with-parent"),
)
# By AUDIT_ARCH: the number of add_key, which request_key and keyctl follow. x86-64, i386, arm64 and arm.
_ADD_KEY = {0xC000003E: 248, 0x40000003: 286, 0xC00000B7: 217, 0x40000028: 309}
_STEPS = Path("/run/bisectperf")
_STEP_LOOP = f"""
exec 2> /dev/null
while read -r _; do
    sh -c 'echo $$ > /run/group; exec setsid sh -c "$(cat {_STEPS}/script)"' \\
        < {_STEPS}/input > /run/out 2> /run/err
    echo $?
    kill -KILL "-$(cat /run/group)"
    for stream in /run/out /run/err; do
        tail -c {OUTPUT_LIMIT_BYTES} $stream > /run/sent; rm $stream; wc -c < /run/sent; cat /run/sent
    done
done
"""


@dataclass(frozen=True)
class Sandbox:
    """Everything has the path that it has outside. What is written elsewhere than to `writable` is lost."""

    area: Path  # a folder of our own, for the sandbox's root and for copies
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    copied: tuple[Path, ...] = ()  # files that may be written, which then changes only a copy
    hidden: tuple[Path, ...] = ()  # the user's folders, in case they lie inside the system's

    def giving(self, *, readable: Iterable[Path] = (), writable: Iterable[Path] = ()) -> Sandbox:
        return replace(self, readable=(*self.readable, *readable), writable=(*self.writable, *writable))

    def with_programs(self, names: Iterable[str]) -> Sandbox:
        """A program from outside the system, such as a cross compiler, comes with its libraries."""
        found = []
        for program in filter(None, map(host.find_program, names)):
            folder = program.resolve().parent
            found.append(program)
            if folder.name == "bin" and folder.parent not in (Path.home().resolve(), Path("/"), Path("/usr")):
                patterns = ("bin", "lib", "lib64", "libexec", "include", "*-linux*")
                found += [path for pattern in patterns for path in folder.parent.glob(pattern)]
        return self.giving(readable=found)

    def run(
        self,
        argv: process.Argv,
        *,
        timeout_s: float,
        cwd: Path = Path("/"),
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        log: Path | None = None,
        watch: Callable[[bytes], None] | None = None,
    ) -> Result:
        """As `process.run`, but `env` is added to a clean environment."""
        with self.command(cwd) as (prefix, descriptors):
            return process.run(
                [*prefix, "sh", "-c", '"$@"; exit', "sh", *argv],
                timeout_s=timeout_s,
                env=environment() | dict(env or {}),
                stdin=stdin,
                log=log,
                watch=watch,
                pass_fds=descriptors,
            )

    @contextlib.contextmanager
    def command(self, cwd: Path) -> Iterator[tuple[list[str], list[int]]]:
        """Yields what goes in front of a command, and the descriptors that it needs. It serves once."""
        # bubblewrap would follow a link that an earlier command has left in the root.
        root = files.make_empty_folder(self.area / "root")
        with tempfile.TemporaryFile() as options, tempfile.TemporaryFile() as seccomp:
            words = [*_ISOLATION, "--seccomp", str(seccomp.fileno()), *self._mounts(root, cwd)]
            options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
            seccomp.write(_without_keyrings())
            options.seek(0)
            seccomp.seek(0)
            try:
                yield ["bwrap", "--args", str(options.fileno())], [options.fileno(), seccomp.fileno()]
            finally:
                files.remove(root)

    def _mounts(self, root: Path, cwd: Path) -> Iterator[str | Path]:
        system = [path for path in map(Path, _SYSTEM) if path.exists()]
        readable = [path for path in (*system, *self.readable) if path.exists()]
        mounts: dict[Path, Sequence[str | Path]] = {}
        for path in (path.resolve() for path in (*self.hidden, Path.home(), *map(Path, _NOT_THE_SYSTEM))):
            if path.is_dir() and any(top.resolve() in path.parents for top in system):
                mounts[path] = ["--tmpfs"]
        mounts |= {path.resolve(): ["--ro-bind", path.resolve()] for path in readable}
        mounts |= {path.resolve(): ["--bind", self._copy_of(path)] for path in self.copied}
        mounts |= {path.resolve(): ["--bind", path.resolve()] for path in self.writable}
        paths = (*readable, *self.copied, *self.writable, cwd)
        links = {one.parent.resolve() / one.name for path in paths for one in (path, *path.parents)}
        yield from ("--bind", root, "/", "--proc", "/proc", "--dev", "/dev")
        for folder in ("/tmp", "/var/tmp", "/run", Path.home().resolve(), cwd.resolve()):
            yield from ("--dir", folder)
        for link in sorted(filter(Path.is_symlink, links)):
            yield from ("--symlink", link.resolve(), link)
        for path in sorted(mounts):
            yield from (*mounts[path], path)
        yield from ("--chdir", cwd)

    def _copy_of(self, path: Path) -> Path:
        if not (copy := self.area / f"copy-{hashing.digest(str(path))[:16]}").exists():
            shutil.copyfile(path, copy)
        return copy


def no_sandbox() -> Sandbox:
    raise UsageError("a stranger's patch cannot be tested here")


def environment() -> dict[str, str]:
    return {name: value for name, value in process.clean_environment().items() if name != "TMPDIR"}


def _without_keyrings() -> bytes:
    """A seccomp filter, because no namespace hides the keys in the session's keyring."""
    load, mask, if_equal, if_above, if_at_least, answer = 0x20, 0x54, 0x15, 0x25, 0x35, 0x06
    arch_field, number_field, x32_bit, allow, enosys = 4, 0, 1 << 30, 0x7FFF0000, 0x50026
    program = []
    for arch, first in _ADD_KEY.items():
        program += [(load, 0, 0, arch_field), (if_equal, 0, 5, arch)]
        program += [(load, 0, 0, number_field), (mask, 0, 0, x32_bit - 1)]
        program += [(if_at_least, 0, 2, first), (if_above, 1, 0, first + 2), (answer, 0, 0, enosys)]
    return b"".join(struct.pack("HBBI", *step) for step in (*program, (answer, 0, 0, allow)))


def require() -> None:
    """Raises UsageError if this host cannot make a sandbox."""
    problem, fix = "bubblewrap is not installed", package_names.install_hint(["bwrap"])
    if host.find_program("bwrap"):
        with tempfile.TemporaryDirectory(prefix="bisectperf-") as area:
            if (result := Sandbox(Path(area)).run(["true"], timeout_s=60)).ok:
                return
        problem = f"bubblewrap fails here: {error_lines.explain(result)}"
        fix = "It needs user namespaces, which a container or a security module may forbid."
    raise UsageError(
        f"a patch from a mail or a file is built in a sandbox, but {problem}",
        f"{fix}\nOr read the patch, and add --trust to run its code on this host with all your rights.",
    )


def make_safe(folder: Path, *, keep_links: bool = False) -> None:
    """Removes from a sandbox's output all that could lead us to other files, or block us when we read it."""
    for entry in list(os.scandir(_accessible(folder, stat.S_IRWXU))):
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            make_safe(path, keep_links=keep_links)
        elif entry.is_file(follow_symlinks=False):
            _accessible(path, stat.S_IRUSR)
        elif not (keep_links and entry.is_symlink()):
            path.unlink()


def keep_links_inside(folder: Path) -> None:
    """Leaves only links that stay inside the folder wherever it is moved."""
    top = folder.resolve()
    links = (Path(parent, name) for parent, folders, names in os.walk(top) for name in (*folders, *names))
    for link, target in [(one, Path(os.path.realpath(one))) for one in links if one.is_symlink()]:
        link.unlink()
        if target.is_relative_to(top) and not target.is_symlink() and os.path.lexists(target):
            link.symlink_to(os.path.relpath(target, link.parent))


def _accessible(path: Path, rights: int) -> Path:
    """It also loses the bits setuid and setgid."""
    mode = stat.S_IMODE(path.lstat().st_mode)
    if mode != (wanted := mode & 0o777 | rights):
        path.chmod(wanted)
    return path


class SandboxRunner:
    """Runs the scripts of one boot in one sandbox, so that a server from the set-up is there for the runs."""

    def __init__(self, sandbox: Sandbox, cwd: Path) -> None:
        self._sandbox, self._cwd = sandbox, cwd
        self._steps = files.make_empty_folder(sandbox.area / "steps")
        self._stack = contextlib.ExitStack()
        self._shell: tuple[socket.socket, BinaryIO] | None = None

    def run(self, script: str, *, timeout_s: float, stdin: bytes = b"") -> Result:
        (self._steps / "script").write_bytes(os.fsencode(script))
        (self._steps / "input").write_bytes(stdin)
        connection, answers = self._shell = self._shell or self._start()
        connection.settimeout(timeout_s)
        try:
            connection.sendall(b"\n")
            status = int(answers.readline(20))
            out, err = (answers.read(min(abs(int(answers.readline(20))), OUTPUT_LIMIT_BYTES)) for _ in "12")
        except (OSError, ValueError) as error:
            self.close()
            timed_out = isinstance(error, TimeoutError)
            return Result(1, stderr=b"" if timed_out else b"the sandbox has ended", timed_out=timed_out)
        if not (result := Result(status, out, err)).ok:
            error_lines.raise_if_hosts_fault(result, "the benchmark")
        return result

    def interact(self, script: str) -> int:
        raise UsageError("there is no shell in the sandbox")

    def _start(self) -> tuple[socket.socket, BinaryIO]:
        enter = self._stack.enter_context
        ours, theirs = map(enter, socket.socketpair())
        prefix, descriptors = enter(self._sandbox.command(self._cwd))
        argv: process.Argv = [*prefix, "--ro-bind", self._steps, _STEPS, "sh", "-c", _STEP_LOOP]
        enter(process.spawn(argv, env=environment(), stdio_socket=theirs.fileno(), pass_fds=descriptors))
        theirs.close()
        return ours, enter(ours.makefile("rb"))

    def close(self) -> None:
        self._shell = None
        self._stack.close()
