"""Packages as the subjects of `compare` and as the ends of `run`."""

import re
import subprocess

import pytest

from bisectperf.builders import prebuilt
from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.spaces import commit_ends
from bisectperf.system.arch import X86_64
from bisectperf.system.git.repository import Repository
from tests.support import options
from tests.support.repos import git

IS_NEW_PACKAGE = 'grep -qs 6.2.0-1 "$BISECTPERF_ARTIFACTS/bzImage"'


def packaged(project, new_config="CONFIG_A=y\n", **how):
    options.with_options(project, **how)
    git(project.tree, "tag", "v6.1.7", "c0")
    git(project.tree, "tag", "v6.2", "main")
    old = options.kernel_deb(project.folder, "6.1.0-50-amd64", "6.1.9", "CONFIG_A=y\n")
    new = options.kernel_deb(project.folder, "6.2.0-1-amd64", "6.2.0", new_config)
    return old.name, new.name


def test_compare_gives_short_names_and_ranks_the_config(project):
    project = project()
    drivers = "".join(f"CONFIG_DRIVER{number}=m\n" for number in range(40))
    ends = packaged(project, f"CONFIG_A=y\n{drivers}CONFIG_RETPOLINE=y\n", slow=IS_NEW_PACKAGE)
    assert project("compare", *ends).status == project("compare", *ends).status == 0
    report = project.report()
    assert [one["name"] for one in report["subjects"]] == ["6.1.0-50-amd64", "6.2.0-1-amd64"]
    assert report["subjects"][1]["change"] == pytest.approx(-0.5, abs=0.02) and len(report["samples"]) == 10
    assert "CONFIG_RETPOLINE=y\n  (and 40 that seem not to touch" in project("report").out


def test_the_config_diff_leads_with_real_changes_and_leaves_out_new_names(project):
    project = project()
    options.with_options(project)
    added = "".join(f"CONFIG_ADDED{number}=y\n" for number in range(40))
    configs = {
        "6.1.0": "CONFIG_RETPOLINE=y\nCONFIG_CPU_SRSO=y\nCONFIG_SLS=y\n# CONFIG_LRU_GEN_ENABLED is not set\n",
        "6.12.0": f"{added}CONFIG_MITIGATION_RETPOLINE=y\nCONFIG_MITIGATION_SRSO=y\n"
        "CONFIG_LRU_GEN_ENABLED=y\n",
    }
    names = [options.kernel_deb(project.folder, f"{one}-1", one, text).name for one, text in configs.items()]
    assert project("compare", *names, "--runs", "2").status == 0
    listed = re.findall(r"CONFIG_(\w+)=", project("report").out)
    assert listed[:3] == ["SLS", "LRU_GEN_ENABLED", "ADDED0"] and not re.search("RETPOLINE|SRSO", str(listed))


def test_run_goes_from_the_packages_to_the_commit(project):
    project = project()
    good, bad = packaged(project, slow=IS_NEW_PACKAGE)
    ended = project("run", "--good", good, "--bad", bad)
    print(ended.err, ended.out)
    project.assert_found(ended)
    assert "the nearest tag in the tree is v6.1.7" in " ".join(ended.err.split())
    report = project.report()
    assert report["package_change"] == pytest.approx(-0.5, abs=0.02)
    assert [end["name"] for end in report["ends"].values()] == ["6.1.0-50-amd64", "6.2.0-1-amd64"]
    for name in ("email", "bundle", "csv"):
        assert project("report", "--format", name, "-o", "out").status == 0
    assert project("resume").status == project("run", "--good", good, "--bad", bad).status == 0
    assert len(project.report()["samples"]) == len(report["samples"])


def test_run_goes_from_the_packages_to_the_option(project):
    project = project(culprit=None)
    good, bad = packaged(project, "CONFIG_B=y\nCONFIG_C=y\n", slow="has B=y")
    assert project("run", "--good", good, "--bad", bad).status == 0
    assert options.found_options(project) == [("kconfig", "CONFIG_B", "n", "y")]


@pytest.mark.parametrize("factor", [1, 2], ids=["not at all", "the other way"])
def test_a_change_that_own_builds_lack_lies_in_the_distribution(project, factor):
    project = project(factor=factor)
    good, bad = packaged(project, slow=IS_NEW_PACKAGE)
    ended = project("run", "--good", good, "--bad", bad)
    print(ended.out)
    assert ended.status == 4 and "lies in the distribution's patches" in " ".join(ended.out.split())
    assert project.blamed() == [] and "regzbot" not in project("report", "--format", "email").out
    assert "falls by 50" in project.report()["headline"] or "falls by 49" in project.report()["headline"]
    assert project("report", "--format", "bundle", "-o", "out").status == 0


