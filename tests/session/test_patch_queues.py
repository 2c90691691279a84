"""`run --patches`, on a project whose queue has one slow patch."""

import re
import shutil
import tarfile
from functools import partial

import pytest

from bisectperf import api
from tests.builders.test_kbuild import Toy, speed
from tests.session.test_resume import die_at_write, samples_of
from tests.support import options
from tests.support.program import bisectperf
from tests.support.repos import git, line, snapshot

SLOW = "fixes/slow.patch"


def adding(path, text, header=""):
    return f"{header}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}\n"


def quilt(folder, names, slow=SLOW, factor=0.5):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        header = f"From: Pat Cher <pat@example.org>\nSubject: [PATCH] Add {name}\n\nWhy.\n---\n"
        path = f"{'speed' if name == slow else 'other'}/{name.replace('/', '-')}"
        (folder / name).write_text(adding(path, factor, header))
    (folder / "series").write_text("# a comment\n" + "\n".join(names))
    return folder


@pytest.fixture
def queued(project):
    project = project(parents=line(2), culprit=None)
    names = [f"p{number}.patch" for number in range(12)]
    quilt(project.folder / "patches", [*names[:7], SLOW, *names[7:]])
    project.ends = ["--good", "c2", "--patches", "patches"]
    return project


def named(project):
    return [one["patch"] for one in project.report()["culprits"]]


def own_ids(project):
    return [id[:12] for id, one in api.read(project.folder / ".bisectperf").commits.items() if one.origin]


def test_the_patch_is_named_everywhere_and_the_bundle_repeats_the_search(queued, tmp_path):
    before = snapshot(queued.tree)
    ended = queued.run()
    assert ended.status == 0, ended.err
    assert f"The first bad patch is {SLOW}" in ended.out and "Pat Cher" in ended.out
    assert "c2..c2 + patches: 13 patches" in ended.err
    (culprit,) = queued.report()["culprits"]
    assert (culprit["patch"], culprit["subject"], culprit["dropped"]) == (SLOW, f"Add {SLOW}", False)
    assert culprit["author"] == "Pat Cher <pat@example.org>" and culprit["revert"] == pytest.approx(
        1, abs=0.1
    )
    texts = {name: queued("report", "--format", name).out for name in ("text", "email", "csv", "html")}
    assert not [
        id
        for id in own_ids(queued)
        for text in (ended.err, *texts.values())
        if re.search(f"(?<!queue-){id}", text)
    ]
    assert "pat@example.org" in texts["email"].partition("\n\n")[0]
    assert not any(word in texts["email"] for word in ("regzbot", "Fixes:", "regressions@", "git bisect"))
    assert snapshot(queued.tree) == before

    shutil.rmtree(queued.folder / "patches")
    assert queued("report", "--format", "bundle", "-o", "bundle.tgz").status == 0
    with tarfile.open(queued.folder / "bundle.tgz") as bundle:
        bundle.extractall(tmp_path / "out")
    (top,) = (tmp_path / "out").iterdir()
    (command,) = queued.report()["repeat"]
    arguments = command.partition('"$TREE"')[2].split()
    assert " ".join(arguments) in (top / "repeat.sh").read_text()
    config = top / "inputs/bisectperf.yaml"
    shutil.copy(queued.folder / "noise", config.parent)
    again = queued("run", "-c", config, "--tree", queued.tree, "--state", "again", *arguments)
    assert again.status == 0 and f"The first bad patch is {SLOW}" in again.out


def test_it_goes_on_after_a_kill_without_the_queue_and_the_cache(queued, tmp_path):
    assert queued.run(hook=partial(die_at_write, "sample", "inside", 12)).status == -9
    kept = samples_of(queued)
    shutil.rmtree(queued.folder / "patches")
    assert queued("clean").status == 0
    assert queued("mark", "skip", "p5.patch", "p8..p9").status == 0
    assert "may mean" in queued("mark", "skip", "p1").err
    assert "neither a patch" in queued("mark", "skip", "none.patch").err
    assert queued("resume").status == 0 and named(queued) == [SLOW]
    assert samples_of(queued)[: len(kept)] == kept
    skipped = [one["commit"] for one in queued.report()["trail"] if one["verdict"] == "skip"]
    assert sorted(skipped) == ["p5.patch", "p9.patch"]
    queued.write("fix.diff", adding("speed/fix", 2))
    assert queued("test-patch", "fix.diff", "--trust").status == 0
    assert queued("resume", "--restart").status == 0 and named(queued) == [SLOW]
    assert queued("report", "--state", ".bisectperf/earlier/1", "--format", "bundle", "-o", "b").status == 0


def test_the_same_command_resumes_and_an_edited_queue_is_another_question(queued):
    queued.ends[1] = "main"
    assert queued.run(hook=partial(die_at_write, "sample", "after", 8)).status == -9
    git(queued.tree, "commit", "--allow-empty", "-m", "More")
    ended = queued.run()
    assert ended.status == 0 and f"Resuming {queued.ids[2][:12]}..{queued.ids[2][:12]} + patches" in ended.err
    quilt(queued.folder / "patches", ["a.patch", "b.patch", "c.patch"], slow="b.patch")
    assert queued.run().status == 0 and named(queued) == ["b.patch"]


