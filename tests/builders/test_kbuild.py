"""The kernel builder, with real make and gcc on a toy tree."""

import shutil
import subprocess

import pytest

from bisectperf import config
from bisectperf.builders import BUILDERS, BuildContext
from bisectperf.builders.kbuild import kconfig
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.kernel_requirements import Requirements
from bisectperf.model import Subject
from bisectperf.options import kconfig_file
from bisectperf.progress import Progress
from bisectperf.system import known_folders
from bisectperf.system.git.repository import Repository
from tests.support import toy_kernel
from tests.support.program import bisectperf
from tests.support.repos import line, make_repository

GCC = shutil.which("gcc")


class Toy:
    """Commit 0 is the toy kernel, and commit N has the Nth set of changed files on top of that."""

    def __init__(self, folder, *changes, base="CONFIG_FAST=y\n", **settings):
        self.folder = folder
        trees = [toy_kernel.FILES | change for change in ({}, *changes)]
        self.ids = make_repository(folder / "tree", line(len(changes)), trees.__getitem__)
        (folder / "base").write_text(base)
        self._settings = {"config": "base", "min_free": "1M", **settings}
        self.builder = self.another_builder()

    def another_builder(self, **settings):
        loaded = config.load(None, {"build": self._settings | settings}, self.folder)
        needs = Requirements(kconfig={"CONSOLE": "y", "ONLY_IN_OTHER_VERSIONS": "y"})
        repository = Repository(self.folder / "tree")
        return BUILDERS["kbuild"](
            BuildContext(
                loaded.build,
                self.folder,
                repository,
                needs,
                self.folder,
                Progress(),
                **self.builder_context(),
            )
        )

    def builder_context(self):
        return {}

    def build(self, number, reverts=()):
        subject = Subject(self.ids[number], tuple(self.ids[revert] for revert in reverts))
        return self.builder.build(subject, self.folder / "build.log")

    def speed(self, number, reverts=()):
        image = self.build(number, reverts).image
        runnable = self.folder / "image"
        runnable.write_bytes(image.read_bytes())
        runnable.chmod(0o755)
        return int(subprocess.check_output([runnable]))

    def options(self, number):
        return kconfig_file.read(self.build(number).config)

    @property
    def workspace(self):
        return next(path for path in known_folders.cache_folder("work").iterdir() if path.is_dir())

    def compiled(self):
        """What was compiled since the last call."""
        record = self.workspace / "compiled"
        names = sorted(record.read_text().split())
        record.write_text("")
        return names


def replace_gcc(folder, monkeypatch, script):
    (folder / "bin").mkdir()
    (folder / "bin/gcc").write_text(f"#!/bin/sh\n{script}")
    (folder / "bin/gcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")


def speed(value):
    return {"speed.c": f"int speed(void) {{ return {value}; }}"}


def test_builds_incrementally_and_out_of_tree(tmp_path):
    toy = Toy(tmp_path, speed(50))
    assert (toy.speed(0), toy.compiled()) == (100, ["main", "speed"])
    assert (toy.speed(1), toy.compiled()) == (50, ["speed"])
    assert (toy.speed(0), toy.compiled()) == (100, [])
    assert not list((toy.workspace / "source").glob("*.o"))


def test_equal_code_gives_an_equal_hash(tmp_path):
    toy = Toy(tmp_path, {"README": "words"}, speed(50))
    first, same, other = (toy.build(number) for number in range(3))
    assert (first.hash, first.build_id) == (same.hash, same.build_id)
    assert first.hash != other.hash and first.build_id != other.build_id


def test_every_commit_starts_from_the_same_config(tmp_path):
    def with_default(value):
        return {"Kconfig": toy_kernel.FILES["Kconfig"] + f"\nconfig NEW default {value}"}

    toy = Toy(
        tmp_path,
        with_default("y"),
        with_default("m"),
        {"Kconfig": "config CONSOLE default n"},
        base="CONFIG_FAST=m",
    )
    assert toy.options(1)["NEW"] == "y"
    assert toy.options(2)["NEW"] == "m"
    assert "FAST" not in toy.options(3)
    assert toy.options(0)["FAST"] == "m"


def test_a_make_target_is_made_anew_for_each_commit(tmp_path):
    toy = Toy(tmp_path, {"Kconfig": "config FAST default m\nconfig CONSOLE default n"}, config="defconfig")
    assert [toy.options(number)["FAST"] for number in (0, 1)] == ["y", "m"]
    assert toy.options(1)["CONSOLE"] == "y"


