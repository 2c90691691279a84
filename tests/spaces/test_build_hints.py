"""Commits that change no kernel, the cache, and taking turns on a host."""

import os
import threading

import pytest

from bisectperf.builders.kbuild.used_sources import Dependencies
from bisectperf.journal import State
from bisectperf.system import known_folders, lock
from tests.builders.test_kbuild import Toy, speed
from tests.support.program import bisectperf, wait_until
from tests.support.repos import line

CONFIG = """\
tree: tree
build: {config: base, min_free: 1M}
guest: {kind: local}
benchmark: {command: 'install $BISECTPERF_ARTIFACTS/bzImage image && ./image'}
search: {build_cost: 10}
"""


def bisect(toy, *flags):
    (toy.folder / "bisectperf.yaml").write_text(CONFIG)
    ended = bisectperf("run", "--good", toy.ids[0], "--bad", toy.ids[-1], *flags, cwd=toy.folder)
    assert ended.status == 0, ended.err + ended.out
    return ended, State(toy.folder / ".bisectperf").read()


def test_of_1024_commits_with_32_in_the_kernel_few_kernels_are_measured_and_a_repeat_builds_none(tmp_path):
    def files_at(number):
        return {
            "drivers/unused.c": str(number - (number == 21 * 32)),
            "marker.c": f"int marker = {number // 32 - (number // 32 == 21)};",
            **speed(50 if number >= 21 * 32 else 100),
        }

    toy = Toy(tmp_path, *map(files_at, range(1, 1025)))
    ended, trail = bisect(toy)
    assert [culprit.commit for culprit in trail.summary.culprits] == [toy.ids[21 * 32]]
    assert "a file of this kernel: 33 of 1,024." in ended.err  # the first adds marker.c
    assert trail.summary.culprits[0].revert and len({sample.kernel for sample in trail.samples}) <= 11
    toy.compiled()
    _, again = bisect(toy, "--restart")
    assert all(build.cached for build in again.builds) and toy.compiled() == []


def test_a_culprit_that_the_dependencies_hide_is_found_all_the_same(tmp_path):
    def files_at(number):
        hidden = {"docs/factor.txt": "50" if number >= 11 else "100", "docs/other.txt": str(number)}
        link = 'echo "int speed(void) { return $(cat docs/factor.txt); }" | gcc -xc -c - -o $1/speed.o'
        return {**hidden, "before-link": link, "marker.c": f"int marker = {number // 4};"}

    toy = Toy(tmp_path, *map(files_at, range(17)))
    del toy.ids[0]
    assert [culprit.commit for culprit in bisect(toy)[1].summary.culprits] == [toy.ids[11]]


@pytest.mark.parametrize(
    ("path", "matters"),
    [
        ("block/bio.c", True),
        ("block/bfq.c", False),
        ("block/Makefile", True),
        ("block/Kconfig", True),
        ("block/Kconfig.iosched", False),
        ("block/only-in-between.c", True),
        ("drivers/gpu/Makefile", False),
        ("drivers/gpu/only-in-between.c", False),
        ("Makefile", True),
        ("MAINTAINERS", False),
        ("block/configs/x86_64_defconfig", True),
        ("include/linux/only-in-between.h", True),
        ("include/linux/Kbuild", True),
    ],
)
def test_which_files_matter(path, matters):
    at_ends = {"block/bfq.c", "block/Makefile", "block/Kconfig.iosched", "drivers/gpu/Makefile", "Makefile"}
    at_ends |= {"block/configs/x86_64_defconfig", "include/linux/Kbuild"}
    assert (
        path in Dependencies(["./", "block/", "block/bio.c", "block/Kconfig", "include/linux/bio.h"], at_ends)
    ) == matters


@pytest.mark.parametrize(("suspects", "most_builds"), [("speed", 7), ("broken", 14)])
def test_suspects_are_tried_first_and_exclude_nothing(project, suspects, most_builds):
    made = project(parents=line(200), culprit=77, broken=[150], config={"search": {"suspects": suspects}})
    made.assert_found(made.run())
    assert len(set(made.counted("builds"))) <= most_builds


def test_the_cache_keeps_to_its_limit_but_spares_what_is_in_use(tmp_path):
    toy = Toy(tmp_path, speed(1), speed(2), cache_size="1K")
    first, second = toy.build(0), toy.build(1)
    assert first.image.exists()
    other = toy.another_builder()
    toy.builder.close()
    toy.builder = other
    toy.build(1), toy.build(2)
    assert (first.image.exists(), second.image.exists()) == (False, True)


def test_clean_spares_what_is_in_use(tmp_path):
    toy = Toy(tmp_path)
    kernel = toy.build(0)
    assert "In use" in bisectperf("clean", cwd=tmp_path).err and kernel.image.exists()
    toy.builder.close()
    for flags in (["--dry-run"], ["--keep", "1G"]):
        assert "checkouts and objects" in bisectperf("clean", *flags, cwd=tmp_path).out
        assert kernel.image.exists()
    assert "kernels" in bisectperf("clean", cwd=tmp_path).out
    assert not kernel.image.exists() and not any(
        path.is_dir() for path in known_folders.cache_folder("work").iterdir()
    )


def test_builds_share_a_host_and_a_measurement_has_it_alone():
    events = []

    def take(name, alone):
        with lock.take_cpus(name, alone=alone, waiting=lambda who: events.append(f"{name} waits for {who}")):
            events.append(name)

    threads = [threading.Thread(target=take, args=args) for args in (("run", True), ("late build", False))]
    with lock.take_cpus("first", alone=False, waiting=pytest.fail):
        take("build", False)
        for number, thread in enumerate(threads):
            thread.start()
            wait_until(lambda number=number: len(events) == number + 2)
    for thread in threads:
        thread.join()
    waits = f"waits for process {os.getpid()} in first"
    assert events == ["build", f"run {waits}", f"late build {waits}", "run", "late build"]
