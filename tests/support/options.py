"""Gives a `Project` ends that differ in options, and makes packages of made-up kernels."""

import gzip
import struct
import subprocess

from bisectperf.options import kconfig_file

BUILD = """
if [ -n "$BISECTPERF_KCONFIG" ]; then cp "$BISECTPERF_KCONFIG" .config; else : > .config; fi
has() {{ grep -qx "CONFIG_$1" .config; }}
if {broken}; then echo 'core.c:7:1: error: does not compile' >&2; exit 2; fi
{more}
"""
# The project's benchmark multiplies all numbers in speed/, so this scales its output.
BENCH = """
has() {{ grep -qsx "CONFIG_$1" "$BISECTPERF_ARTIFACTS/.config" "$BISECTPERF_ARTIFACTS/config"; }}
booted() {{ case " $BISECTPERF_CMDLINE " in *" $1 "*) ;; *) false ;; esac; }}
sysctl() {{ echo "$BISECTPERF_SYSCTLS" | grep -qx "$1"; }}
test -f before-run  # a bundle keeps the files that this script names
factor=1
if {slow}; then factor=0.5; fi
{more}
if [ -f "$BISECTPERF_ARTIFACTS/bzImage" ]; then
    echo 1 >> runs; sed -n "$(wc -l < runs)p" noise | awk -v f=$factor '{{ print 1000 * f * $1 }}'
else
    sh bench | tail -n 1 | awk -v f=$factor '{{ print f * $1 }}'
fi
"""
CONTROL = "Package: linux-image\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n"
SAME_COMMIT = ["--good", "c1", "--bad", "c1"]
CONFIGS = ["--good-config", "good.config", "--bad-config", "bad.config"]


def with_options(project, slow="false", broken="false", build="", bench="", count=40):
    """`slow` and `broken` are conditions of the shell. Even options get switched on, and odd ones off."""
    project.write("before-build", BUILD.format(broken=broken, more=build))
    project.write("bench-options", BENCH.format(slow=slow, more=bench))
    project.configure(benchmark={"command": "sh bench-options"})
    for name, values in (("good", "ny"), ("bad", "yn")):
        options = {"SAME": "y"} | {f"OPTION_{number}": values[number % 2] for number in range(count)}
        project.write(f"{name}.config", kconfig_file.text(options))
    return project


def found_options(project):
    return [(one["kind"], one["name"], one["old"], one["new"]) for one in project.report()["options"]]


def make_image(release, payload=b"", banner="#1 SMP"):
    """As much of a bzImage as its boot protocol needs."""
    image = bytearray(0x800)
    image[0x1F1] = 3
    image[0x202:0x206] = b"HdrS"
    struct.pack_into("<H", image, 0x20E, 0x200)
    struct.pack_into("<II", image, 0x248, 0, len(payload))
    version = f"{release} (builder@example.org) {banner}".encode()
    image[0x400 : 0x400 + len(version)] = version
    return bytes(image) + payload


def with_embedded_config(text, packer):
    vmlinux = b"\x7fELF IKCFG_ST in the code IKCFG_ST" + gzip.compress(text.encode()) + b"IKCFG_ED"
    packed = subprocess.check_output([packer, "-c"], input=vmlinux)
    return packed if packer == "gzip" else packed + struct.pack("<I", len(vmlinux))


def write_files(root, contents):
    for name, data in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return root


def make_deb(path, contents):
    root = write_files(path.with_suffix(".root"), {"DEBIAN/control": CONTROL, **contents})
    subprocess.run(["dpkg-deb", "--root-owner-group", "-b", root, path], check=True, capture_output=True)
    return path


def kernel_deb(folder, release, version, config, **image):
    header = (
        f"#\n# Automatically generated file; DO NOT EDIT.\n# Linux/x86 {version} Kernel Configuration\n#\n"
    )
    contents = {
        f"boot/vmlinuz-{release}": make_image(release, **image),
        f"boot/config-{release}": header + config,
    }
    return make_deb(folder / f"linux-image-{release}_1_amd64.deb", contents)
