"""`build.kind: command`: the user's own command builds each commit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from bisectperf.build import elf
from bisectperf.build.base import BuildContext
from bisectperf.build.cache import BuildCache
from bisectperf.build.workspace import Workspace
from bisectperf.contracts import Kernel
from bisectperf.errors import CommitError
from bisectperf.model import Subject
from bisectperf.system import causes, files, process
from bisectperf.system.capture import Result

_MIN_FREE_BYTES = 16 << 20


class CommandBuilder:
    """Nothing tells what else the command reads, so its results are not shared between bisections."""

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._cache = BuildCache(context.private / "artifacts")
        self._workspace: Workspace | None = None

    def cover(self, ends: Sequence[str], *, trace: bool = True) -> None:
        pass

    def inputs(self) -> dict[str, str]:
        return {}

    def facts(self) -> dict[str, str]:
        return {"build": self._context.settings.command}

    def toolchain(self) -> dict[str, str]:
        return {}

    def borrowed(self, commit: str) -> list[str]:
        return []

    def describe(self, commit: str) -> list[str]:
        return [self._context.settings.command]

    def cached_trees(self) -> set[str]:
        return set()

    def build(self, subject: Subject, log: Path, *, reuse: bool = True) -> Kernel:
        context = self._context
        key = files.digest(subject.commit, *subject.reverts, context.settings.command)[:32]
        if reuse and (kernel := self._cache.find(key, subject, log)):
            return kernel
        workspace = self._workspace = self._workspace or Workspace(
            context.private, "work", context.repository
        )
        files.require_space(workspace.folder, context.settings.min_free or _MIN_FREE_BYTES, "a build")
        artifacts = workspace.draft / "artifacts"
        with workspace.building():
            context.progress.activity(subject, "checkout")
            workspace.checkout.switch(subject)
            if not context.settings.incremental:
                workspace.checkout.clean()
            stale = workspace.checkout.has_leftovers()
            context.progress.activity(subject, "build")
            result = self._run(subject, workspace, artifacts, log)
            if stale and not result.ok and not result.timed_out:
                context.progress.activity(subject, "build", "again, from clean")
                workspace.checkout.clean()
                workspace.checkout.switch(subject)
                result = self._run(subject, workspace, artifacts, log)
            if result.timed_out:
                raise CommitError("build", f"the build took over {context.settings.timeout:.0f} s", log)
            if not result.ok:
                raise CommitError("build", causes.explain(result), log)
            vmlinux = artifacts / "vmlinux"
            contents = files.digest_folder(artifacts) if any(artifacts.iterdir()) else files.digest(key)
            build_id = elf.build_id(vmlinux) if vmlinux.is_file() else ""
            return self._cache.store(key, Kernel(subject, artifacts, contents, build_id=build_id), log)

    def _run(self, subject: Subject, workspace: Workspace, artifacts: Path, log: Path) -> Result:
        result = process.run(
            ["sh", "-c", self._context.settings.command],
            cwd=workspace.checkout.folder,
            env={
                **process.user_environment(),
                "BISECTPERF_COMMIT": subject.commit,
                "BISECTPERF_REVERTS": " ".join(subject.reverts),
                "BISECTPERF_ARTIFACTS": str(files.renew(artifacts)),
                "BISECTPERF_CONFIG_DIR": str(self._context.folder),
            },
            timeout_s=self._context.settings.timeout,
            log=log,
        )
        if not result.ok:
            causes.raise_if_hosts_fault(result, "the build")
            files.require_space(workspace.folder, 1 << 20, "a build")
        return result

    def close(self) -> None:
        self._cache.close()
        if self._workspace:
            self._workspace.close()
