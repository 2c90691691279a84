"""`narrow`, on a C program that a real compiler builds."""

import email
import io
import subprocess
import tarfile
from functools import partial

import pytest

from bisectperf import api
from bisectperf.journal import Trail
from bisectperf.model import Build, Subject
from bisectperf.planning import Costs
from bisectperf.session.planner_input import small_build_s
from tests.session.test_resume import die_at_write
from tests.support.project import Project
from tests.support.repos import git, make_repository

FILES, FUNCTIONS = 4, 6
BUILD = """\
echo "$BISECTPERF_COMMIT" >> "$BISECTPERF_CONFIG_DIR/builds"
cc -Werror=implicit-function-declaration -o "$BISECTPERF_ARTIFACTS/speed" all.c
"""
BENCH = """\
echo run >> runs
awk -v n="$(wc -l < runs)" -v level="$("$BISECTPERF_ARTIFACTS/speed")" 'FNR == n { print level * $1 }' noise
"""
GAP = "".join(f"\t/* line {number} */\n" for number in range(8))


def sources(bodies=None, tops=None, tidy=False):
    """Each function adds to `cost`. With `tidy`, all of them are changed to no effect."""
    names = [f"work_{file}_{number}" for file in range(FILES) for number in range(FUNCTIONS)]
    found = {f"part{file}.h": (tops or {}).get(file, "") + GAP for file in range(FILES)}
    for name in names:
        body = (bodies or {}).get(name, f"cost += {'0 * 1' if tidy else '0'};")
        found[f"part{name[5]}.h"] += f"static void {name}(void)\n{{\n{GAP}\t{body}\n{GAP}}}\n\n"
    includes = "".join(f'#include "{name}"\n' for name in found)
    calls = "".join(f"{name}(); " for name in names)
    main = f'int main(void) {{ {calls}printf("%d\\n", 100000 / cost); }}'
    return found | {"all.c": f"#include <stdio.h>\nstatic int cost = 100, flag;\n{includes}{main}"}


@pytest.fixture
def planted(tmp_path):
    def make(after, before=None, parents=([], [0], [1], [2]), trees=None):
        project = Project(tmp_path)
        trees = trees or [before or sources()] * 2 + [after] * 2
        project.tree = tmp_path / "c tree"
        project.ids = make_repository(
            project.tree, parents, lambda number: trees[number] | {"n": str(number > 2)}
        )
        project.ends, project.culprit = ["--good", "c0", "--bad", f"c{len(parents) - 1}"], project.ids[2]
        project.config["tree"] = "c tree"
        project.configure(search={"check_layout": False})
        project.write("build", BUILD)
        project.write("bench", BENCH)
        return project

    return make


def functions(project):
    return [hunk["function"] for hunk in project.report()["culprits"][0]["hunks"]]


def undo_patch(project):
    with tarfile.open(fileobj=io.BytesIO(api.report("bundle", project.folder / ".bisectperf"))) as bundle:
        (name,) = (name for name in bundle.getnames() if "/hunks/" in name)
        return bundle.extractfile(name).read().decode()


def test_one_hunk_is_found_and_shown_everywhere(planted):
    after = sources({"work_2_3": "cost += 100; /* <b>slow</b> */"}, tidy=True)
    project = planted(after)
    project.assert_found(project.run("--no-narrow"))
    assert project.report()["culprits"][0]["hunks"] == []
    builds, ended = len(project.counted("builds")), project("narrow")
    assert ended.status == 0, ended.err
    assert len(project.counted("builds")) - builds <= 7
    culprit = project.report()["culprits"][0]
    line = 1 + after["part2.h"].split("\n").index("\tcost += 100; /* <b>slow</b> */")
    assert culprit["hunks"] == [{"file": "part2.h", "line": line, "function": "work_2_3"}]
    assert culprit["narrowing"]["revert"] == pytest.approx(1, abs=0.05)
    assert culprit["narrowing"]["alone"] == pytest.approx(1, abs=0.05)
    mail = email.message_from_string(project("report", "--format", "email").out).get_payload()
    for text in (ended.out, project("report").out, mail):
        assert "Of its 24 hunks in 4 files, this one brings the change." in text
        assert f"part2.h:{line}, in work_2_3():" in text and "  +        cost += 100;" in text
    assert "cost += 100; /* &lt;b&gt;slow" in project("report", "--format", "html").out

    git(project.tree, "apply", stdin=undo_patch(project))
    assert git(project.tree, "diff", "--numstat") == "1\t1\tpart2.h"
    subprocess.run(["cc", "-o", "speed", "all.c"], cwd=project.tree, check=True)
    assert subprocess.check_output("./speed", cwd=project.tree) == b"1000\n"

    runs = project.counted("runs")
    assert project("narrow", project.culprit[:8]).out == ended.out and project.counted("runs") == runs


