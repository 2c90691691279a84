"""A sample or a build counts only under the scripts, settings and commits that it was made with."""

import json
import shlex
import sqlite3
from functools import partial

import pytest

from bisectperf.builders.kbuild import kconfig
from bisectperf.config import command_files
from bisectperf.guests.local import LocalGuest
from bisectperf.journal import State
from tests.builders.test_kbuild import GCC, Toy, speed
from tests.session.test_resume import die_at_write
from tests.support import options
from tests.support.program import bisectperf
from tests.support.repos import git, line, make_repository

HALF_DONE = ("--set", "search.max_builds=4")
GO_ON = ("resume", "--set", "search.max_builds=50")


def said(ended):
    return " ".join((ended.err + ended.out).split())


def append(path, text="\n# edited\n"):
    before = path.read_text()
    path.write_text(before + text)
    return before


def with_fix(planted):
    planted.write("fix.diff", git(planted.tree, "diff", planted.culprit, f"{planted.culprit}^") + "\n")
    return "fix.diff"


@pytest.mark.parametrize("name", ["bench", "build", "noise"])
def test_an_edited_file_stops_a_resume_until_it_is_put_back(project, name):
    planted = project()
    assert planted.run(*HALF_DONE).status == 4
    runs, before = planted.counted("runs"), append(planted.folder / name)
    for ended in (planted(*GO_ON), planted.run()):
        assert ended.status == 2 and f"{name} has changed" in said(ended)
    assert planted.counted("runs") == runs
    planted.write(name, before)
    planted.assert_found(planted(*GO_ON))


@pytest.mark.parametrize("name", ["bench", "build"])
def test_a_script_that_is_edited_during_the_search_gives_no_further_result(project, name):
    planted = project()
    planted.write("before-run", f'[ "$(wc -l < runs)" != 6 ] || echo : >> "$(echo {name})"')
    ended = planted.run()
    assert ended.status == 2 and f"{name} has been edited" in said(ended)
    assert len(planted.report()["samples"]) == 5


@pytest.mark.parametrize("name", ["bench", "build"])
def test_a_variable_that_a_script_inherits_must_stay_the_same(project, monkeypatch, name):
    planted = project()
    append(planted.folder / name, '\n: "${SIZE:-1}" "$DB_PASSWORD"\n')
    assert planted.run(*HALF_DONE).status == 4
    monkeypatch.setenv("SIZE", "2")
    ended = planted(*GO_ON)
    assert ended.status == 2 and "was empty and is now SIZE" in said(ended)
    monkeypatch.delenv("SIZE")
    monkeypatch.setenv("DB_PASSWORD", "another")
    monkeypatch.setenv("UNUSED", "1")
    planted.assert_found(planted(*GO_ON))


def as_a_real_machine():
    LocalGuest.boots = True
    command_files.find = lambda settings: {}  # its files cannot be seen from the host


def test_a_script_that_is_edited_on_a_real_machine_is_noticed_at_the_next_boot(project):
    planted = project()
    script = planted.write("bench.sh", "sh bench")
    planted.configure(benchmark={"command": f"sh {shlex.quote(str(script))}"})
    assert planted.run("--set", "search.max_runs=2", hook=as_a_real_machine).status == 4
    append(script)
    ended = planted("resume", "--set", "search.max_runs=99", hook=as_a_real_machine)
    assert ended.status == 2 and "bench.sh on the machine has been edited" in said(ended)


def test_what_the_commands_write_is_no_edit(project):
    planted = project()
    for name in ("log", "job.sh", "installed.sh"):
        planted.write(name, "")
    append(planted.folder / "build", 'dd if=stamp of="$BISECTPERF_CONFIG_DIR/installed.sh"\n')
    command = "sed -i 1d log; dd if=runs of=job.sh; test -f installed.sh; sh bench"
    planted.configure(benchmark={"command": command})
    assert planted.run(*HALF_DONE).status == 4
    planted.write("log", "emptied by hand")
    planted.assert_found(planted(*GO_ON))


def test_a_script_of_a_journal_without_digests_is_compared_with_its_copy(project):
    planted = project()
    planted.run(*HALF_DONE)
    with sqlite3.connect(planted.folder / ".bisectperf/journal.sqlite") as journal:
        journal.execute("update records set data = json_remove(data, '$.files') where kind = 'start'")
    before = append(planted.folder / "bench")
    assert "bench has changed" in said(planted(*GO_ON))
    planted.write("bench", before)
    planted.assert_found(planted(*GO_ON))


def test_a_patch_or_a_profile_is_not_measured_with_another_benchmark_or_build(project):
    planted = project()
    planted.assert_found(planted.run())
    fix, runs = with_fix(planted), planted.counted("runs")
    for key in ("benchmark.command=sh ./bench", "build.command=true", "benchmark.env.A=1"):
        for command in (["test-patch", fix], ["explain"]):
            ended = planted(*command, "--set", key)
            assert ended.status == 2 and key.partition("=")[0] in ended.err
    append(planted.folder / "bench")
    assert "bench has changed" in said(planted("test-patch", fix))
    assert planted.counted("runs") == runs


