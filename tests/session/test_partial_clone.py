"""Partial clones: what they lack is fetched from their own remote, and never into them."""

import json
import shutil

import pytest

from bisectperf.system import known_folders
from tests.builders.test_kbuild import Toy, speed
from tests.support.program import bisectperf
from tests.support.repos import git, snapshot


def make_partial(tree, kind="blob:none", url="file://{}"):
    """Moves the repository away, and puts a partial clone of it in its place. Returns where it now is."""
    origin = tree.rename(tree.with_name("origin"))
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tree.parent, "clone", "-q", "--origin=upstream", f"--filter={kind}", f"file://{origin}", tree)
    git(tree, "remote", "set-url", "upstream", url.format(origin))
    assert "?" in git(tree, "rev-list", "--objects", "--all", "--missing=print")
    return origin


@pytest.mark.parametrize(("kind", "url"), [("blob:none", "file://{}"), ("tree:0", "../origin")])
def test_a_bisection_runs_to_its_end_and_leaves_the_clone_alone(project, kind, url):
    planted = project()
    make_partial(planted.tree, kind, url)
    before = snapshot(planted.tree)
    assert "a partial clone; what it lacks is fetched from upstream" in " ".join(
        planted("doctor").out.split()
    )
    ended = planted.run("--", "speed")
    planted.assert_found(ended)
    said = " ".join(ended.err.split())
    assert said.index("will be fetched from its remote upstream") < said.index("Bisecting")
    (culprit,) = planted.report()["culprits"]
    assert culprit["revert"] == pytest.approx(1, abs=0.1) and culprit["files"] == ["speed/step"]
    assert "will lack" not in said
    assert {path: digest for path, (digest, _) in snapshot(planted.tree).items()} == {
        path: digest for path, (digest, _) in before.items()
    }


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_kernel_tree_with_a_commit_as_a_patch(tmp_path, kind):
    broken = {"before-link": "exit 1"}
    steps = [
        broken,
        broken | {"a": "1"},
        broken | speed(50),
        broken | speed(50) | {"a": "2"},
        speed(50) | {"a": "2"},
    ]
    toy = Toy(tmp_path, *steps, speed(1))
    make_partial(tmp_path / "tree", kind)
    (tmp_path / "bisectperf.yaml").write_text(
        "tree: tree\nbuild: {config: base, min_free: 1M, patches: c5}\nguest: {kind: local}\n"
        "benchmark: {command: 'install $BISECTPERF_ARTIFACTS/bzImage image && ./image', better: higher}"
    )
    ends = ["--good", "c1", "--bad", "c4"]
    assert "the patch " in bisectperf("run", *ends, "--dry-run", cwd=tmp_path).out
    ended = bisectperf("run", *ends, cwd=tmp_path)
    assert ended.status == 0, ended.err
    report = json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)
    assert [culprit["commit"] for culprit in report["culprits"]] == [toy.ids[3]]


def test_a_remote_that_is_away_stops_the_run_and_skips_nothing(project):
    planted = project()
    origin = make_partial(planted.tree)
    assert planted.run("--set", "search.max_builds=3").status == 4
    away = origin.rename(origin.with_name("away"))
    assert planted("doctor").status == 1
    ended = planted("resume", "--set", "search.max_builds=99")
    assert ended.status == 1 and "cannot fetch what the partial clone" in " ".join(ended.err.split())
    assert not [row for row in planted.report()["trail"] if row["verdict"] == "skip"]
    away.rename(origin)
    shutil.rmtree(known_folders.cache_folder("fetched"))  # as a cleaner of caches may
    planted.assert_found(planted("resume"))


def test_the_users_rewriting_of_urls_applies(project):
    planted = project()
    origin = make_partial(planted.tree, url="mirror:origin")
    git(planted.tree, "config", f"url.file://{origin.parent}/.insteadOf", "mirror:")
    assert planted("compare", "c0", "c3", "--runs", "1").status == 0