def test_a_large_culprit_is_narrowed_unasked_and_a_small_one_is_not(planted, tmp_path):
    project = planted(sources({"work_0_0": "cost += 100;"}, tidy=True))
    ended = project.run()
    assert ended.status == 0 and "in work_0_0():" in ended.out
    small = sources({"work_0_0": "cost += 100;", "work_1_1": "cost -= 0;"})
    ids = make_repository(tmp_path / "small", [[], [0]], [sources(), small].__getitem__)
    given = ["run", "--tree", "small", "--good", ids[0], "--bad", ids[1], "--state", "other"]
    assert "hunk" not in project(*given).out
    assert "Of its 2 hunks in 2 files" in project(*given, "--narrow").out


@pytest.mark.parametrize(
    "bodies",
    [
        {"work_0_4": "flag = 1;", "work_3_1": "cost += 100 * flag;"},
        {"work_0_4": "cost = 200;", "work_3_1": "cost = 200;"},
    ],
    ids=["together", "either"],
)
def test_a_pair(planted, bodies):
    project = planted(sources(bodies, tidy=True))
    assert project.run("--narrow").status == 0
    assert functions(project) == ["work_0_4", "work_3_1"]


def test_hunks_that_only_go_with_the_cause_are_not_listed(planted):
    """The cause needs one hunk, and three others need the cause. One of those needs is hidden by a macro."""
    tops = {0: "#define CALL(x) he##x()\nstatic int helper(void) { return 0; }\n"}
    bodies = {
        "work_1_0": "cost += 100 + helper();\n}\nstatic int later(void) { return 0; }\nvoid unused(void)\n{",
        "work_1_5": "cost += later();",
        "work_2_2": "cost += later();",
        "work_3_3": "cost += CALL(lper);",
    }
    project = planted(sources(bodies, tops, tidy=True))
    assert project.run("--narrow").status == 0
    assert functions(project) == ["work_1_0"]
    others = project.report()["culprits"][0]["narrowing"]["undone_with"]
    assert [hunk["function"] for hunk in others] == ["work_1_5", "work_2_2"]
    git(project.tree, "apply", stdin=undo_patch(project))
    subprocess.run(["cc", "-Werror=implicit-function-declaration", "all.c"], cwd=project.tree, check=True)


def test_hunks_that_never_build_apart_are_named_together(planted):
    before = sources({"work_1_0": "cost += price();"}, {0: "static int price(void) { return 0; }\n"})
    tops = {0: "static int price(int size) { return size; }\n"}
    project = planted(sources({"work_1_0": "cost += price(100);"}, tops, tidy=True), before)
    ended = project.run("--narrow")
    assert functions(project) == ["price", "work_1_0"]
    assert ended.status == 0 and "do not build or run apart" in ended.out


def test_functions_that_git_puts_into_one_hunk_are_told_apart(planted):
    def tops(first, second):
        function = "static int {}(void)\n{{\n\treturn {};\n}}\n\n".format
        return {0: function("one", first) + function("two", second)}

    calls = {"work_1_0": "cost += one() + two();"}
    project = planted(sources(calls, tops("0 * 1", 100)), sources(calls, tops(0, 0)))
    assert git(project.tree, "show", project.culprit).count("\n@@ ") == 1
    assert project.run("--narrow").status == 0
    assert project.report()["culprits"][0]["hunks"] == [{"file": "part0.h", "line": 8, "function": "two"}]
    git(project.tree, "apply", stdin=undo_patch(project))
    assert git(project.tree, "diff", "--numstat") == "1\t1\tpart0.h"


@pytest.mark.parametrize("between", ["", GAP])
def test_a_macro_after_a_prototype_is_in_no_function(planted, between):
    top, call = f"int other(int one,\n\tint two);\n{between}#define PRICE ", {"work_1_0": "cost += PRICE;"}
    project = planted(sources(call, {0: f"{top}100\n"}), sources(call, {0: f"{top}0\n"}))
    assert project.run("--narrow").status == 0 and functions(project) == [None]