def test_a_build_command_that_misses_a_dependency_gets_no_stale_file(project):
    command = '[ -d made ] || cp -r speed made; cp -r made "$BISECTPERF_ARTIFACTS/speed"'
    planted = project(config={"build": {"command": command}})
    planted.assert_found(planted.run())


def test_an_edited_wrapper_of_the_compiler_is_another_build(tmp_path):
    (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\nexec {GCC} "$@"\n')
    wrapper.chmod(0o755)
    toy = Toy(tmp_path, cc=str(wrapper))
    toy.build(0)
    toy.builder.close()
    append(wrapper)
    toy.builder = toy.another_builder()
    assert not toy.build(0).cached


def with_another_guest():
    LocalGuest.default_choices = lambda self: {"cpus": "2"}
    decide = LocalGuest.decide_setup
    LocalGuest.decide_setup = lambda *args: type(decide(*args))({"cpus": "2"})


def test_under_other_defaults_the_verdicts_go_on_and_the_values_are_kept_apart(project):
    planted = project(parents=line(200), culprit=150)
    assert planted.run("--set", "search.max_builds=7").status == 4
    before, built = planted.report(), len(planted.counted("builds"))
    planted.write("before-run", "exec sh -c 'cat \"$BISECTPERF_ARTIFACTS\"/speed/* | wc -l | tr 12 91'")
    ended = planted(*GO_ON, hook=with_another_guest)
    planted.assert_found(ended)
    assert "other defaults" in said(ended) and len(planted.counted("builds")) - built < 9
    assert {one["value"] for one in planted.report()["samples"]} == {9, 1}
    assert planted.report("--state", ".bisectperf/earlier/1")["samples"] == before["samples"]


def test_under_other_defaults_an_answer_stands_and_a_patch_is_judged_by_its_own_runs(project):
    planted = project()
    planted.run()
    runs = planted.counted("runs")
    planted.assert_found(planted("resume", hook=with_another_guest))
    assert planted.counted("runs") == runs
    ended = planted("test-patch", with_fix(planted), hook=with_another_guest)
    assert ended.status == 0 and "earlier samples are left out" in said(ended)
    assert "changed since the bisection" in said(planted("report", "--format", "reply"))


def with_another_kernel_config():
    kconfig._ALWAYS["NEW_IN_THIS_RELEASE"] = "n"


def test_a_kernel_config_that_the_release_has_changed_is_told_from_one_that_the_user_has(tmp_path):
    Toy(tmp_path, {"a": ""}, speed(50))
    keys = {"tree": "tree", "build": {"config": "base", "min_free": "1M"}, "guest": {"kind": "local"}}
    keys["benchmark"] = {
        "command": "install $BISECTPERF_ARTIFACTS/bzImage image && ./image",
        "better": "higher",
    }
    (tmp_path / "bisectperf.yaml").write_text(json.dumps(keys))
    call = partial(bisectperf, cwd=tmp_path)
    assert call("run", "--good", "c0", "--bad", "c2", "--set", "search.max_runs=2").status == 4
    resume = partial(call, "resume", "--set", "search.max_runs=99", hook=with_another_kernel_config)
    before = append(tmp_path / "base", "CONFIG_MINE=y\n")
    assert "the kernel config has changed" in said(resume())
    (tmp_path / "base").write_text(before)
    assert resume().status == 0 and (tmp_path / ".bisectperf/earlier/1").is_dir()


def test_a_finished_bisection_starts_anew_when_its_branch_has_moved(project):
    planted = project(parents=line(12), culprit=10)
    planted.ends[-1] = "topic"
    git(planted.tree, "branch", "topic", "c8")
    assert planted.run().status == planted.run().status == 3
    git(planted.tree, "branch", "--force", "topic", "c12")
    planted.assert_found(planted.run())
    assert planted.report("--state", ".bisectperf/earlier/1")["outcome"] == "no-difference"


@pytest.mark.parametrize("again", ["run", "resume"])
def test_a_half_done_bisection_goes_on_and_stops_using_the_name(project, again):
    planted = project()
    planted.ends[-1] = "main"
    assert planted.run(*HALF_DONE).status == 4
    git(planted.tree, "reset", "--hard", "c4")
    for _ in range(2):
        ended = planted.run(*HALF_DONE) if again == "run" else planted("resume")
        assert ended.status == 4 and "..main" not in said(ended)
    planted.assert_found(planted(*GO_ON))
    assert planted.report()["ends"]["new"]["name"] == planted.ids[-1][:12]


def test_a_half_done_comparison_and_a_reply_stop_using_the_name_too(project):
    planted = project()
    planted("compare", "c0", "main", "--state", "both", hook=partial(die_at_write, "sample", "after", 2))
    planted("run", "--good", "c0", "--bad", "main")
    git(planted.tree, "reset", "--hard", "c4")
    assert planted("compare", "c0", "main", "--state", "both").status == 0
    assert [one["name"] for one in planted.report("--state", "both")["subjects"]] == [
        "c0",
        planted.ids[-1][:12],
    ]
    planted.assert_found(planted("test-patch", with_fix(planted)))
    assert " main" not in planted("report", "--format", "reply").out


@pytest.mark.parametrize("way", ["replace", "grafts"])
def test_a_graft_hides_no_commit(project, way):
    planted = project(parents=line(12), culprit=5)
    if way == "replace":
        git(planted.tree, "replace", "--graft", "c9", "c0")
    else:
        (planted.tree / ".git/info").mkdir(exist_ok=True)
        planted.write("tree/.git/info/grafts", f"{planted.ids[9]} {planted.ids[0]}\n")
    planted.assert_found(planted.run())


def test_uncommitted_changes_are_refused_where_an_end_is_the_checked_out_branch(project):
    planted = project()
    planted.write("tree/speed/base", "10")
    for command in (["run", "--good", "c0", "--bad"], ["compare", "c0"]):
        for name in ("HEAD", "main"):
            ended = planted(*command, name)
            assert ended.status == 2 and "uncommitted changes in speed/base" in said(ended)
    planted.assert_found(planted.run())


@pytest.fixture
def with_submodule(project):
    """Its submodule halves the speed from the fourth commit on, and the last commit drops another one."""
    planted = project(parents=line(1), culprit=None)
    tree, ids = planted.tree, []
    make_repository(planted.folder / "lib", line(1), lambda number: {"factor": ["1", "0.5"][number]})
    for name in ("lib", "old"):
        git(tree, "-c", "protocol.file.allow=always", "submodule", "add", "../lib", name)
    for number in range(6):
        git(tree / "lib", "checkout", f"c{int(number >= 3)}")
        planted.write("tree/stamp", str(number))
        git(tree, *(["rm", "old"] if number == 5 else ["add", "."]))
        git(tree, "commit", "-am", f"step {number}")
        ids.append(git(tree, "rev-parse", "HEAD"))
    planted.ends, planted.culprit = ["--good", ids[0], "--bad", ids[-1]], ids[3]
    hook = (
        "cat lib/factor > speed/lib || echo 1 > speed/lib; grep -q old .gitmodules || [ ! -e old ] || exit 1"
    )
    planted.write("before-build", hook)
    return planted


def test_a_change_that_comes_with_a_submodule_is_found(with_submodule):
    with_submodule.assert_found(with_submodule.run())


def test_a_submodule_that_differs_between_the_ends_and_was_never_cloned_is_refused(with_submodule):
    git(with_submodule.folder, "clone", "tree", "clone")
    ended = with_submodule.run("--tree", "clone")
    assert ended.status == 2 and "git submodule update --init" in said(ended)


def test_shell_gives_each_of_two_swapped_ends_its_own_options(project):
    planted = options.with_options(project(parents=line(2), culprit=2))
    flags = ["--good", "c2", "--bad", "c0", "--good-cmdline", "a=good", "--bad-cmdline", "a=bad"]
    planted("run", *flags, "--set", "search.max_runs=2")
    for name, expected in (("c2", "a=good"), ("c1", "a=bad"), ("c0", "a=bad")):
        assert planted("shell", name, "--", "echo $BISECTPERF_CMDLINE").out.split() == [expected]


def test_shell_builds_with_the_config_of_the_packages(project):
    planted = options.with_options(project(parents=line(2), culprit=2))
    git(planted.tree, "tag", "v6.1", "c0")
    git(planted.tree, "tag", "v6.2", "c2")
    old, new = (
        options.kernel_deb(planted.folder, f"{v}-1-amd64", v, "CONFIG_A=y\n") for v in ("6.1.0", "6.2.0")
    )
    planted("run", "--good", old, "--bad", new, "--set", "search.max_runs=2")
    assert planted("shell", "c1", "--", "cat $BISECTPERF_ARTIFACTS/.config").out.split() == ["CONFIG_A=y"]
    assert (
        planted("shell", "6.2.0-1-amd64", "--", "grep -q 6.2.0-1 $BISECTPERF_ARTIFACTS/bzImage").status == 0
    )


@pytest.mark.parametrize("test", ["[ -d / ]", "[[ -d / ]]", "[ -d / ] && [ 'a, b' != c ]"])
def test_set_runs_a_shell_test_as_it_is_written(project, test):
    planted = project()
    planted.run("--set", f"benchmark.setup={test}", "--set", "search.max_runs=2")
    settings = State(planted.folder / ".bisectperf").read().invocations[-1].settings
    assert settings["benchmark"]["setup"] == [test]


def test_a_shell_test_that_yaml_has_read_as_a_list_is_refused(project):
    planted = project(config={"benchmark": {"setup": ["-d /mnt"]}})
    ended = planted.run()
    assert ended.status == 2 and "put the test in quotes" in said(ended) and not planted.counted("builds")
