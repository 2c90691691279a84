"""The one compiler, linker and make that build a whole range, out of tree and reproducibly."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisectperf.builders.kbuild.settings import KbuildSettings
from bisectperf.errors import CommitError, HostError, UsageError
from bisectperf.system import error_lines, files, hashing, host, known_folders, package_names, process
from bisectperf.system.arch import Arch
from bisectperf.system.clock import Deadline
from bisectperf.system.git import command as git
from bisectperf.system.process import Result
from bisectperf.system.sandbox import HINT, Sandbox, make_safe

_BUILD_TOOLS = ("make", "bc", "bison", "flex")
_GCC = r"^(?!.*clang).*\) (\d+(?:\.\d+)+)"
_VERSION_OF = {
    "gcc": ("compiler", _GCC),
    "hostgcc": ("host compiler", _GCC),  # it builds objtool and dtc, whatever builds the kernel
    "binutils": ("linker", r"^GNU ld .*?(\d+\.\d+)[\d.]*\S*$"),
    "make": ("make", r"(\d+(?:\.\d+)+)"),
    "glibc": ("libc", r"(\d+\.\d+)$"),
}


class Toolchain:
    def __init__(self, settings: KbuildSettings, arch: Arch) -> None:
        self.arch = arch
        self._settings = settings
        self._variables = own = dict(settings.make)
        if settings.llvm:
            own["LLVM"] = "1"
        if settings.cc:
            own["CC"] = settings.cc
        cross = own.get("CROSS_COMPILE", arch.cross_compile)
        if cross:
            own["CROSS_COMPILE"] = cross
        llvm = own.get("LLVM", "")
        self._programs = {
            "CC": own.get("CC", _llvm_tool("clang", llvm) if llvm else f"{cross}gcc"),
            "LD": own.get("LD", _llvm_tool("ld.lld", llvm) if llvm else f"{cross}ld"),
            "HOSTCC": own.get("HOSTCC", _llvm_tool("clang", llvm) if llvm else "gcc"),
        }

    @cached_property
    def prefix(self) -> list[str]:
        work = str(known_folders.cache_folder("work"))
        return [word.replace("{work}", work) for word in shlex.split(self._settings.prefix)]

    @cached_property
    def identity(self) -> dict[str, str]:
        """All of it that can change the kernel. Raises UsageError if a program is missing."""
        commands = [shlex.split(command)[0] for command in self._programs.values()]
        if llvm := self._variables.get("LLVM"):
            commands += [_llvm_tool(name, llvm) for name in ("llvm-ar", "llvm-nm", "llvm-objcopy")]
        host.require_programs(self.prefix[:1] or [*_BUILD_TOOLS, *commands])
        try:
            return self._identify()
        except HostError as error:
            raise UsageError(str(error), "Check the toolchain's keys under `build`.") from error

    def check_unchanged(self) -> None:
        """Upgrades happen overnight, and another compiler is another speed."""
        for name, version in self._identify().items():
            if version != self.identity.get(name, version):
                raise HostError(
                    f"the {name} has changed: it was {self.identity[name]} and is now {version}",
                    "Put it back to go on, or begin anew with --restart.",
                )

    def at_least(self, tool: str, version: str) -> bool:
        """Whether the tool is in use, in that version or a later one."""
        name, pattern = _VERSION_OF[tool]
        found = re.search(pattern, self.identity.get(name) or self._host_versions[name])
        return found is not None and _numbers(found[1]) >= _numbers(version)

    def variables(self, flags: Mapping[str, Sequence[str]]) -> list[str]:
        """For make. `flags` go into CC, LD or HOSTCC, since old Makefiles ignore or replace any others."""
        variables = {"ARCH": self.arch.name, **self._variables}
        for name, words in flags.items():
            variables[name] = " ".join(
                [*filter(None, [self._programs.get(name, self._variables.get(name))]), *words]
            )
        if self.has_ccache:
            variables["CC"] = f"ccache {variables.get('CC', self._programs['CC'])}"
        return [f"{name}={value}" for name, value in variables.items()]

    def inside(self, sandbox: Sandbox, has_rust: bool) -> Sandbox:
        """The sandbox with these programs. With others, a patched kernel would differ for no reason."""
        commands = [[*self.prefix, *shlex.split(command)] for command in self._programs.values()]
        if not self.prefix:
            others = ("make", "pahole", *(("rustc", "bindgen") if has_rust else ()))  # Kconfig looks for them
            commands += [[name] for name in others if host.find_program(name)]
        names = [*(word for command in commands for word in command), *_BUILD_TOOLS, "ccache", "depmod"]
        # ccache stays in the command, or kbuild would compile everything again. It gets a cache of its own.
        (ccache := sandbox.area / "ccache").mkdir(parents=True, exist_ok=True)
        sandbox = sandbox.with_programs(names).giving(writable=[ccache])
        for argv in ([*command, "--version"] for command in commands):
            outside = process.run(argv, timeout_s=600, env=self.environment())
            inside = sandbox.run(argv, timeout_s=600, env=self.environment(sandbox))
            if outside.ok and inside.text.split("\n")[0] != outside.text.split("\n")[0]:
                said = error_lines.explain(inside)
                raise UsageError(f"`{shlex.join(argv)}` has another result in the sandbox: {said}", HINT)
        return sandbox

    def environment(self, sandbox: Sandbox | None = None) -> dict[str, str]:
        if sandbox:
            return {"CCACHE_DIR": str(sandbox.area / "ccache"), "CCACHE_CONFIGPATH": "/dev/null"}
        if self.prefix:  # a container's client needs its socket and its login
            mine = process.user_environment()
            wanted = ("DOCKER_", "CONTAINER", "XDG_", "DBUS_", "SSH_AUTH_SOCK", "USER")
            return {
                name: mine[name] for name in mine if name.startswith(wanted)
            } | process.clean_environment()
        ccache = {
            "CCACHE_DIR": str(known_folders.cache_folder("ccache")),
            "CCACHE_CONFIGPATH": "/dev/null",  # the user's settings may allow sloppy matches
            "DEPEND_MODE_CONF": str(Path(__file__).with_name("depend_mode.conf")),
        }
        return process.clean_environment() | (ccache if self.has_ccache else {})

    @cached_property
    def has_ccache(self) -> bool:
        wanted = self._settings.ccache and not self.prefix and "ccache" not in self._programs["CC"]
        return wanted and host.find_program("ccache") is not None

    @cached_property
    def _host_versions(self) -> dict[str, str]:
        libc = process.run([*self.prefix, "ldd", "--version"], timeout_s=600, env=self.environment())
        tools = {"make": "make", "host compiler": self._programs["HOSTCC"]}
        return {"libc": libc.text.partition("\n")[0], **{name: self._version(tools[name]) for name in tools}}

    def _identify(self) -> dict[str, str]:
        identity = {
            "compiler": self._version(self._programs["CC"]),
            "linker": self._version(self._programs["LD"]),
        }
        if self._variables:
            identity["make variables"] = shlex.join(
                f"{name}={value}" for name, value in self._variables.items()
            )
        if self.prefix:
            identity["build prefix"] = self._settings.prefix
        # A wrapper can add any flag to the compiler's, and still prints the same version.
        for word in (*self.prefix, *(word for one in self._programs.values() for word in shlex.split(one))):
            if (path := host.find_program(word)) and _is_users_script(path):
                identity[f"program {path.name}"] = hashing.digest_file(path)
        return identity

    def _version(self, command: str) -> str:
        argv = [*self.prefix, *shlex.split(command), "--version"]
        return process.output(argv, timeout_s=600, env=self.environment()).strip().partition("\n")[0]


def _is_users_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!" and not host.is_of_the_system(path)


def _llvm_tool(name: str, llvm: str) -> str:
    """As kbuild reads LLVM: 1, a folder, or a suffix such as -15."""
    return llvm + name if llvm.endswith("/") else name + llvm if llvm.startswith("-") else name


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


Watch = Callable[[bytes], None] | None

_VARIABLES = (
    "LOCALVERSION=",  # or the release gets a "+" that depends on the checkout's tags
    "KBUILD_BUILD_TIMESTAMP=2000-01-01",
    "KBUILD_BUILD_USER=bisectperf",
    "KBUILD_BUILD_HOST=bisectperf",
    "KBUILD_BUILD_VERSION=1",
)
# On a miss, ccache's preprocessing adds 30% to the time, which its depend mode saves. That mode overlooks
# .incbin, and would wrap an earlier kernel in a new bzImage. So make chooses it for each object, and only if
# all its prerequisites are the kernel's own C files, headers and options.
_DEPEND_MODE = (
    "CCACHE_CONFIGPATH="
    "$(if $(filter-out ../%.c %.h include/config/% %/objtool FORCE,$^),/dev/null,$(DEPEND_MODE_CONF))"
)
_ANSWERS = b"\n" * 100_000  # `yes ''`: the default for every question
_MISSING = re.compile(
    r"^.*: ([\w.+-]+): (?:command not found|not found)$"
    r"|^make\S*: ([\w.+-]+): No such file or directory$"
    r"|^.*fatal error: ((?:openssl/\w+|libelf|gelf)\.h): No such file",
    re.MULTILINE,
)


class MakeFailed(CommitError):
    def __init__(self, result: Result, source: Path, log: Path) -> None:
        text = re.sub(r"(?<![\w./])\.\./", "", result.text.replace(f"{source}/", ""))
        super().__init__("build", error_lines.cause_of(text) or "make failed", log)
        self.targets = re.findall(r"\*\*\* \[(?:\S+: )?(\w[\w/.+-]*\.o)\] Error", result.text)


@dataclass(frozen=True)
class Make:
    toolchain: Toolchain
    flags: Mapping[str, Sequence[str]]  # of repairs, by make variable
    source: Path
    objects: Path
    jobs: int
    log: Path
    deadline: Deadline
    sandbox: Sandbox | None = None  # for a tree with a stranger's patch
    depend_mode: bool = False  # ccache then finds no object of a build with another config

    @property
    def release(self) -> str:
        """That of the kernel which it has built."""
        release = (self.objects / "include/config/kernel.release").read_text().strip()
        if not re.fullmatch(r"[^/.\0][^/\0]*", release):  # it becomes the name of a folder
            raise CommitError("build", f"{release[:80]!r} cannot be a kernel's release", self.log)
        return release

    def argv(self, *targets: str) -> list[str]:
        make = ["make", "-C", str(self.source), f"O={self.objects}", f"-j{self.jobs}"]
        return [*self.toolchain.prefix, *make, *_VARIABLES, *self.toolchain.variables(self.flags), *targets]

    def __call__(self, *targets: str, watch: Watch = None, output: Path | None = None) -> str:
        """Returns what it has printed. `output` is a folder that it writes to besides the objects."""
        mode = [_DEPEND_MODE] * (self.depend_mode and self.toolchain.has_ccache and not self.sandbox)
        return self.run(self.argv(*mode, *targets), watch=watch, output=output)

    def run(self, argv: process.Argv, *, watch: Watch = None, output: Path | None = None) -> str:
        """Runs a step of the build."""
        outputs = [self.objects, *filter(None, [output])]
        for folder in outputs:
            folder.mkdir(parents=True, exist_ok=True)
        run = (
            self.sandbox.giving(readable=[self.source], writable=outputs).run if self.sandbox else process.run
        )
        result = run(
            argv,
            env=self.toolchain.environment(self.sandbox) | git.confined_to(self.source),
            timeout_s=self.deadline.remaining_s,
            stdin=_ANSWERS,
            log=self.log,
            watch=watch,
        )
        for folder in outputs if self.sandbox and not result.timed_out else ():
            make_safe(folder)
        if result.timed_out:
            raise CommitError("build", f"the build took over {self.deadline.timeout_s:.0f} s", self.log)
        if result.ok:
            return result.text
        error_lines.raise_if_hosts_fault(
            result, "the build", "Is the host short of memory? Fewer build.jobs need less."
        )
        files.require_space(self.objects, 16 << 20, "a build")
        missing = _MISSING.search(result.text)
        if missing and (missing[3] or "Error 127" in result.text):
            name = missing[missing.lastindex or 0]
            raise HostError(
                f"the build needs {name}, which is missing (log: {self.log})",
                package_names.install_hint([name]),
            )
        raise MakeFailed(result, self.source, self.log)