def test_an_option_that_only_the_shipped_config_switches_off_is_no_loss():
    layers = kconfig.ConfigLayers(
        "default", "", {}, {"MICROCODE": "n", "PM": "n", "SMP": "y"}, {"PM": "n"}, {}
    )
    losses = layers.lost_options({"MICROCODE": "y", "PM": "y"}, lambda: {"MICROCODE", "PM", "SMP"})
    assert [loss.split()[0] for loss in losses] == ["CONFIG_PM=n", "CONFIG_SMP=y"]


def test_names_the_options_that_do_not_survive(tmp_path):
    (tmp_path / "mine").write_text("CONFIG_UNMET=y\n# CONFIG_CONSOLE is not set\n")
    toy = Toy(tmp_path, fragments=["mine"], options={"CONFIG_TYPO": "y", "FAST": "off"})
    assert toy.options(0) == {"FAST": "n", "CONSOLE": "y", "MODULES": "n"}
    assert sorted(toy.build(0).warnings) == [
        "CONFIG_CONSOLE=n did not survive oldconfig: the guest needs it to be y",
        "CONFIG_TYPO=y did not survive oldconfig: this kernel has no such option",
        "CONFIG_UNMET=y did not survive oldconfig: its dependencies make it n",
    ]


def test_modules_are_installed_when_the_config_has_them(tmp_path):
    kernel = Toy(tmp_path, base="CONFIG_MODULES=y").build(0)
    assert [path.name for path in (kernel.modules / "1.2.3").iterdir()] == ["toy.ko"]


def test_a_compile_error_is_proven_on_one_object_and_keeps_the_rest(tmp_path):
    toy = Toy(tmp_path, speed("nothing"), speed(50))
    toy.build(0)
    toy.compiled()
    with pytest.raises(CommitError, match=r"speed\.c:1:\d+: error: .nothing. undeclared"):
        toy.build(1)
    assert toy.speed(2) == 50
    assert "main" not in toy.compiled()


def test_an_earlier_image_is_never_taken_for_the_new_one(tmp_path):
    toy = Toy(tmp_path, {"Makefile": toy_kernel.MAKEFILE.replace("\tcp ", "\ttrue ")})
    toy.build(0)
    with pytest.raises(CommitError, match="left no"):
        toy.build(1)


@pytest.mark.parametrize(
    "change",
    [
        {"speed.c": '#if __has_include("stale.h")\n#error stale\n#endif\nint speed(void) { return 50; }'},
        {"before-link": 'test ! -e "$1/stale.h"', **speed(50)},
    ],
)
def test_stale_objects_never_cause_a_skip(tmp_path, change):
    toy = Toy(tmp_path, {"before-link": 'touch "$1/stale.h"'}, change)
    toy.build(1)
    assert toy.speed(2) == 50


def test_a_killed_compiler_is_the_hosts_fault_and_its_object_is_not_trusted(tmp_path, monkeypatch):
    toy = Toy(tmp_path, speed(50))
    toy.build(0)
    script = f"""
        [ "$1" != --version ] || exec {GCC} --version
        for last; do :; done
        touch "$last"
        exec {GCC} -wrapper 'sh,-c,kill -KILL $$' "$@"
    """
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="killed"):
        replace_gcc(tmp_path, patch, script)
        toy.build(1)
    assert toy.speed(1) == 50


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo x | cat > /dev/full", "disk space"), ("no-such-tool", "needs no-such-tool")],
)
def test_the_hosts_faults_are_no_skips(tmp_path, script, message):
    with pytest.raises(HostError, match=message):
        Toy(tmp_path, {"before-link": script}).build(1)


def test_a_compiler_that_changes_under_the_run_stops_it(tmp_path, monkeypatch):
    toy = Toy(tmp_path, speed(50))
    toy.build(0)
    replace_gcc(tmp_path, monkeypatch, "echo gcc 99.1")
    with pytest.raises(HostError, match=r"compiler has changed.* is now gcc 99\.1"):
        toy.build(1)


def test_a_whole_bisection_and_a_changed_config_or_compiler(tmp_path, monkeypatch):
    toy = Toy(tmp_path, {"a": ""}, speed("typo"), {"b": ""}, speed(50), {"c": "", **speed(50)})
    (tmp_path / "bisectperf.yaml").write_text(
        "tree: tree\nbuild: {config: base, min_free: 1M}\nguest: {kind: local}\n"
        "benchmark: {command: 'install $BISECTPERF_ARTIFACTS/bzImage image && ./image'}"
    )
    ended = bisectperf("run", "--good", "c0", "--bad", "c5", cwd=tmp_path)
    assert ended.status == 0 and f"first bad commit is {toy.ids[4]}" in ended.out
    (tmp_path / "base").write_text("CONFIG_FAST=m")
    replace_gcc(tmp_path, monkeypatch, "echo gcc 99.1")
    ended = bisectperf("resume", cwd=tmp_path)
    assert ended.status == 2
    assert "the kernel config has changed" in ended.err and "is now gcc 99.1" in ended.err


