"""Container images, made of local files by umoci and skopeo."""

import io
import subprocess
import tarfile
from pathlib import Path


def run(*argv):
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def member(name, data=None, **fields):
    """A folder if its name ends in a slash, a link if it has a `linkname`, and else a file."""
    header = tarfile.TarInfo(name)
    header.mode, header.size = 0o755, len(data or b"")
    if name.endswith("/") or "linkname" in fields:
        header.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.SYMTYPE
    for key, value in fields.items():
        setattr(header, key, value)
    return header, io.BytesIO(data or b"")


def tarball(path, *members):
    with tarfile.open(path, "w") as tar:
        for header, file in members:
            file.seek(0)
            tar.addfile(header, file)
    return path


def add_image(layout: Path, name, layers, *options):
    """Adds an image to an OCI layout. A layer is a list of members, and the options go to `umoci config`."""
    if not layout.exists():
        run("umoci", "init", "--layout", layout)
    image = f"--image={layout}:{name}"
    run("umoci", "new", image)
    for members in layers:
        run("umoci", "raw", "add-layer", image, tarball(layout.with_name("layer.tar"), *members))
    run("umoci", "config", image, *options)
    return layout


def copied(layout: Path, name, transport, *options):
    """The image as an `oci-archive` or a `docker-archive`."""
    archive = layout.with_name(f"{transport}{len(options)}.tar")
    target = f"{transport}:{archive}:{name}"
    run(
        "skopeo",
        "--insecure-policy",
        "--tmpdir",
        layout.parent,
        "copy",
        *options,
        f"oci:{layout}:{name}",
        target,
    )
    return archive
