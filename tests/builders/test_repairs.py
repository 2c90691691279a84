"""Repairs of old kernels and the choice of toolchain, on toy trees."""

import subprocess

import pytest

from bisectperf.builders import elf
from bisectperf.builders.kbuild import repairs
from bisectperf.errors import CommitError, UsageError
from tests.builders.test_kbuild import GCC, Toy, speed
from tests.support import toy_kernel
from tests.support.program import bisectperf
from tests.support.repos import git

OLD = {"speed.c": "#ifndef MENDED\n#error too old\n#endif\nint speed(void) { return 7; }", "age": "old"}
FIX = {"speed.c": OLD["speed.c"].replace("#ifndef MENDED", "#if 0"), "age": "new"}


@pytest.fixture
def table(tmp_path, monkeypatch):
    def write(keys):
        (tmp_path / "table").write_text(f"- {{name: age, has: {{age: old}}, {keys}}}")

    monkeypatch.setattr(repairs, "TABLE", tmp_path / "table")
    return write


def test_flags_go_only_to_the_commits_that_need_them(tmp_path, table):
    table("flags: {CC: [-DMENDED]}, since: {gcc: '4.9', make: '3', binutils: '2.1', glibc: '2.4'}")
    toy = Toy(tmp_path, OLD)
    assert (toy.speed(1), toy.build(1).repairs, toy.build(0).repairs) == (7, ("age: -DMENDED in CC",), ())


@pytest.mark.parametrize(
    "unmet", ["since: {gcc: '999'}", "arch: arm64", "if_any: {OTHER: false}", "lacks: {age: l}"]
)
def test_a_repair_whose_conditions_do_not_hold(tmp_path, table, unmet):
    table(f"flags: {{CC: [-DMENDED]}}, {unmet}")
    toy = Toy(tmp_path, OLD)
    toy.builder.cover(toy.ids)
    with pytest.raises(CommitError, match=r"too old(.|\n)*build\.patches"):
        toy.build(1)


def test_a_repair_that_affects_speed_goes_to_the_whole_range_or_to_none(tmp_path, table):
    table("flags: {CC: [-DMENDED]}, options: {FAST: n}, affects_speed: true")
    toy = Toy(tmp_path, OLD, speed(50))
    toy.builder.cover([toy.ids[1], toy.ids[2]])
    assert [toy.options(number)["FAST"] for number in (1, 2)] == ["n", "n"]
    assert (
        "for every commit" in toy.build(2).repairs[0]
        and "repairs of every commit" in toy.builder.fingerprint()
    )
    toy.builder = toy.another_builder()
    toy.builder.cover([toy.ids[0], toy.ids[2]])
    assert toy.options(2)["FAST"] == "y"
    with pytest.raises(CommitError, match="could not be applied: age"):
        toy.build(1)


def test_upstreams_fix_is_picked_from_the_users_repository(tmp_path, table):
    shifted = OLD | {"speed.c": OLD["speed.c"].replace("7", "8") + "\n\n\n\n\n/* more */"}
    toy = Toy(tmp_path, shifted, OLD, FIX)
    table(f"pick: ['{toy.ids[3][:12]}', '{'0' * 12}'], options: {{FAST: n}}, affects_speed: true")
    toy.builder.cover([toy.ids[1], toy.ids[3]])
    assert (toy.speed(1), toy.build(1).repairs) == (8, (f"age: cherry-picked {toy.ids[3][:12]}",))
    assert toy.options(1)["FAST"] == "y" and toy.build(3).repairs == ()
    assert git(tmp_path / "tree", "status", "--porcelain") == ""


@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16"), None]
)
def test_the_users_patch_is_applied_where_it_fits(tmp_path, encode):
    toy = Toy(tmp_path, OLD | {"other": ""}, OLD, FIX)
    if encode:
        (tmp_path / "my fix").write_bytes(
            encode(git(tmp_path / "tree", "format-patch", "-1", "--stdout", "c3") + "\n")
        )
    toy.builder = toy.another_builder(patches=["my fix" if encode else "c3"])
    assert [len(toy.build(number).repairs) for number in range(4)] == [0, 1, 1, 0]
    assert toy.speed(2) == 7
    assert toy.compiled().count("speed") == 2  # the patched file is the same in three commits


