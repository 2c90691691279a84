"""Reverts of many commits, with real git and make, on a toy kernel whose objects all include one header."""

import json

import pytest

from bisectperf import api
from bisectperf.model import REVERTS
from bisectperf.spaces import reverts
from tests.builders.test_kbuild import Toy, speed
from tests.spaces.test_build_hints import CONFIG, bisect
from tests.support import toy_kernel
from tests.support.program import bisectperf

FILES, COMMITS, CULPRIT = 24, 48, 22
MAKEFILE = toy_kernel.MAKEFILE.replace("$(O)/%.o: %.c", "$(O)/%.o: %.c wide.h").replace(
    ":= ../$<'", ":= ../$< ../wide.h'"
)


def toy_with(folder, more=lambda number: {}):
    """Every fourth commit changes the header, and each other one a file. Commit 0 is not in the range."""

    def files_at(number):
        small = [one for one in range(1, number + 1) if one % 4 and one != CULPRIT]
        marked = {f"f{place}.c": [one for one in small if one % FILES == place] for place in range(FILES)}
        files = {name: f"int {name[:-2]} = {sum(own)};\n" for name, own in marked.items()}
        files |= {"Makefile": MAKEFILE, "wide.h": f"/* {number // 4} */\n", **more(number)}
        return files | (speed(50) if number >= CULPRIT else {})

    toy = Toy(folder, *map(files_at, range(COMMITS + 1)))
    del toy.ids[0]
    return toy


def full_builds(trail):
    return sum(build.objects > FILES for build in trail.builds)


def test_only_the_ends_and_the_culprit_are_built_in_full(tmp_path):
    toy = toy_with(tmp_path)
    _, trail = bisect(toy)
    (culprit,) = trail.summary.culprits
    assert culprit.commit == toy.ids[CULPRIT] and culprit.revert.value == pytest.approx(1, abs=0.05)
    assert full_builds(trail) == 3
    confirmed = {run.subject.commit for run in trail.samples if run.purpose == "confirm"}
    assert confirmed == {toy.ids[CULPRIT], toy.ids[CULPRIT - 1]}
    largest = max((run.subject.reverts for run in trail.samples if run.purpose == REVERTS), key=len)
    assert f"with {len(largest)} commits reverted" in (bisectperf("report", cwd=tmp_path).out)
    assert [*largest] in [row["reverts"] for row in report(tmp_path, "json", json.loads)["trail"]]
    for name in ("markdown", "email", "html", "csv"):
        assert report(tmp_path, name, len)


def test_too_many_commits_are_halved_first_and_then_reverted_on_a_probe(tmp_path, monkeypatch):
    toy = toy_with(tmp_path)
    (tmp_path / "bisectperf.yaml").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reverts, "_MOST_COMMITS", 30)
    trail = api.bisect(toy.ids[0], toy.ids[-1], config="bisectperf.yaml")
    assert [one.commit for one in trail.summary.culprits] == [toy.ids[CULPRIT]]
    (base,) = {run.subject.commit for run in trail.samples if run.purpose == REVERTS}
    assert base in toy.ids[CULPRIT:-1] and full_builds(trail) <= 5
    assert all(report(tmp_path, name, len) for name in ("text", "markdown", "email", "html", "csv", "json"))


def report(folder, name, read):
    ended = bisectperf("report", "--format", name, "--output", "report", cwd=folder)
    assert ended.status == 0, ended.err
    return read((folder / "report").read_text())


def test_a_revert_that_does_not_build_is_left_out(tmp_path):
    def more(number):
        """A commit that changes the header begins to use what the one before it has added."""
        added = {"f3.c": "int helper = 1;\n"} if number >= 47 else {"f3.c": "\n"}
        return added | {"user.c": "extern int helper; int *user = &helper;\n" if number >= 48 else "\n"}

    toy = toy_with(tmp_path, more)
    _, trail = bisect(toy)
    assert [one.commit for one in trail.summary.culprits] == [toy.ids[CULPRIT]]
    (failure,) = trail.failures
    assert toy.ids[47] in failure.subject.reverts and "helper" in failure.cause
    assert not any(toy.ids[47] in run.subject.reverts for run in trail.samples)


def test_a_culprit_that_stays_is_found_among_the_real_commits(tmp_path):
    def more(number):
        return {"wide.h": f"/* {number // 4} {number >= CULPRIT} */\n"}

    toy = toy_with(tmp_path, more)
    _, trail = bisect(toy)
    assert [one.commit for one in trail.summary.culprits] == [toy.ids[CULPRIT]]
    assert any(run.purpose == REVERTS for run in trail.samples)


def test_a_dry_run_estimates_the_time_from_the_headers_and_earlier_builds(tmp_path):
    toy = toy_with(tmp_path)
    (tmp_path / "bisectperf.yaml").write_text(CONFIG)

    def told(*flags):
        ends = ("--good", toy.ids[0], "--bad", toy.ids[-1])
        return bisectperf("run", *ends, "--dry-run", *flags, cwd=tmp_path).out

    assert "No such kernel has been built here yet" in told() and "max_time" not in told()
    bisect(toy)
    assert "The range has 12 commits with a header that most objects include, and a full build" in told()
    assert "That fits search.max_time" in told("--set", "search.max_time=8h")
    assert "That exceeds search.max_time" in told("--set", "search.max_time=1m")
