"""Runs the kernel's make, out of tree and reproducibly."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisectperf.build.kbuild.toolchain import Toolchain
from bisectperf.errors import CommitError, HostError
from bisectperf.system import disk_space, error_lines, package_names, process
from bisectperf.system.capture import Result
from bisectperf.system.deadline import Deadline
from bisectperf.system.git import command as git
from bisectperf.system.sandbox import Sandbox, make_safe

Watch = Callable[[bytes], None] | None

_VARIABLES = (
    "LOCALVERSION=",  # or the release gets a "+" that depends on the checkout's tags
    "KBUILD_BUILD_TIMESTAMP=2000-01-01",
    "KBUILD_BUILD_USER=bisectperf",
    "KBUILD_BUILD_HOST=bisectperf",
    "KBUILD_BUILD_VERSION=1",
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

    def argv(self, *targets: str) -> list[str]:
        make = ["make", "-C", str(self.source), f"O={self.objects}", f"-j{self.jobs}"]
        return [*self.toolchain.prefix, *make, *_VARIABLES, *self.toolchain.variables(self.flags), *targets]

    def __call__(self, *targets: str, watch: Watch = None, output: Path | None = None) -> str:
        """Returns what it has printed. `output` is a folder that it writes to besides the objects."""
        return self.run(self.argv(*targets), watch=watch, output=output)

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
        disk_space.require_space(self.objects, 16 << 20, "a build")
        missing = _MISSING.search(result.text)
        if missing and (missing[3] or "Error 127" in result.text):
            name = missing[missing.lastindex or 0]
            raise HostError(
                f"the build needs {name}, which is missing (log: {self.log})",
                package_names.install_hint([name]),
            )
        raise MakeFailed(result, self.source, self.log)