@pytest.mark.parametrize(("name", "message"), [("base", "is not a patch"), ("nowhere", "neither a file")])
def test_what_is_no_patch(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        Toy(tmp_path, patches=[name]).builder.fingerprint()


def test_the_real_table_goes_by_content(tmp_path):
    old = {"tools/objtool/Makefile": "all:", "arch/x86/Kconfig.debug": "", "arch/x86/kernel/module.c": ""}
    toy = Toy(tmp_path, old, old | {"arch/x86/kernel/module.c": "R_X86_64_PLT32"}, base="CONFIG_MODULES=y")
    assert [len(toy.build(number).repairs) for number in range(3)] == [0, 1, 0]
    assert toy.build(1).repairs == ("PLT32 in modules: PLT32 relocations of modules made PC32",)


def test_plain_relocations_still_link_and_run(tmp_path):
    for name in ("main.c", "speed.c"):
        (tmp_path / name).write_text(toy_kernel.FILES[name])
    subprocess.run(["gcc", "-c", "main.c"], cwd=tmp_path, check=True)

    def relocations():
        return subprocess.check_output(["readelf", "-r", tmp_path / "main.o"], text=True)

    assert "PLT32" in relocations()
    elf.make_relocations_plain(tmp_path / "main.o")
    assert "PLT32" not in relocations()
    assert (
        subprocess.check_output("gcc -static main.o speed.c && ./a.out", shell=True, cwd=tmp_path) == b"100\n"
    )


def test_the_compiler_variables_and_a_prefix(tmp_path):
    (tmp_path / "cc").write_text(f'#!/bin/sh\nexec {GCC} -DFACTOR=3 "$@"')
    (tmp_path / "cc").chmod(0o755)
    keys = {"cc": str(tmp_path / "cc"), "make": {"KCFLAGS": "-DMORE=1"}, "prefix": "env WORK={work} KEPT=1"}
    toy = Toy(tmp_path, {**speed("FACTOR + MORE"), "before-link": 'test -d "$WORK"'}, **keys)
    assert toy.speed(1) == 4
    assert "KCFLAGS=-DMORE=1" in toy.builder.facts()["make variables"]


def test_a_toolchain_that_is_missing_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"not installed: clang-999, ld\.lld-999"):
        Toy(tmp_path, make={"LLVM": "-999"}).builder.fingerprint()


def test_a_distributions_config_loses_what_only_the_distribution_can_build(tmp_path):
    base = 'CONFIG_DEBUG_INFO=y\nCONFIG_MODULE_SIG=y\nCONFIG_SYSTEM_TRUSTED_KEYS="debian/certs/x.pem"\n'
    names = ("DEBUG_INFO", "MODULE_SIG", "SYSTEM_TRUSTED_KEYS")
    toy = Toy(tmp_path, {"Kconfig": "\n".join(f"config {name} default y" for name in names)}, base=base)
    assert [toy.options(1)[name] for name in names] == ["n", "n", '""']
    assert toy.build(1).warnings == ()


def test_a_patch_that_a_commit_has_is_not_applied_to_a_twin_of_its_place(tmp_path):
    def twins(first):
        body = "{{\n\t;\n\t;\n\t;\n\treturn {};\n\t;\n\t;\n\t;\n}}\n"
        return {"speed.c": f"int other(void)\n{body.format(first)}int speed(void)\n{body.format(1)}"}

    toy = Toy(tmp_path, twins(1), twins(2), patches=["c2"])
    assert (toy.speed(2), toy.build(2).repairs, len(toy.build(1).repairs)) == (1, (), 1)


def test_the_users_patch_spares_the_range_a_workaround(tmp_path, table):
    table("options: {FAST: n}, affects_speed: true")
    toy = Toy(tmp_path, OLD, FIX, patches=["c2"])
    toy.builder.cover(toy.ids[1:])
    assert toy.options(1)["FAST"] == "y"


def test_git_replace_does_not_get_a_kernel_cached_under_another_tree(tmp_path):
    toy = Toy(tmp_path, speed(1), speed(2))
    git(tmp_path / "tree", "replace", toy.ids[1], toy.ids[2])
    assert (toy.speed(1), toy.speed(2)) == (1, 2)


@pytest.fixture
def patched(tmp_path):
    """c1 makes the toy kernel faster, and the file `fix` is that commit. It does not fit c2."""
    Toy(tmp_path, speed(200), speed(50))
    (tmp_path / "fix").write_text(git(tmp_path / "tree", "format-patch", "-1", "--stdout", "c1") + "\n")
    (tmp_path / "bisectperf.yaml").write_text(
        "{tree: tree, build: {config: base, min_free: 1M}, guest: {kind: local}, compare: {runs: 2}}"
    )
    command = 'install "$BISECTPERF_ARTIFACTS/bzImage" kernel && ./kernel'
    return lambda *args: bisectperf("compare", "--command", command, *args, cwd=tmp_path)


@pytest.mark.parametrize(
    ("revision", "status", "said"),
    [
        ("c0", 0, "2.000"),
        ("c1", 2, "the patch fix is in c1 already"),
        ("c2", 2, "the patch fix does not apply to c2: patch failed: speed.c:1"),
    ],
)
def test_a_patch_that_is_compared_must_apply(patched, revision, status, said):
    ended = patched(revision, "--each", "build.patches=[]", "--each", "build.patches=fix")
    assert ended.status == status and said in ended.out + ended.err


def test_a_patch_that_is_left_out_of_a_kernel_is_named_in_the_answer(patched):
    ended = patched("c0", "c1", "c2", "--set", "build.patches=fix")
    assert "The patch fix does not apply to c2, and was left out there" in " ".join(ended.out.split())
