"""The one git wrapper, on GitPython's command wrapper. Its object API leaves processes behind."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from bisectperf.errors import HostError
from bisectperf.system import causes, host, process
from bisectperf.system.capture import Result

_TIMEOUT_S = 3600
# For repositories of our own. The user's git config could rewrite line ends, run hooks or start daemons.
PRIVATE_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "bisectperf",
    "GIT_AUTHOR_EMAIL": "bisectperf@localhost",
    "GIT_COMMITTER_NAME": "bisectperf",
    "GIT_COMMITTER_EMAIL": "bisectperf@localhost",
}


class Git:
    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        host.require_programs(["git"])
        from git.cmd import Git as Wrapper

        self.folder = folder
        self._wrapper = Wrapper()
        self._env = {process.OWNER_VARIABLE: process.OWNER, "GIT_TERMINAL_PROMPT": "0", **(env or {})}

    def with_env(self, env: Mapping[str, str]) -> Git:
        return Git(self.folder, {**self._env, **env})

    def run(self, *args: str, stdin: Iterable[bytes] = ()) -> Result:
        """Input is written before any output is read, so give it only to a command that prints little."""
        # GitPython can add to the environment but not take from it.
        stray = (name for name in process.GIT_LOCATION_VARIABLES if name not in self._env)
        unset = [f"--unset={name}" for name in stray if name in os.environ]
        handle = self._wrapper.execute(  # type: ignore[call-overload,unused-ignore]
            [*(["env", *unset] if unset else []), "git", "-C", str(self.folder), *args],
            istream=subprocess.PIPE,
            as_process=True,
            env=self._env,
            start_new_session=True,
        )
        child = handle.proc
        assert child is not None and child.stdin is not None
        try:
            with contextlib.suppress(BrokenPipeError):  # git gave up, and will say why
                child.stdin.writelines(stdin)
                child.stdin.flush()
            with contextlib.suppress(subprocess.TimeoutExpired):
                stdout, stderr = child.communicate(timeout=_TIMEOUT_S)
                return Result(child.returncode, stdout, stderr)
            raise HostError(f"git {args[0]} in {self.folder} did not end within {_TIMEOUT_S} s")
        finally:
            process.stop(child)

    def output(self, *args: str, stdin: Iterable[bytes] = ()) -> str:
        """What a command prints that has no reason to fail."""
        result = self.run(*args, stdin=stdin)
        if not result.ok:
            causes.raise_if_hosts_fault(result, f"git {args[0]}")
            raise HostError(f"git {args[0]} failed in {self.folder}: {causes.explain(result)}")
        return os.fsdecode(result.stdout).removesuffix("\n")