def test_the_cause_in_a_file_that_was_renamed(planted):
    after = sources({"work_2_3": "cost += 100;"})
    after |= {"moved.h": after.pop("part2.h"), "all.c": after["all.c"].replace("part2.h", "moved.h")}
    project = planted(after)
    assert project.run("--narrow").status == 0
    assert project.report()["culprits"][0]["hunks"] == [
        {"file": "moved.h", "line": 82, "function": "work_2_3"}
    ]
    git(project.tree, "apply", stdin=undo_patch(project))
    assert git(project.tree, "diff", "--numstat") == "1\t1\tmoved.h"


def test_a_merge_whose_parents_are_fine(planted):
    one, other = {"work_0_4": "flag = 1;"}, {"work_3_1": "cost += 100 * flag;"}
    trees = [sources(), sources(one, tidy=True), sources(other), sources(one | other, tidy=True)]
    project = planted(None, parents=([], [0], [0], [2, 1]), trees=trees)
    assert project.run("--narrow").status == 0
    assert project.blamed() == [project.ids[3]] and functions(project) in (["work_0_4"], ["work_3_1"])


def test_it_resumes_after_a_kill_by_either_command(planted):
    project = planted(sources({"work_2_3": "cost += 100;"}, tidy=True))
    project.assert_found(project.run("--no-narrow"))
    before = len(project.counted("builds"))
    assert project("narrow", hook=partial(die_at_write, "narrowed", "inside", 2)).status == -9
    assert project("narrow", hook=partial(die_at_write, "sample", "after", 5)).status == -9
    assert "The search among its 24 hunks in 4 files is unfinished" in project("report").out
    assert project("resume").status == 0 and functions(project) == ["work_2_3"]
    assert len(project.counted("builds")) - before <= 7


def test_a_budget_ends_it_and_a_higher_one_goes_on(planted):
    project = planted(sources({"work_2_3": "cost += 100;"}, tidy=True))
    project.assert_found(project.run("--no-narrow"))
    ended = project("narrow", "--set", "search.max_builds=4")
    assert ended.status == 4 and "is inconclusive" in ended.out and functions(project) == []
    assert "hunks" not in project("report", "--format", "email").out
    assert project("narrow", "--set", "search.max_builds=40").status == 0
    assert project.report()["outcome"] == "found" and functions(project) == ["work_2_3"]


@pytest.mark.parametrize(
    ("timed", "link_s", "expected_s"),
    [
        ([(600, 1200), (500, 1200)], 0, 50),
        ([(600, 1200), (400, 700)], 120, 120),
        ([(600, 1200), (60, 100)], 11, 30),
        ([(600, 1200), (20, 3)], 18, 20),
        ([(600, 0), (500, 0)], 0, 500),
        ([], 0, 0),
    ],
    ids=["only full", "known link", "middling", "small", "command", "only cached"],
)
def test_a_build_of_some_hunks_is_not_priced_as_a_full_one(timed, link_s, expected_s):
    builds = [Build(Subject("c"), "kernel", seconds, objects=objects) for seconds, objects in timed]
    trail = Trail(builds=[*builds, Build(Subject("c"), "kernel", 0.1, cached=True)])
    assert small_build_s(trail, Costs(link_s=link_s)) == pytest.approx(expected_s)


def test_it_needs_a_culprit(planted):
    project = planted(sources({"work_2_3": "cost += 100;"}))
    assert "there is no bisection" in project("narrow").err
    assert project.run("--set", "search.max_runs=2").status == 4
    ended = project("narrow")
    assert ended.status == 2 and "no commit has been found" in ended.err
    project.assert_found(project("resume", "--set", "search.max_runs=200"))
    assert "names no culprit" in project("narrow", project.ids[1]).err
    runs = project.counted("runs")
    (narrowed,) = api.narrow(state=project.folder / ".bisectperf").narrowed.values()
    assert [hunk.function for hunk in narrowed.hunks] == ["work_2_3"] and project.counted("runs") == runs
    assert project("run", "--good", "c1", "--bad", "c3", "--set", "search.max_runs=2").status == 4
    assert "no commit has been found" in project("narrow").err  # and not that of the earlier bisection
