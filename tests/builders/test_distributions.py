"""The configs and the ready-built kernels of distributions."""

import gzip
import json
import platform
import struct
import subprocess

import pytest

from bisectperf import config
from bisectperf.builders import prebuilt
from bisectperf.builders.kbuild import settings as kbuild_settings
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.options import kconfig_file
from bisectperf.system.arch import ARM64, X86_64
from tests.builders.test_kbuild import Toy, speed
from tests.support import toy_kernel
from tests.support.options import make_deb, make_image, write_files
from tests.support.program import bisectperf

FEDORAS = """\
CONFIG_EFI_SBAT_FILE="kernel.sbat"
CONFIG_UNUSED_KSYMS_WHITELIST="abi_symbols"
CONFIG_IMA_APPRAISE_MODSIG=y
CONFIG_IMA=y
"""
CONFIG = """\
tree: tree
build: {{config: base, min_free: 1M, {}}}
guest: {{kind: local}}
benchmark: {{command: 'install $BISECTPERF_ARTIFACTS/bzImage image && ./image', better: higher}}
"""


def layers_of(folder, **keys):
    return config.load(None, {"build": keys}, folder).build.config_layers(folder, {})


def with_options(*lines):
    return {"Kconfig": "\n".join([toy_kernel.FILES["Kconfig"], *(f"config {line}" for line in lines)])}


def test_options_that_need_a_distributions_files_or_make_a_key_are_turned_off(tmp_path):
    (tmp_path / "base").write_text(FEDORAS)
    options = layers_of(tmp_path, config="base").options()
    assert [options[name] for name in kconfig_file.read(tmp_path / "base")] == ['""', '""', "n", "y"]
    assert "EFI_SBAT_FILE" not in layers_of(tmp_path).options()
    assert (
        layers_of(tmp_path, config="base", options={"EFI_SBAT_FILE": "a"}).options()["EFI_SBAT_FILE"] == '"a"'
    )


def test_tiny_has_kvm_clock(tmp_path):
    options = layers_of(tmp_path, fragments="tiny").options()
    assert [options[name] for name in ("HYPERVISOR_GUEST", "PARAVIRT", "KVM_GUEST")] == ["y"] * 3


def test_the_report_says_that_a_range_changes_its_preemption_model_and_a_set_option(tmp_path):
    old = with_options(
        "PREEMPT_VOLUNTARY default y", "WANTED default n", "BASE default n", "HAVE_X default y"
    )
    new = with_options("PREEMPT_VOLUNTARY", "PREEMPT_LAZY default y", "WANTED") | speed(50)
    Toy(tmp_path, old, old | {"a": ""}, new, base="CONFIG_BASE=m\nCONFIG_HAVE_X=y\nCONFIG_UNMET=y")
    (tmp_path / "bisectperf.yaml").write_text(CONFIG.format("options: {WANTED: y}"))
    ended = bisectperf("run", "--good", "c1", "--bad", "c3", cwd=tmp_path)
    assert ended.status == 0 and "Warning: The preemption model is not the same" in ended.err
    model, options = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)["caveats"]
    assert "it is voluntary in c1" in model and model.endswith("but lazy in c3.")
    assert "CONFIG_WANTED is as set in c1" in options and "CONFIG_BASE is as set in c1" in options
    assert "HAVE_X" not in options and "UNMET" not in options
    assert "but lazy in c3" in " ".join(bisectperf("report", "--format", "email", cwd=tmp_path).out.split())


def test_a_preemption_model_of_the_shipped_config_that_a_kernel_lacks_is_no_loss(tmp_path):
    def losses(**keys):
        layers = layers_of(tmp_path, **keys)
        return layers.lost_options(
            {**layers.options(), "PREEMPT_VOLUNTARY": "n"}, lambda: {"PREEMPT_VOLUNTARY"}
        )

    assert losses() == ()
    assert "CONFIG_PREEMPT_VOLUNTARY=y did not survive" in losses(options={"PREEMPT_VOLUNTARY": "y"})[0]


