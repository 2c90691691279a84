"""What is measured is the build of that commit, wherever the build command has put it."""

import contextlib
import subprocess

import pytest

from bisectperf import config
from bisectperf.builders.command import builder
from bisectperf.journal import State
from bisectperf.measure import testbed
from bisectperf.model import Subject
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository
from tests.support.repos import line

INSTALL = 'rm -rf "$BISECTPERF_CONFIG_DIR/installed"; cp -r speed "$BISECTPERF_CONFIG_DIR/installed"'
READ = """cat {}/* | awk 'BEGIN {{level = 1000 + {noise}}} $1 < 1 {{level *= $1}} END {{print level}}'"""
WRAPPER = """printf '#!/bin/sh\\necho "%s/speed"' "$PWD" > "$BISECTPERF_ARTIFACTS/where\""""


@pytest.mark.parametrize(
    ("build", "folder", "warning"),
    [
        ('ln -s "$PWD/speed" "$BISECTPERF_ARTIFACTS"', '"$BISECTPERF_ARTIFACTS"/speed', ""),
        ('ln -s "$PWD"/speed/* "$BISECTPERF_ARTIFACTS"', '"$BISECTPERF_ARTIFACTS"', ""),
        (INSTALL, "installed", "leaves no artifacts"),
        (
            f'{INSTALL}; ln -s "$BISECTPERF_CONFIG_DIR/installed" "$BISECTPERF_ARTIFACTS/link"',
            '"$BISECTPERF_ARTIFACTS"/link',
            "is a link to",
        ),
        (WRAPPER, '"$(sh "$BISECTPERF_ARTIFACTS/where")"', "runs files of the checkout"),
    ],
    ids=["folder link", "file links", "elsewhere", "link to elsewhere", "wrapper"],
)
def test_a_build_that_is_not_all_in_its_artifacts(project, build, folder, warning):
    command = "echo >> runs; " + READ.format(folder, noise="'$(($(wc -l < runs) * 7 % 11))'")
    keys = {"build": {"command": build}, "benchmark": {"command": command}}
    planted = project(parents=line(6), culprit=4, config=keys)
    ended = planted.run()
    planted.assert_found(ended)
    warnings = {text for build in planted.report()["builds"] for text in build["warnings"]}
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_a_wrapper_from_another_checkout_is_built_again(project, tmp_path):
    planted = project(parents=line(2), culprit=1, config={"build": {"command": WRAPPER}})
    settings, subject = config.load(planted.folder / "bisectperf.yaml"), Subject(planted.ids[0])
    (tmp_path / "state").mkdir()
    arguments = (settings, Repository(planted.tree), State(tmp_path / "state"), Progress())
    with (
        contextlib.closing(testbed.Testbed(*arguments)) as one,
        contextlib.closing(testbed.Testbed(*arguments)) as other,
    ):
        assert "/work-0/" in (one.build(subject)[0].folder / "where").read_text()
        kernel = other.build(subject)[0]
        assert kernel.cached and not other.builder.is_self_contained(kernel)
        assert "/work-1/" in (other.build(subject, reuse=False)[0].folder / "where").read_text()


def test_links_of_every_kind(tmp_path):
    script = """
        mkdir -p checkout out/modules/1.2; cd checkout; echo old > file
        ln file ../out/hard; ln -s "$PWD" ../out/modules/1.2/build; ln -s /usr ../out/modules/1.2/source
        ln -s "$0/out/hard" ../out/inner
    """
    subprocess.run(["sh", "-ec", script, tmp_path], cwd=tmp_path, check=True)
    builder.detach(tmp_path / "out", tmp_path / "checkout")
    (tmp_path / "checkout/file").write_text("new\n")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert (moved / "hard").read_text() == (moved / "inner").read_text() == "old\n"
    assert [path.name for path in (moved / "modules/1.2").iterdir()] == ["source"]
    assert builder.why_not_self_contained(moved, tmp_path / "checkout") == ""


@pytest.mark.parametrize("target", ["/run", "/run/absent/app", "/dev/shm", "/bin/sh"])
def test_a_link_may_lead_to_a_build_wherever_it_leads(tmp_path, target):
    (tmp_path / "link").symlink_to(target)
    assert "is a link to" in builder.why_not_self_contained(tmp_path, tmp_path / "checkout")


STAMP = "echo >> ../count; cp ../count"
PROGRAM = 'const char stamp[] = STAMP; int main(void) { __asm__(".rept " PAD "; nop; .endr"); return 0; }'
COMPILE = 'echo >> ../count; gcc -DSTAMP=\\"$(wc -l < ../count)\\" -DPAD=\\"0{}\\" ../main.c -o program'


@pytest.mark.parametrize(
    ("build", "has_moved"),
    [
        (f"{STAMP} stamp", False),
        (f"{STAMP} stamp-$(wc -l < ../count)", False),
        (f"{STAMP} stamp; echo $LAYOUT > order", True),
        (COMPILE.format(""), False),
        (COMPILE.format("") + "; echo $LAYOUT > environment", False),
        (COMPILE.format("$LAYOUT") + "; printf '\\177ELF' > damaged", True),
    ],
)
def test_only_moved_code_counts_as_another_layout(tmp_path, build, has_moved):
    (tmp_path / "main.c").write_text(PROGRAM)
    for name, layout in (("usual", ""), ("other", "7"), ("again", "")):
        (tmp_path / name).mkdir()
        subprocess.run(["sh", "-ec", f"LAYOUT={layout}; {build}"], cwd=tmp_path / name, check=True)
    assert builder.has_moved(*(tmp_path / name for name in ("other", "usual", "again"))) == has_moved