def test_packages_that_do_not_differ_take_no_build(project):
    project = project()
    good, bad = packaged(project)
    assert project("run", "--good", good, "--bad", bad, "--set", "search.min_change=5%").status == 3
    assert project.counted("builds") == []


def test_ubuntus_config_is_in_the_package_beside_it(tmp_path):
    release = "6.8.0-45-generic"
    image = {f"boot/vmlinuz-{release}": options.make_image(release)}
    package = options.make_deb(tmp_path / f"linux-image-unsigned-{release}_6.8.0-45.45_amd64.deb", image)
    with pytest.raises(UsageError, match="no kernel config was found"):
        prebuilt.require_config(package)
    config = {f"boot/config-{release}": "CONFIG_A=y\n"}
    modules = options.make_deb(tmp_path / f"linux-modules-{release}_6.8.0-45.45_amd64.deb", config)
    assert prebuilt.require_config(package).read_text() == "CONFIG_A=y\n"
    with pytest.raises(UsageError, match="holds no kernel image"):
        prebuilt.release_of(modules)
    package.write_bytes(package.read_bytes()[:200])
    with pytest.raises(UsageError, match="cannot unpack"):
        prebuilt.release_of(package)


@pytest.fixture(scope="module")
def module_code(tmp_path_factory):
    module = tmp_path_factory.mktemp("module") / "a.ko"
    subprocess.run(["gcc", "-c", "-xc", "/dev/null", "-o", module], check=True)
    return module.read_bytes()


def test_a_package_counts_with_the_modules_that_lie_beside_it(tmp_path, module_code):
    def add(part, contents):
        return options.make_deb(tmp_path / f"linux-{part}-6.8.0-45-generic_6.8.0-45.45_amd64.deb", contents)

    def copy():
        return prebuilt.copy_image(Subject("", image=str(package)), tmp_path / "copies", X86_64)

    package = add("image", {"boot/vmlinuz-6.8.0-45-generic": options.make_image("6.8.0-45-generic")})
    with pytest.raises(UsageError, match=r"the modules of 6\.8\.0-45-generic were not found"):
        copy()
    digests = {prebuilt.digest(package)}
    for part in ("modules", "modules-extra"):
        add(part, {f"lib/modules/6.8.0-45-generic/kernel/{part}.ko": module_code})
        assert [*copy().modules.rglob(f"{part}.ko")] and copy().hash == prebuilt.digest(package)
        digests.add(prebuilt.digest(package))
    assert len(digests) == 3


def test_an_image_counts_with_its_config_and_its_modules(tmp_path, module_code):
    subject = Subject("", image=str(image := tmp_path / "vmlinuz"))
    image.write_bytes(options.make_image("7.2.1-own"))
    hashes = {prebuilt.copy_image(subject, tmp_path / "copies", X86_64).hash}
    options.write_files(tmp_path, {"config": "CONFIG_A=m\n"})
    (tmp_path / "modules/7.2.1-own/kernel").mkdir(parents=True)
    with pytest.raises(UsageError, match="were not found"):
        prebuilt.copy_image(subject, tmp_path / "copies", X86_64)
    for code in (module_code, module_code + b"\0"):
        (tmp_path / "modules/7.2.1-own/kernel/a.ko").write_bytes(code)
        kernel = prebuilt.copy_image(subject, tmp_path / "copies", X86_64)
        assert (kernel.modules / "7.2.1-own/kernel/a.ko").read_bytes() == code
        hashes.add(kernel.hash)
    assert len(hashes) == 3


KERNELS = [  # the packages of each, with the image's first
    *(
        [f"{family}-{part}-5.14.0-503.el9.x86_64.rpm" for part in ("core", "modules", "modules-core")]
        for family in ("kernel", "kernel-rt", "kernel-rt-debug", "kernel-uek", "kernel-ml", "kernel-64k")
    ),
    ["kernel-core-5.14.0-570.el9.x86_64.rpm", "kernel-modules-extra-5.14.0-570.el9.x86_64.rpm"],
    ["kernel-default-6.4.0-150600.21.3.x86_64.rpm", "kernel-default-extra-6.4.0-150600.21.3.x86_64.rpm"],
    [
        "linux-image-6.8.0-45-generic_6.8.0-45.45+1_amd64 (1).deb",
        "linux-modules-6.8.0-45-generic_6.8.0-45.45_amd64.deb",
        "linux-modules-extra-6.8.0-45-generic_6.8.0-45.45_amd64.deb",
    ],
    [f"linux-{part}-6.8.0-45-lowlatency_6.8.0-45.45_amd64.deb" for part in ("image-unsigned", "modules")],
    [f"linux-{part}-7.2.1+deb14-amd64_7.2.1-1_amd64.deb" for part in ("image", "base", "binary", "modules")],
    ["linux-headers-6.1.0-50-amd64_6.1.176-1_amd64.deb"],
]


