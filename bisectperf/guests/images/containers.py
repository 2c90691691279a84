"""Finds an image in what `docker save`, podman, buildah, skopeo and umoci write."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec

from bisectperf.errors import UsageError
from bisectperf.guests.images.file_tree import Entry, FileTree
from bisectperf.system.arch import Arch

_DOCKER, _OCI = "manifest.json", "oci-layout"
MARKS = (_DOCKER, _OCI)  # at the top of an archive
_NAME_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_MOST_DEPTH = 4  # of indexes within each other

_Document = TypeVar("_Document")


class _Descriptor(msgspec.Struct):
    digest: str
    annotations: dict[str, str] | None = None

    @property
    def path(self) -> str:
        return f"blobs/{self.digest.replace(':', '/')}"


class _Manifest(msgspec.Struct):
    """Of an image, or else an index of further ones."""

    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None
    manifests: list[_Descriptor] | None = None


class _DockerManifest(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class _Start(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    working_dir: str | None = None


class _Layers(msgspec.Struct):
    diff_ids: list[str] | None = None  # the digest of each, uncompressed


class _Config(msgspec.Struct):
    os: str = "unknown"
    architecture: str = "unknown"
    config: _Start | None = None
    rootfs: _Layers = msgspec.field(default_factory=_Layers)


@dataclass(frozen=True)
class Image:
    names: tuple[str, ...]
    platform: str
    env: dict[str, str]
    working_folder: str
    layers: list[tuple[str, str]]  # the path of each in the archive, and its digest when it is uncompressed


def holds_images(archive: FileTree) -> bool:
    """A root folder may have a manifest.json of some other kind."""
    entry = archive.find(_DOCKER)
    return bool(archive.find(_OCI) or (entry and b'"Layers"' in entry.open().read()))


def file_in(archive: FileTree, path: str) -> Entry:
    if not (entry := archive.find(path)):
        raise tarfile.TarError(f"it lacks {path}")
    return entry


def choose(archive: FileTree, arch: Arch, name: str) -> Image:
    """Raises UsageError unless exactly one image has that architecture, and that name if one is given."""
    found: dict[str, Image] = {}
    for config, image in _images(archive):
        names = (*found[config].names, *image.names) if config in found else image.names
        found[config] = replace(image, names=tuple(dict.fromkeys(names)))
    # One without a name goes by the start of its id, as in `docker images`.
    images = [replace(one, names=one.names or (id.rpartition("/")[2][:12],)) for id, one in found.items()]
    images = [image for image in images if "unknown" not in image.platform]  # such as signatures
    if not images:
        raise tarfile.TarError("it lists no image")
    exact = [image for image in images if name in image.names]
    named = exact or [image for image in images if not name or any(_means(name, one) for one in image.names)]
    if not named:
        raise UsageError(f"has no image {name}, but {_listing(images)}", "Check guest.image_name.")
    fitting = [image for image in named if image.platform == f"linux/{arch.debian}"]
    if not fitting:
        raise UsageError(
            f"is for {', '.join(dict.fromkeys(one.platform for one in named))}, and the guest is {arch.name}",
            f"Pull or build it with --platform linux/{arch.debian}.",
        )
    if len({image.names for image in fitting}) > 1:  # under one name, the first is for the oldest CPUs
        raise UsageError(f"holds several images: {_listing(fitting)}", "Choose one with guest.image_name.")
    return fitting[0]


def _listing(images: list[Image]) -> str:
    return ", ".join(dict.fromkeys(image.names[0] for image in images))


def _means(typed: str, name: str) -> bool:
    """As with docker, the registry and `:latest` may be left out."""
    return f"/{name}".endswith((f"/{typed}", f"/{typed}:latest"))


def _images(archive: FileTree) -> Iterator[tuple[str, Image]]:
    """Each after the path of its config. Docker writes both formats at once, and neither may list all."""
    if archive.find(_DOCKER):
        for one in _read(archive, _DOCKER, list[_DockerManifest]):
            yield one.config, _image(archive, one.config, one.layers or [], tuple(one.repo_tags or ()))
    if archive.find(_OCI):
        yield from _images_under(archive, "index.json", (), _MOST_DEPTH)


def _images_under(
    archive: FileTree, path: str, names: tuple[str, ...], depth: int
) -> Iterator[tuple[str, Image]]:
    manifest = _read(archive, path, _Manifest)
    if config := manifest.config:
        yield config.path, _image(archive, config.path, [one.path for one in manifest.layers or ()], names)
    for inner in manifest.manifests or ():
        if depth and archive.find(inner.path):  # an index also lists the platforms that were not pulled
            own = tuple(filter(None, map((inner.annotations or {}).get, _NAME_KEYS)))
            yield from _images_under(archive, inner.path, names or own, depth - 1)


def _image(archive: FileTree, path: str, layers: list[str], names: tuple[str, ...]) -> Image:
    config = _read(archive, path, _Config)
    start, digests = config.config or _Start(), config.rootfs.diff_ids or []
    env = {name: value for name, _, value in (line.partition("=") for line in start.env or ())}
    pairs = [(layer, digests[place] if digests[place:] else "") for place, layer in enumerate(layers)]
    return Image(names, f"{config.os}/{config.architecture}", env, start.working_dir or "", pairs)


def _read(archive: FileTree, path: str, kind: type[_Document]) -> _Document:
    try:
        return msgspec.json.decode(file_in(archive, path).open().read(), type=kind)
    except msgspec.DecodeError as error:
        raise tarfile.TarError(f"{path}: {error}") from error
