"""`build.kind: command`: the user's own command builds each commit."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from bisectperf.builders import elf
from bisectperf.builders.base import BuildContext, Builder
from bisectperf.builders.cache import BuildCache
from bisectperf.builders.command.settings import CommandBuildSettings
from bisectperf.builders.workspace import Workspace
from bisectperf.built_kernel import Kernel
from bisectperf.errors import CommitError, UsageError
from bisectperf.model import OptionDifferences, Subject
from bisectperf.options import kconfig_file
from bisectperf.system import error_lines, files, hashing, host, process, sandbox
from bisectperf.system.git import command as git
from bisectperf.system.process import Result

# What a build command has left in $BISECTPERF_ARTIFACTS, whether the next build can change it,
# and whether its code has moved.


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
        # A build may install anywhere, and a later one may make a target that is missing now.
        is_unused = _is_link_of_modules(path) and not target.is_relative_to(checkout.resolve())
        if not (target.is_relative_to(folder.resolve()) or is_unused):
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


def _is_script_naming(path: Path, checkout: Path) -> bool:
    """libtool's wrappers are such scripts. Those that are tracked cannot know the checkout's path."""
    with path.open("rb") as file:
        return file.read(2) == b"#!" and bytes(checkout) in file.read(_SCRIPT_LIMIT_BYTES)


_FLAGS = re.compile(r"CC|CXX|LD|LLVM|\w*FLAGS|CROSS_COMPILE")
_REBUILD_WARNING = (
    "Each commit is built again before its runs, since {}, and a later build may overwrite what is measured. "
    "Copy all that the benchmark uses into that folder, which workers on other hosts need in any case"
)


class CommandBuilder(Builder):
    """Nothing tells what else the command reads, so only the questions of one folder share its results."""

    def __init__(self, settings: CommandBuildSettings, context: BuildContext) -> None:
        self._settings = settings
        self._context = context
        self._cache = BuildCache(context.private / "artifacts")
        self._workspaces: dict[str, Workspace] = {}
        self._tree: dict[str, str] = {}
        self._follows_layouts = False  # once the command has shown that

    def cover(self, ends: Sequence[str], *, trace: bool = True) -> None:
        if ends:  # a report goes to the kernel's lists only if it is about the kernel
            has = partial(self._context.repository.has_file, ends[-1])
            is_linux = has("Kconfig") and has("Makefile") and any(map(has, ("kernel", "mm", "block")))
            self._tree = {"tree": "Linux" if is_linux else "not Linux"}

    def fingerprint(self) -> dict[str, str]:
        """What the command uses is not known, so the compiler and the linker of the host stand for it."""
        paths = {name: host.find_program(name) for name in ("cc", "ld")}
        return {f"program {name}": hashing.digest_file(path) for name, path in paths.items() if path}

    @cached_property
    def _conditions(self) -> str:
        flags = (f"{name}={value}" for name, value in sorted(os.environ.items()) if _FLAGS.fullmatch(name))
        return hashing.digest(
            self._settings.command, self._context.inputs(), *self.fingerprint().values(), *flags
        )

    def facts(self) -> dict[str, str]:
        return {"build": self._settings.command, **self._tree}

    def describe(self, commit: str) -> list[str]:
        return [self._settings.command]

    def option_differences(self, commit: str, config: Path | None) -> OptionDifferences:
        if not (config and self._context.config):
            raise UsageError(
                "only one end has a kernel config, and a build command has no default one",
                "Give both --good-config and --bad-config.",
            )
        return kconfig_file.differences_as_written(*map(kconfig_file.read, (self._context.config, config)))

    def is_self_contained(self, kernel: Kernel) -> bool:
        """Only its build could tell, since each worker and each variant has a checkout of its own."""
        return not any(text.startswith(_REBUILD_WARNING.partition("{}")[0]) for text in kernel.warnings)

    def build(
        self, subject: Subject, log: Path, *, reuse: bool = True, modules: Collection[str] | None = None
    ) -> Kernel:
        if not subject.layout or self._follows_layouts:
            return self._find_or_build(subject, self._key(subject), log, reuse)
        # Output can differ from one build to the next for other reasons, such as a time stamp. So the usual
        # layout is built both before and after the other one.
        plain, other_log = replace(subject, layout=0), log.with_name("usual-layout.log")
        usual = self._find_or_build(plain, self._key(plain), other_log)
        kernel = self._find_or_build(subject, self._key(subject), log, reuse)
        if kernel.hash == usual.hash and usual.cached:
            return kernel  # the search knows that hash, and so asks for no more layouts
        if kernel.hash != usual.hash:
            again = self._find_or_build(plain, f"{self._key(plain)}-again", other_log)
            self._follows_layouts = has_moved(kernel.folder, usual.folder, again.folder)
        if not self._follows_layouts:
            raise CommitError("build", "nothing shows that the build command follows BISECTPERF_LAYOUT", log)
        return kernel

    def _find_or_build(self, subject: Subject, key: str, log: Path, reuse: bool = True) -> Kernel:
        context = self._context
        if reuse and (kernel := self._cache.find(key, subject, log)):
            return kernel
        workspace = self._open_workspace(subject)
        workspace.require_space(self._settings.min_free or self._settings.default_min_free_bytes, "a build")
        checkout, folder = workspace.checkout, workspace.draft / "artifacts"
        is_strangers = context.has_strangers_code(subject)
        with workspace.building():
            for from_clean in (not self._settings.incremental, True):
                with workspace.on_a_copy(checkout.folder) if is_strangers else contextlib.nullcontext():
                    context.progress.activity(subject, "checkout")
                    checkout.switch(subject, context.patch_of(subject))
                    if from_clean:
                        checkout.clean()
                    stale = bool(checkout.untracked())
                    context.progress.activity(
                        subject, "build", "from clean" * (from_clean and self._settings.incremental)
                    )
                    result = self._run(subject, workspace, folder, log)
                    if result.ok:
                        kernel = self._collect(subject, folder, checkout.folder)
                        workspace.check_not_emptied()
                        if not (reuse or self.is_self_contained(kernel)):
                            # The cache would keep its earlier entry, which may lead to another checkout.
                            key = f"{key}-{workspace.folder.name}"
                        return self._cache.store(key, kernel, log)
                if result.timed_out:
                    raise CommitError("build", f"the build took over {self._settings.timeout:.0f} s", log)
                if not stale:
                    break
            raise CommitError("build", error_lines.explain(result), log)

    def _collect(self, subject: Subject, folder: Path, checkout: Path) -> Kernel:
        for output in (folder, checkout) if self._context.has_strangers_code(subject) else ():
            sandbox.make_safe(output, keep_links=True)
        detach(folder, checkout)
        if subject.sandboxed:
            sandbox.keep_links_inside(folder)
        why_not = why_not_self_contained(folder, checkout)
        if why_not and subject.sandboxed:
            raise UsageError(
                f"{why_not}, and nothing else leaves the sandbox",
                "Copy all that the benchmark uses into that folder, or read the patch and add --trust.",
            )
        # Without the files, nothing shows that another layout was heeded, so it counts as the same build.
        vmlinux, plain = folder / "vmlinux", replace(subject, layout=0)
        return Kernel(
            subject,
            folder,
            hashing.digest(self._key(plain)) if why_not else hashing.digest_folder(folder),
            build_id=elf.build_id(vmlinux) if vmlinux.is_file() else "",
            warnings=(_REBUILD_WARNING.format(why_not),) if why_not else (),
        )

    def _key(self, subject: Subject) -> str:
        changes = (*subject.changes, *["sandbox"] * subject.sandboxed)
        return hashing.digest(subject.commit, *changes, self._conditions)[:32]

    def _open_workspace(self, subject: Subject) -> Workspace:
        """The command may build otherwise without the user's variables, so the two share no objects."""
        name = "sandboxed-work" if subject.sandboxed else "work"
        if name not in self._workspaces:
            self._workspaces[name] = Workspace(self._context.private, name, self._context.repository)
        return self._workspaces[name]

    def _write_config(self, subject: Subject, workspace: Workspace) -> str:
        """Returns the path of the step's kernel config, or an empty string if the ends have none."""
        if not self._context.config:
            return ""
        options = kconfig_file.read(self._context.config) | kconfig_file.layer_of(subject.settings)
        path = workspace.folder / "kconfig"
        path.write_text(kconfig_file.text({name: value for name, value in options.items() if value}))
        return str(path)

    def _run(self, subject: Subject, workspace: Workspace, folder: Path, log: Path) -> Result:
        checkout, config = workspace.checkout, self._write_config(subject, workspace)
        env = {
            **git.confined_to(checkout.folder),
            "BISECTPERF_COMMIT": subject.commit,
            "BISECTPERF_REVERTS": " ".join(subject.reverts),
            "BISECTPERF_LAYOUT": str(subject.layout or ""),
            "BISECTPERF_KCONFIG": config,
            "BISECTPERF_ARTIFACTS": str(files.make_empty_folder(folder)),
            "BISECTPERF_CONFIG_DIR": str(self._context.folder),
        }
        run: Callable[..., Result] = process.run
        if subject.sandboxed:
            inputs = [checkout.git.git_dir, *([Path(config)] if config else [])]
            box = self._context.sandbox().giving(readable=inputs, writable=[checkout.folder, folder])
            files.remove(box.area)
            run = box.run
        else:
            env = process.user_environment() | env
        argv = ["sh", "-c", self._settings.command]
        result = run(argv, cwd=checkout.folder, env=env, timeout_s=self._settings.timeout, log=log)
        if not result.ok:
            error_lines.raise_if_hosts_fault(result, "the build")
            workspace.require_space(1 << 20, "a build")
        return result

    def close(self) -> None:
        self._cache.close()
        for workspace in self._workspaces.values():
            workspace.close()
