"""From a real run to a bundle, and from the bundle to the same comparison elsewhere."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from bisectperf import config, report
from bisectperf.journal import Journal, State
from bisectperf.model import Culprit, Start, Summary
from bisectperf.progress import Progress
from bisectperf.session.input_copies import Copier
from bisectperf.session.open import keep_input_copies
from bisectperf.spaces.commit_info import CommitInfo
from bisectperf.system.git.repository import Repository
from tests.support.journals import Story, around
from tests.support.repos import git, line, make_repository

PASSWORD = "correct-horse"
BENCH = """\
#!/bin/sh
echo "logging in with $DB_PASSWORD"; test -f db-password.txt; env
cat "$BISECTPERF_ARTIFACTS"/speed/* | awk -f multiply.awk
"""
MULTIPLY = "{ level = (NR == 1 ? 1 : level) * $1 } END { print level }"
GET_MAINTAINER = """\
open(my $patch, '<', $ARGV[-1]) or die;
open(my $list, '<', 'MAINTAINERS') or die;
print <$list> if grep(/b\\/slow/, <$patch>);
"""


def contents(bundle):
    with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
        return {entry.name.partition("/")[2]: archive.extractfile(entry).read() for entry in archive}


def test_a_bundle_repeats_the_comparison_elsewhere(project, tmp_path):
    sections = {
        "build": {"command": 'cp -r speed "$BISECTPERF_ARTIFACTS"'},
        "benchmark": {"command": "./speed.sh id_ed25519", "env": {"DB_PASSWORD": PASSWORD}},
    }
    planted = project(parents=line(3), culprit=2, config=sections)
    planted.write("speed.sh", BENCH).chmod(0o755)
    planted.write("multiply.awk", MULTIPLY)
    for name in ("id_ed25519", "db-password.txt"):
        planted.write(name, "not for others")
    planted.assert_found(planted.run())
    tree = planted.tree.rename(tmp_path / "their tree")
    bundle = report.render("bundle", State(planted.folder / ".bisectperf").read())
    shutil.rmtree(planted.folder)

    everything = b"".join(contents(bundle).values())
    assert b"logging in with WITHHELD" in everything
    assert not any(secret in everything for secret in (PASSWORD.encode(), b"not for others", b"\nPATH="))
    assert b"lacks db-password.txt and id_ed25519" in contents(bundle)["README.txt"]

    subprocess.run(["tar", "xz"], input=bundle, cwd=tmp_path, check=True)
    unpacked = tmp_path / f"bisectperf-{planted.culprit[:12]}"
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [f"{unpacked.name}/repeat.sh", tree.name, "--runs", "2"]
    ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    (found,) = State(unpacked / "state").read().summary.comparisons
    assert [found.baseline.commit, found.subject.commit] == planted.ids[1:3]
    assert found.change.value == pytest.approx(-0.5)


def test_what_a_bundle_holds(tmp_path):
    story = Story(tmp_path).bisect(runs=1)
    disks = {"host": "my-lab", "disks": {"fast": {"device": "/dev/sdb", "destroy": True}}}
    story.write("inputs/bisectperf.yaml", yaml.safe_dump({"guest": disks, "benchmark": {"may_destroy": "x"}}))
    held = contents(report.render("bundle", story.trail))
    assert {f"report.{kind}" for kind in ("txt", "md", "eml", "html", "json")} < set(held)
    assert {"bisect.log", "samples.csv", "inputs/job.fio", "sides/1-parent/dmesg.txt"} < set(held)
    assert b"CONFIG_SLOW" in held["sides/2-culprit/config"]
    assert held["plots/history.png"].startswith(b"\x89PNG")
    assert all(sample["output"] in held for sample in json.loads(held["report.json"])["samples"])
    assert yaml.safe_load(held["inputs/bisectperf.yaml"]) == {
        "guest": {"disks": {"fast": {"device": "/dev/sdb"}}},
        "benchmark": {},
    }


def test_the_stored_config_says_what_the_original_did(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    for path, text in {home / "a.fio": "[a]\ninclude ../b.fio\n", tmp_path / "b.fio": "bs=4k\n"}.items():
        path.write_text(text)
    (tmp_path / "mend.patch").write_text("a patch")
    written = {
        "tree": "/somewhere",
        "arch": "arm64",
        "build": {"config": "defconfig", "patches": ["../mend.patch", "0123456789ab"]},
        "guest": {"memory": "1536M"},
        "benchmark": {"job": "a.fio"},
        "variants": {"small": {"guest.memory": "256M"}},
    }
    (home / "my.yaml").write_text(yaml.safe_dump(written))
    variants = {name: config.load(home / "my.yaml", {"use": [name]}) for name in ("small", "guest.cpus=2")}
    with Journal(tmp_path / "journal.sqlite") as journal:
        keep_input_copies(journal, variants, Progress())
    inputs = tmp_path / "inputs"
    for name, original in variants.items():
        copy = config.load(inputs / "bisectperf.yaml", {"use": [name]})
        assert (copy.guest, copy.arch, copy.tree) == (original.guest, "arm64", None)
        assert copy.compare.each == tuple(variants)
        assert (inputs / copy.build.patches[0]).read_text() == "a patch"
        assert copy.build.patches[1] == "0123456789ab"
        assert (inputs / copy.benchmark.job.read_text().split()[-1]).read_text() == "bs=4k\n"


def test_a_file_from_another_folder_keeps_its_name_where_that_is_free(tmp_path):
    names = ["a/one.patch", "b/one.patch", "a/two.patch", "home/two.patch", "a/defconfig"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    settings = config.load(None, {"build.patches": [f"../{name}" for name in names]}, tmp_path / "home")
    Copier(tmp_path / "inputs").keep_all({"": settings})
    copy = config.load(tmp_path / "inputs/bisectperf.yaml")
    assert [(copy.folder / name).read_text() for name in copy.build.patches] == names
    assert [name for name in copy.build.patches if "/" not in name] == ["one.patch", "two.patch"]
    assert copy.benchmark.job == copy.folder / "default.fio"


def test_what_the_repository_says_of_a_culprit(tmp_path):
    shared = {
        "scripts/get_maintainer.pl": GET_MAINTAINER,
        "MAINTAINERS": "Main Tainer <maintainer@example.org>",
        ".mailmap": "<new@example.org> <author@example.org>",
    }
    tree = tmp_path / "tree"
    ids = make_repository(tree, line(2), lambda number: shared | ({"slow": ""} if number else {}))
    git(tree, "commit", "--allow-empty", "-m", f"mend it\n\nFixes: {ids[1][:12]}")
    for tag in ("v4.10", "v4.9", "v4.9-rc2"):
        git(tree, "tag", tag, "c2")
    repository = Repository(tree)
    with Journal(tmp_path / "journal.sqlite") as journal:
        start = Start("", str(tree), ids[0], ids[2], "c0", "c2", 2, "value", "higher")
        summary = Summary("found", culprits=(Culprit(ids[1], 1, around(-0.5)),))
        journal.append(start, *repository.describe(ids), summary)
        journal.append(
            *CommitInfo(repository, journal.trail.start.new, Progress()).missing_records(journal.trail)
        )
    background = journal.trail.culprit_info[ids[1]]
    assert (background.files, background.release) == (("slow",), "v4.9-rc2")
    assert background.maintainers == ("Main Tainer <maintainer@example.org>",)
    assert background.addresses == {"author@example.org": "new@example.org"}
    assert list(background.follow_ups.values()) == ["mend it"]


def test_a_file_that_is_only_read_is_named_and_not_published(project):
    command = "PGPASSFILE=login PGPASSWORD=$(cat pw.txt) sh outer db.json --password-file x; sh bench"
    planted = project(parents=line(2), culprit=1, config={"benchmark": {"command": command}})
    scripts = {"outer": '. ./inner\ntrue mysql -p"$(cat dbpw)" ./x\n', "inner": "true\n"}
    secrets = {name: f"Sekrit-{name}\n" for name in ("db.json", "dbpw", "login", "pw.txt", "x")}
    for name, text in (scripts | secrets).items():
        planted.write(name, text)
    assert planted("compare", "c0", "--runs", "1").status == 0
    trail = State(planted.folder / ".bisectperf").read()
    held = contents(report.render("bundle", trail))
    everything = b"".join(held.values())
    assert {"inputs/outer", "inputs/inner", "inputs/bench"} < set(held)
    assert b"Sekrit" not in everything
    assert not any(trail.start.files[name][:8].encode() in everything for name in ("pw.txt", "dbpw"))
    assert b"leaves out inputs/db.json, inputs/dbpw, " in b" ".join(held["README.txt"].split())
    assert b"You need your own db.json, dbpw, " in b" ".join(held["report.txt"].split())
