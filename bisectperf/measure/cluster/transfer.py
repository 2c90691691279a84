"""Packs and unpacks what is sent to workers that share no files: input files, commits and kernels."""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from bisectperf.config import Settings, input_files
from bisectperf.errors import HostError, UsageError
from bisectperf.guests.images import own_root, select_image
from bisectperf.journal import Trail
from bisectperf.system import archive, error_lines, files
from bisectperf.system.git.repository import Repository

_LIMIT_BYTES = 1 << 30  # an archive is held in memory, by the scheduler too


def unpack(data: bytes, folder: Path) -> None:
    """Unpacks all of a tar archive or none of it. It is trusted, since its sender can run any code here."""
    draft = files.make_empty_folder(folder.with_name(f"{folder.name}.{os.getpid()}"))
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        for member in tar:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        tar.extraction_filter = lambda member, _: member
        tar.extractall(draft)
    files.move_into_place(draft, folder)


def pack_inputs(variants: Collection[Settings], trail: Trail) -> bytes:
    """The files that the settings name, under their absolute paths."""
    paths = sorted(
        {Path(os.path.normpath(path)) for settings in variants for path in _files_to_send(settings, trail)}
    )
    if (size_bytes := sum(files.size_of(path.resolve()) for path in paths)) > _LIMIT_BYTES:
        raise UsageError(f"the inputs to send to the workers are over {_LIMIT_BYTES >> 30} GiB, the limit")
    contents: dict[str, Path | bytes] = {str(path.relative_to("/")): path for path in paths}
    # An image that does not fit must lie on each worker.
    for image in sorted({*filter(None, (select_image.source_of_root(one.guest) for one in variants))}):
        if (size_bytes := size_bytes + files.size_of(image.resolve())) <= _LIMIT_BYTES:
            with own_root.as_file(image) as file:
                contents[os.path.normpath(image).lstrip("/")] = file.read_bytes()
    return archive.pack(contents, follow_links=True)


def relocate(settings: Settings, root: Path) -> Settings:
    """The settings for a worker that has unpacked the input files under the root."""

    def moved(path: Path) -> Path:
        return root / os.path.normpath(path).lstrip("/")

    def new_value(entry: input_files.Entry) -> str | Path | None:
        if isinstance(entry.value, Path):
            return moved(entry.path)
        return str(moved(entry.path)) if entry.value and moved(entry.path).is_file() else entry.value

    moved(settings.folder).mkdir(parents=True, exist_ok=True)
    settings = input_files.rewrite(settings, new_value)
    if (image := getattr(settings.guest, "image", None)) and moved(image).is_file():
        settings = settings.model_copy(
            update={"guest": settings.guest.model_copy(update={"image": moved(image)})}
        )
    return settings.model_copy(update={"folder": moved(settings.folder)})


def pin(settings: Settings, repository: Repository) -> Settings:
    """The settings without what means something else on another machine: `~`, and names of commits."""

    def new_value(entry: input_files.Entry) -> str | Path | None:
        if not isinstance(entry.value, str):
            return entry.value
        if entry.role.or_commit and not entry.names_file:
            return repository.resolve(entry.value)
        return str(entry.path) if entry.value.startswith("~") else entry.value

    return input_files.rewrite(settings, new_value)


def pack_commits(repository: Repository, commits: Sequence[str], had: Sequence[str]) -> bytes:
    """A git pack of the commits without their history, less what the trees of `had` hold."""
    for commit in commits:
        repository.fetch_files(commit)
    trees = [*(f"{commit}^{{tree}}" for commit in commits), *(f"^{commit}^{{tree}}" for commit in had)]
    objects = repository.git.output("rev-list", "--objects", "--no-object-names", *trees, "--")
    listing = "".join(f"{name}\n" for name in (*commits, *objects.split()))
    result = repository.git.run("pack-objects", "--quiet", "--stdout", "--window=0", stdin=[listing.encode()])
    if not result.ok:
        raise HostError(f"git pack-objects failed in {repository.path}: {error_lines.explain(result)}")
    return result.stdout


def _files_to_send(settings: Settings, trail: Trail) -> Iterator[Path]:
    for entry in input_files.entries(settings):
        if entry.value is None or not entry.names_file:  # each worker has the shipped files
            continue
        if not entry.path.exists():
            raise UsageError(f"there is no {entry.path} to send to the workers", "Check cluster.files.")
        yield from entry.with_includes()
    # The copies for reports include the scripts beside the config that its commands name.
    for name in trail.inputs.files if trail.inputs else ():
        if (path := settings.folder / name.partition("/")[2]).is_file():
            yield path
