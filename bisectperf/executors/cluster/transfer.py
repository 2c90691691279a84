"""What travels between machines that share no files: inputs, commits and kernels."""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bisectperf.bench.fio import job_file
from bisectperf.config import Settings
from bisectperf.config.units import resolve_path
from bisectperf.errors import HostError, UsageError
from bisectperf.journal import Trail
from bisectperf.system import archive, error_lines, files
from bisectperf.system.git.repository import Repository

_LIMIT_BYTES = 1 << 30  # a parcel lies in memory, on its way through the scheduler too


def unpack(parcel: bytes, folder: Path) -> None:
    """Whole or not at all. A parcel is trusted as its sender is, who can run any code here."""
    draft = files.renew(folder.with_name(f"{folder.name}.{os.getpid()}"))
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        for member in archive:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        archive.extraction_filter = lambda member, _: member
        archive.extractall(draft)
    files.publish(draft, folder)


def pack_inputs(variants: Iterable[Settings], trail: Trail) -> bytes:
    """The files that the settings name, under their absolute paths."""
    paths = sorted(
        {Path(os.path.normpath(path)) for settings in variants for path in _inputs(settings, trail)}
    )
    if sum(files.size_of(path.resolve()) for path in paths) > _LIMIT_BYTES:
        raise UsageError(f"the inputs to send to the workers are over {_LIMIT_BYTES >> 30} GiB, the limit")
    return archive.pack({str(path.relative_to("/")): path for path in paths}, follow_links=True)


def relocate(settings: Settings, root: Path) -> Settings:
    """The settings, for the inputs as they are unpacked under the root."""

    def moved(path: Path) -> Path:
        return root / os.path.normpath(path).lstrip("/")

    def if_file(name: str) -> str:
        """Anything else is a make target, a commit, or the name of a fragment or a program."""
        return str(copy) if name and (copy := moved(settings.folder / name)).is_file() else name

    build, guest, benchmark = settings.build, settings.guest, settings.benchmark
    moved(settings.folder).mkdir(parents=True, exist_ok=True)
    changes = {
        "build": {
            "config": if_file(build.config),
            "fragments": tuple(map(if_file, build.fragments)),
            "patches": tuple(map(if_file, build.patches)),
        },
        "guest": {"programs": tuple(map(if_file, guest.programs))},
        "benchmark": {
            "job": benchmark.job and moved(benchmark.job),
            "files": tuple(map(moved, benchmark.files)),
        },
    }
    sections = {name: getattr(settings, name).model_copy(update=keys) for name, keys in changes.items()}
    return settings.model_copy(update={**sections, "folder": moved(settings.folder)})


def pin(settings: Settings, repository: Repository) -> Settings:
    """The settings without what means something else on another machine: `~`, and names of commits."""

    def fixed(name: str) -> str:
        return str(resolve_path(name, settings.folder)) if name.startswith("~") else name

    build = settings.build
    patches = [
        fixed(name) if resolve_path(name, settings.folder).is_file() else repository.resolve(name)
        for name in build.patches
    ]
    keys = {
        "config": fixed(build.config),
        "fragments": tuple(map(fixed, build.fragments)),
        "patches": tuple(patches),
    }
    guest = settings.guest.model_copy(update={"programs": tuple(map(fixed, settings.guest.programs))})
    return settings.model_copy(update={"build": build.model_copy(update=keys), "guest": guest})


def pack_commits(repository: Repository, commits: Sequence[str], had: Sequence[str]) -> bytes:
    """A git pack of the commits without their history, less what the trees of `had` hold."""
    trees = [*(f"{commit}^{{tree}}" for commit in commits), *(f"^{commit}^{{tree}}" for commit in had)]
    objects = repository.git.output("rev-list", "--objects", "--no-object-names", *trees, "--")
    listing = "".join(f"{name}\n" for name in (*commits, *objects.split()))
    result = repository.git.run("pack-objects", "--quiet", "--stdout", "--window=0", stdin=[listing.encode()])
    if not result.ok:
        raise HostError(f"git pack-objects failed in {repository.path}: {error_lines.explain(result)}")
    return result.stdout


def _inputs(settings: Settings, trail: Trail) -> Iterator[Path]:
    build, folder = settings.build, settings.folder
    names = [build.config, *build.fragments, *build.patches, *settings.guest.programs]
    if trail.inputs:  # they include the scripts beside the config that its commands name
        names += [name.partition("/")[2] for name in trail.inputs.files]
    yield from (folder / name for name in names if name and (folder / name).is_file())
    for path in (*settings.benchmark.files, *settings.cluster.files):
        if not path.exists():
            raise UsageError(f"there is no {path} to send to the workers", "Check cluster.files.")
        yield path
    jobs = [settings.benchmark.job] if settings.benchmark.job else []
    for job in jobs:  # the list grows
        named = job_file.INCLUDE.findall(files.read_text(job, "job file"))
        jobs += [path for name in named if (path := job.parent / name).is_file()]
    yield from jobs