def test_a_queue_goes_on_top_of_another(queued):
    quilt(queued.folder / "rt", ["r0.patch", "p0.patch", "r2.patch"], slow="p0.patch", factor=0.25)
    trail = api.bisect(
        "c2",
        patches=[queued.folder / "patches", queued.folder / "rt/series"],
        good_patches=queued.folder / "patches",
        config=queued.folder / "bisectperf.yaml",
        state=queued.folder / ".bisectperf",
    )
    assert trail.start.commits == 3 and named(queued) == ["rt/p0.patch"]
    ends = ("--good", "c2", "--good-patches", "patches", "--bad", "c2")
    assert queued("run", *ends).status == 0 and named(queued) == [SLOW]
    assert re.search(r"--bad \w+ --good-patches queue-\w+$", queued.report()["repeat"][0])


def test_what_cannot_be_used_is_named_before_the_first_build(queued):
    (queued.folder / "patches/p9.patch").write_text("--- a/stamp\n+++ b/stamp\n@@ -1 +1 @@\n-other\n+new\n")
    ended = queued.run()
    assert ended.status == 2
    assert "p9.patch does not apply to c2 with the patches before it: hunk 1 of stamp" in " ".join(
        ended.err.split()
    )
    assert "there is no patch queue" in queued("run", "--good", "c2", "--patches", "none").err
    assert queued.counted("builds") == [] and not (queued.folder / ".bisectperf").exists()


def as_mails(project, files):
    """Commits one file after the other, and returns the arguments with which format-patch mails them."""
    work = project.folder / "work"
    git(project.folder, "clone", "-q", project.tree, work)
    for path, text in files.items():
        (work / path).write_text(text)
        git(work, "add", ".")
        git(work, "commit", "-m", f"Add {path}")
    return work, "format-patch", "--cover-letter", f"-{len(files)}"


@pytest.mark.parametrize("trust", [False, True])
def test_mails_are_built_and_run_in_the_sandbox_unless_they_are_trusted(queued, trust):
    touch = f"echo the hook runs; touch '{queued.folder}/reached' || true\n"
    queued.write("before-build", "[ ! -e hook ] || sh hook")
    queued.write("before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/hook" ] || sh "$BISECTPERF_ARTIFACTS/hook"')
    queued.configure(patch={"readable": ["noise"]})
    mailing = as_mails(queued, {"hook": touch, "a": "", "speed/step": "0.5\n", "b": "1\n"})
    if trust:
        git(*mailing, "-o", queued.folder / "mails")
    else:
        queued.write("mails", git(*mailing, "--stdout", "--thread") + "\n")
    ended = queued("run", "--good", "c2", "--patches", "mails", *["--trust"] * trust)
    assert ended.status == 0, ended.err
    assert named(queued) == ["0003-Add-speed-step.patch" if trust else "[PATCH 3/4] Add speed/step"]
    assert (queued.folder / "reached").exists() == trust
    for pattern in ("builds/*/build.log", "boots/*/*"):
        assert any(
            "the hook runs" in log.read_text() for log in (queued.folder / ".bisectperf").glob(pattern)
        )
    (copy,) = (queued.folder / ".bisectperf/commits").glob("queue-*")
    repeated = queued("run", "--good", "c2", "--patches", copy, "--dry-run")
    assert repeated.status == 0 and ("sandbox" in repeated.err) != trust


def test_kbuild_never_runs_a_mailed_makefile_outside_the_sandbox_even_if_it_fails(tmp_path):
    hook = {"before-link": f"touch '{tmp_path}/reached' || true"}
    broken, slow = {"before-link": f"{hook['before-link']}; false"}, hook | speed(50)
    Toy(tmp_path, hook, broken, slow, slow | {"notes": "more"})
    (tmp_path / "mbox").write_text(git(tmp_path / "tree", "format-patch", "--stdout", "c0") + "\n")
    keys = ("build.config=base", "build.min_free=1M", "guest.kind=local")
    line = 'install "$BISECTPERF_ARTIFACTS/bzImage" "$BISECTPERF_SCRATCH/k" && "$BISECTPERF_SCRATCH/k"'
    run = ("run", "--tree", "tree", "--good", "c0", "--command", line, "--better", "higher")
    run += tuple(f"--set={key}" for key in keys)
    ended = bisectperf(*run, "--patches", "mbox", cwd=tmp_path)
    assert ended.status == 4 and "[PATCH 2/4] change 2 does not build" in ended.err, ended.err
    assert re.findall(r"^  .PATCH (\d)", ended.out, re.MULTILINE) == ["2", "3"]
    assert not (tmp_path / "reached").exists()