def test_each_package_finds_its_own_companions(tmp_path):
    options.write_files(tmp_path, {name: "" for names in KERNELS for name in names})
    for image, *others in KERNELS:
        assert {path.name for path in prebuilt.companions(tmp_path / image)} == set(others)


@pytest.mark.parametrize("packer", ["zstd", "xz", "gzip"])
def test_archs_config_is_inside_the_image(tmp_path, packer):
    image = options.make_image("7.2.1-arch1-1", options.with_embedded_config("CONFIG_A=y\n", packer))
    root = options.write_files(tmp_path / "root", {"usr/lib/modules/7.2.1-arch1-1/vmlinuz": image})
    package = tmp_path / "linux-7.2.1.arch1-1-x86_64.pkg.tar.zst"
    subprocess.run(["tar", "-caf", package, "-C", root, "usr"], check=True)
    assert prebuilt.require_config(package).read_text() == "CONFIG_A=y\n"


def test_an_rpm(tmp_path):
    folder = "lib/modules/7.2.1-200.fc44.x86_64"
    contents = {f"{folder}/vmlinuz": options.make_image(folder[12:]), f"{folder}/config": "CONFIG_A=y\n"}
    options.write_files(tmp_path / "files", contents)
    (tmp_path / "spec").write_text(
        "Name: kernel-core\nVersion: 7.2.1\nRelease: 200.fc44\nSummary: none\nLicense: none\n%description\n"
        f"%install\ncp -r {tmp_path}/files/lib %{{buildroot}}\n%files\n/lib\n"
    )
    defines = [f"--define=_{name} {tmp_path}" for name in ("topdir", "dbpath", "tmppath")]
    subprocess.run(["rpmbuild", "-bb", *defines, tmp_path / "spec"], check=True, capture_output=True)
    (package,) = tmp_path.glob("RPMS/*/*.rpm")
    assert prebuilt.short_names({"given": package}) == {"given": "7.2.1-200.fc44.x86_64"}
    assert prebuilt.require_config(package).read_text() == "CONFIG_A=y\n"


@pytest.mark.parametrize(
    ("release", "version", "tag"),
    [
        ("6.1.0-50-amd64", "6.1.176", "v6.1.100"),
        ("6.1.0-1-amd64", "6.1.4", "v6.1"),
        ("6.1.0-0.rc3.fc37", "6.1.0-rc3", "v6.1-rc2"),
        ("6.10.0-arch1", None, "v6.10"),
        ("6.2.0-1-amd64", "6.2.1", None),
    ],
)
def test_the_nearest_tag(project, release, version, tag):
    tree = project().tree
    for name in ("v6.1-rc2", "v6.1", "v6.1.9", "v6.1.100", "v6.1.200", "v6.10", "v6.1.150-rt1"):
        git(tree, "tag", name, "c1")
    config = f"# Linux/x86 {version} Kernel Configuration" if version else ""
    if tag:
        assert commit_ends.nearest_tag_of(Repository(tree), release, config, Progress()) == tag
    else:
        with pytest.raises(UsageError, match=r"has no tag v6\.2"):
            commit_ends.nearest_tag_of(Repository(tree), release, config, Progress())


def test_the_ends_may_be_named_as_uname_prints_them(project):
    project = project()
    releases = ("6.1.0-50-amd64", "6.2.0-1-amd64")
    packages = packaged(project, slow=IS_NEW_PACKAGE)
    ended = project("run", "--good", releases[0], "--bad", "6.2.0-999-generic")
    assert ended.status == 2 and "apt-get download linux-image-6.2.0-999-generic" in ended.err
    for package, release in zip(packages, releases, strict=True):
        (project.folder / package).rename(project.folder / f"linux-image-{release}_1_amd64.deb")
    project.assert_found(project("run", "--good", releases[0], "--bad", releases[1]))
    assert tuple(end["name"] for end in project.report()["ends"].values()) == releases
    assert project("compare", *releases, "--runs", "1").status == 0