@pytest.mark.parametrize("key", ["config", "kconfig"])
def test_the_running_kernels_config(tmp_path, monkeypatch, key):
    places = (f"{tmp_path}/config-{{release}}", f"{tmp_path}/config.gz")
    monkeypatch.setattr(kbuild_settings, "_RUNNING_CONFIGS", places)
    with pytest.raises(UsageError, match=r"config\.gz can be read; `sudo modprobe configs`"):
        layers_of(tmp_path, **{key: "running"})
    (tmp_path / "config.gz").write_bytes(gzip.compress(b"CONFIG_HZ=300\n"))
    assert layers_of(tmp_path, **{key: "running"}).base == {"HZ": "300"}
    (tmp_path / f"config-{platform.release()}").write_text("CONFIG_HZ=1000\n")
    assert layers_of(tmp_path, **{key: "running"}).base == {"HZ": "1000"}
    (tmp_path / "running").write_text("CONFIG_HZ=100\n")
    assert layers_of(tmp_path, **{key: "running"}).base == {"HZ": "100"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"CONFIG_HZ=300\n", "cannot unpack"),
        (gzip.compress(b"CONFIG_HZ=300\n" * 99)[:-12], "cannot unpack"),
        (gzip.compress(b"\n" * (5 << 20)), "larger than 4 MiB"),
    ],
    ids=["plain", "cut", "large"],
)
def test_a_bad_compressed_config(tmp_path, data, message):
    (tmp_path / "config.gz").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        layers_of(tmp_path, config="config.gz")


@pytest.fixture
def image(tmp_path):
    header = bytearray(0x400)
    header[0x202:0x206] = b"HdrS"
    struct.pack_into("<H", header, 0x20E, 0x200)
    (tmp_path / "vmlinuz").write_bytes(header + b"7.2.0-arch1 (linux@arch) #1 SMP\0")
    return Subject("", image=str(tmp_path / "vmlinuz"))


@pytest.mark.parametrize("packer", [["zstd", "-q", "--rm"], ["xz"], ["gzip"]], ids=lambda packer: packer[0])
def test_compressed_modules_are_unpacked_and_indexed_again(tmp_path, image, packer):
    module = tmp_path / "modules/7.2.0-arch1/kernel/xfs.ko"
    module.parent.mkdir(parents=True)
    subprocess.run(["gcc", "-c", "-xc", "/dev/null", "-o", module], check=True)
    code = module.read_bytes()
    subprocess.run([*packer, module], check=True)
    modules = prebuilt.copy_image(image, tmp_path / "copies", X86_64).modules / "7.2.0-arch1"
    assert (modules / "modules.dep").read_text() == "kernel/xfs.ko:\n"
    assert (modules / "kernel/xfs.ko").read_bytes() == code and not module.exists()


def test_an_x86_image_is_not_booted_on_another_architecture(tmp_path, image):
    with pytest.raises(UsageError, match="is for x86, and `arch` is arm64"):
        prebuilt.copy_image(image, tmp_path / "copies", ARM64)


def test_a_link_in_one_package_does_not_lead_the_files_of_another_out_of_the_cache(tmp_path):
    release, outside = "6.8.0-45-generic", tmp_path / "outside"
    outside.mkdir()
    modules = tmp_path / f"linux-modules-{release}_6.8.0-45.45_amd64.deb"
    modules.with_suffix(".root").mkdir()
    (modules.with_suffix(".root") / "boot").symlink_to(outside)
    make_deb(modules, {})
    image = {f"boot/vmlinuz-{release}": make_image(release)}
    package = make_deb(modules.with_name(modules.name.replace("modules", "image")), image)
    assert prebuilt.release_of(package) == release
    assert not any(outside.iterdir())


def test_an_image_is_not_taken_from_where_a_link_in_the_package_leads(tmp_path):
    outside = write_files(tmp_path / "outside", {"vmlinuz-6.1.0": make_image("6.1.0")})
    (tmp_path / "linux-image.root").mkdir()
    (tmp_path / "linux-image.root/boot").symlink_to(outside)
    with pytest.raises(UsageError, match="holds no kernel image"):
        prebuilt.release_of(make_deb(tmp_path / "linux-image.deb", {}))