def with_debians_packages(project, release="amd64"):
    """The second package is slow, and the tags are not."""
    options.with_options(project, slow='grep -qs 6.1.0-2 "$BISECTPERF_ARTIFACTS/bzImage"')
    git(project.tree, "tag", "v6.1.7", "c1")
    git(project.tree, "tag", "v6.1.8", "c2")
    (folder := project.folder / "debs").mkdir()
    good, bad = (
        options.kernel_deb(
            folder, f"6.1.0-{n}-{release}", f"6.1.{6 + n}", "CONFIG_A=y\n", banner=f"#1 Debian 6.1.{6 + n}-1"
        )
        for n in (1, 2)
    )
    project.ends = ["--good", good, "--bad", bad]


def source_package(folder, version, names, packed=True, **slow):
    debian = folder / f"linux-{version}/debian"
    quilt(debian / "patches", names, **slow)
    (debian / "changelog").write_text(f"linux ({version}) stable; urgency=medium\n")
    if packed:
        with tarfile.open(folder / f"linux_{version}.debian.tar.xz", "w:xz") as tarball:
            tarball.add(debian, "debian")
        shutil.rmtree(debian.parent)
    return debian


def test_packages_lead_to_the_patch_that_one_has_added_once_their_source_is_there(queued):
    with_debians_packages(queued)
    source_package(queued.folder / "debs", "6.1.7-1", ["a.patch", "b.patch"])
    ended = queued.run()
    assert ended.status == 4 and "`apt-get source --download-only linux=6.1.8-1`" in " ".join(
        ended.out.split()
    )
    source_package(queued.folder, "6.1.8-1", ["a.patch", SLOW, "b.patch", "c.patch"])
    assert queued("resume", hook=partial(die_at_write, "sample", "after", 10)).status == -9
    (queued.folder / "linux_6.1.8-1.debian.tar.xz").unlink()
    assert queued.run().status == 0 and named(queued) == [SLOW]
    assert not queued.report()["culprits"][0]["dropped"]
    assert queued("report", "--format", "bundle", "-o", "out").status == 0


@pytest.mark.parametrize("fits", [True, False])
def test_patches_that_do_not_explain_the_change_are_not_blamed(queued, fits):
    with_debians_packages(queued)
    for version in ("6.1.7-1", "6.1.8-1"):
        debian = source_package(queued.folder, version, ["a.patch", SLOW], packed=False)
    if not fits:
        (debian / "patches/a.patch").write_text(adding("stamp", "again"))
    ended = queued.run()
    assert ended.status == 4 and named(queued) == []
    assert ("lies in the distribution's compiler" in " ".join(ended.out.split())) == fits
    assert ("a.patch does not apply" in " ".join(ended.err.partition("Bisecting")[0].split())) != fits


def test_one_run_finds_the_realtime_patch_that_a_package_has_dropped(queued):
    with_debians_packages(queued, "rt-amd64")
    for version, names in (("6.1.7-1", ["r.patch", "fast.patch"]), ("6.1.8-1", ["r.patch"])):
        debian = source_package(queued.folder / "debs", version, ["a.patch"], packed=False)
        quilt(debian / "patches-rt", names, slow="fast.patch", factor=2)
    assert queued.run().status == 0 and named(queued) == ["fast.patch"]
    assert queued.report()["culprits"][0]["dropped"]


def test_the_last_patches_may_be_those_that_were_dropped(queued):
    quilt(queued.folder / "more", ["fast.patch", "z.patch"], slow="fast.patch", factor=2)
    assert queued.run("--good-patches", "patches", "--good-patches", "more").status == 0
    assert [(one["patch"], one["dropped"]) for one in queued.report()["culprits"]] == [("fast.patch", True)]


def test_one_run_goes_from_many_packages_to_a_hunk_of_a_patch_and_resumes_there(queued):
    with_debians_packages(queued)
    (sources := queued.folder / "sources").mkdir()
    first = options.kernel_deb(sources, "6.1.0-0-amd64", "6.1.7", "CONFIG_A=y\n")
    source_package(sources, "6.1.7-1", ["a.patch"])
    slow = source_package(sources, "6.1.8-1", ["a.patch", SLOW, "b.patch"], packed=False) / "patches" / SLOW
    slow.write_text(slow.read_text() + adding("harmless", 1))
    queued.ends = ["--good", first, "--bad", queued.ends[3], "--between", "debs", "--between", sources]
    assert queued.run("--narrow", hook=partial(die_at_write, "culprit-info", "before", 1)).status == -9
    assert api.read(queued.folder / ".bisectperf").start.queues
    ended = queued("resume")
    assert ended.status == 0, ended.err
    report = queued.report()
    assert [*report["kernels"].values()][:2] == ["6.1.0-1-amd64", "6.1.0-2-amd64"] and named(queued) == [SLOW]
    assert [one["file"] for one in report["culprits"][0]["hunks"]] == ["speed/fixes-slow.patch"]
    assert queued.run("--narrow").status == 0 and len(queued.report()["samples"]) == len(report["samples"])