def test_free_space_is_checked_before_a_build(tmp_path):
    toy = Toy(tmp_path, min_free="9000T")
    with pytest.raises(HostError, match="MiB free"):
        toy.build(0)
    assert not (toy.workspace / "source/.objects").exists()


def test_a_build_that_hangs_is_ended(tmp_path):
    with pytest.raises(CommitError, match="took over 1 s"):
        Toy(tmp_path, {"before-link": "sleep 600"}, timeout="1s").build(1)


def test_reverts(tmp_path):
    toy = Toy(tmp_path, speed(50), {**speed(50), "README": "words"}, speed(25))
    assert toy.speed(2, reverts=[1]) == 100
    with pytest.raises(CommitError, match="does not revert cleanly"):
        toy.build(3, reverts=[1])
    assert (toy.speed(3), toy.speed(2)) == (25, 50)


def test_the_cache_is_shared_by_config_and_checked(tmp_path):
    toy = Toy(tmp_path)
    first = toy.build(0)
    toy.builder = toy.another_builder()
    assert toy.build(0).cached
    first.image.write_bytes(b"damaged")
    assert not toy.build(0).cached
    assert toy.speed(0) == 100
    toy.builder = toy.another_builder(options={"FAST": "n"})
    assert not toy.build(0).cached


def test_git_locks_of_a_dead_run_are_cleared(tmp_path):
    toy = Toy(tmp_path, speed(50))
    toy.build(0)
    toy.builder.close()
    (toy.workspace / "source/.git/index.lock").touch()
    toy.builder = toy.another_builder()
    toy.compiled()
    assert (toy.speed(1), toy.compiled()) == (50, ["speed"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"config": "nowhere"}, "build.config: there is no file"),
        ({"fragments": ["tinny"]}, "build.fragments: there is no file"),
        ({"base": "CONFIG_A=y\nmake oldconfig\n"}, "base:2: not a kernel option"),
    ],
)
def test_bad_kernel_configs(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        Toy(tmp_path, **settings)


def test_ccache_never_hides_a_change_in_an_included_binary(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DEPEND", "1")
    assert shutil.which("ccache")
    wrap = "cd $1; cp ../payload .; ccache gcc -Wp,-MMD,piggy.d -c ../piggy.S -o speed.o"
    piggy = '.globl speed\nspeed: movzbl byte(%rip), %eax\nret\nbyte: .incbin "payload"'
    toy = Toy(
        tmp_path, *({"before-link": f"sleep 1; {wrap}", "piggy.S": piggy, "payload": byte} for byte in "AB")
    )
    assert (toy.speed(1), toy.speed(2)) == (65, 66)


def test_ccache_preprocesses_only_what_embeds_a_file(tmp_path):
    # As in kbuild, a second make runs in the folder of the objects.
    rules = """
embeds.o: ../payload
%.o: ../%.c ../number.h FORCE
\tCCACHE_STATSLOG=$*.log $(CC) -Wp,-MMD,$*.d -c $< -o $@
FORCE:
"""
    files = {
        "before-link": "sleep 1; make -C $1 -f ../rules speed.o embeds.o",
        "rules": rules,
        "embeds.c": 'asm(".globl byte\\nbyte: .incbin \\"../payload\\"");',
        "speed.c": '#include "number.h"\nextern char byte;\nint speed(void) { return NUMBER + byte; }',
        "Makefile": toy_kernel.MAKEFILE.replace("bzImage: $(OBJECTS)", "bzImage: $(O)/main.o"),
    }
    versions = [(100, "A"), (200, "A"), (100, "B")]
    toy = Toy(
        tmp_path, *(files | {"number.h": f"#define NUMBER {n}", "payload": byte} for n, byte in versions)
    )
    assert [toy.speed(number) for number in (1, 2, 3)] == [165, 265, 166]
    (log,) = known_folders.cache_folder("work").glob("*/source/.objects/speed.log")
    assert "direct_cache_hit" in log.read_text() and "preprocessed_cache" not in log.read_text()


def test_a_slow_compressor_gives_way_to_gzip_unless_the_user_asks_for_it(tmp_path):
    choices = {
        "Kconfig": "config KERNEL_GZIP default n\nconfig KERNEL_XZ default n\nconfig CONSOLE default n"
    }
    toy = Toy(tmp_path, choices, base="CONFIG_KERNEL_XZ=y\n")
    assert (toy.options(1)["KERNEL_GZIP"], toy.options(1)["KERNEL_XZ"]) == ("y", "n")
    assert not any("KERNEL_XZ" in warning for warning in toy.build(1).warnings)
    toy.builder = toy.another_builder(options={"KERNEL_XZ": "y"})
    assert toy.options(1)["KERNEL_XZ"] == "y"
