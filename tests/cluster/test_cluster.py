"""Bisections on real Dask schedulers and workers."""

import os
import shlex
import signal
import socket
import ssl
import uuid
from dataclasses import replace
from functools import partial

import distributed
import pytest

from bisectperf.journal import State
from bisectperf.measure.cluster.workers import Worker, WorkerPool
from bisectperf.model import Subject, Summary
from bisectperf.planning import Plan, Request
from bisectperf.report.content.trail_table import trail_rows
from bisectperf.search import Search
from tests.builders.test_artifacts import INSTALL, WRAPPER
from tests.builders.test_kbuild import Toy, replace_gcc, speed
from tests.session import test_hidden_change, test_patch_queues
from tests.session.test_patch_testing import posted
from tests.support.cluster import Cluster, make_certificates
from tests.support.options import CONFIGS, SAME_COMMIT, found_options, with_options
from tests.support.program import bisectperf, is_alive, wait_until
from tests.support.repos import line
from tests.support.suites import SuiteProject

pytestmark = pytest.mark.cluster

LOGGED = 'echo "$(date +%s.%N) $BISECTPERF_MACHINE {0}" >> "{1}"'


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started


def join(project, cluster, **keys):
    project.configure(cluster={"address": cluster.address, "workers": len(cluster.workers), **keys})


def trail_of(project):
    return State(project.folder / ".bisectperf").read()


def stamp_runs(project):
    """Each run gets an id, which is in its output, so a sample that is counted twice shows."""
    project.write("before-run", "cat /proc/sys/kernel/random/uuid\n")


def assert_counted_once(project):
    samples = trail_of(project).samples
    stamps = {(project.folder / ".bisectperf" / sample.output).read_text().split()[0] for sample in samples}
    assert len(stamps) == len(samples) and all(map(uuid.UUID, stamps))


def hold(project, step, condition):
    """The first build or run that meets the condition never ends. Returns a call that awaits its pid."""
    held = shlex.quote(str(project.folder / "held"))
    script = f"if {condition} && mkdir {held}; then echo $$ > {held}/pid; sleep 9999; fi"
    project.write(step, f"{(project.folder / step).read_text()}{script}\n")
    pid = project.folder / "held/pid"
    return lambda: int(wait_until(lambda: pid.exists() and pid.read_text(), 300))


def test_a_local_cluster_never_builds_while_it_measures(project, tmp_path):
    made, log = project(parents=line(24), broken=[6]), tmp_path / "log"
    for name, step in (("before-build", "build"), ("before-run", "run")):
        made.write(
            name, f"{LOGGED.format(f'{step} 1', log)}; sleep 0.1; {LOGGED.format(f'{step} -1', log)}\n"
        )
    made.assert_found(made.run("--workers", "3"))
    busy, most_builds = {"build": 0, "run": 0}, 0
    for _, _, step, change in sorted(map(str.split, log.read_text().splitlines())):
        busy[step] += int(change)
        assert busy["run"] == 0 or busy == {"build": 0, "run": 1}
        most_builds = max(most_builds, busy["build"])
    assert most_builds > 1


def test_a_suite_goes_on_without_the_benchmarks_that_fail(tmp_path, cluster):
    made = SuiteProject(tmp_path / "suite", {5: {"read": 0.5, "fork": 2}}, fails={"write": [16]})
    made.configure(benchmarks={"absent": "no-such-program"})
    for name in ("one", "two"):
        cluster.add(name)
    join(made, cluster)
    ended = made.run()
    assert ended.status == 4 and " is lost" not in ended.err, ended.err
    failed = dict.fromkeys(("write", "absent"), ("failed",))
    assert made.outcomes() == {
        "read": ("found", 5),
        "fork": ("found", 5),
        "idle": ("no-difference",),
        **failed,
    }


def test_over_tls_with_roles_and_without_shared_files(project, tmp_path):
    made, (ca, cert, key) = project(), make_certificates(tmp_path, "lab")
    double = 'sed -i s/^1000$/2000/ "$BISECTPERF_ARTIFACTS/speed/base"'
    made.write("before-run", f'[ "$BISECTPERF_MACHINE" != fast ] || {double}\n')
    with Cluster(tmp_path / "cluster", (ca, cert, key)) as cluster:
        cluster.add("builder", "--resources", "build=1")
        cluster.add("fast", "--resources", "measure=1")
        cluster.add("slow", "--resources", "measure=1")
        join(made, cluster, ca=str(ca), cert=str(cert), key=str(key))
        made.assert_found(made.run())
        assert made.counted("builds") == made.counted("runs") == []  # the workers have copies
        assert {sample.machine for sample in trail_of(made).samples} == {"fast", "slow"}
        assert max(row.spread or 0 for row in trail_rows(trail_of(made))) < 0.05
        assert [
            path.parts[-6]
            for path in cluster.folder.glob("*/bisectperf/lab/sha1.git/objects/pack")
            if any(path.iterdir())
        ] == ["builder"]

        context = ssl.create_default_context(cafile=ca)
        context.check_hostname = False
        raw = socket.create_connection(("127.0.0.1", int(cluster.address.rpartition(":")[2])), timeout=60)
        with pytest.raises((ssl.SSLError, ConnectionError)), raw, context.wrap_socket(raw) as line:
            if not line.recv(1):  # a client with a certificate is greeted
                raise ConnectionError


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_worker_that_fails_in_mid_build_costs_only_its_task(project, cluster, tmp_path, fate):
    made = project(parents=line(12))
    stamp_runs(made)
    await_build = hold(made, "before-build", '[ "$BISECTPERF_MACHINE" = doomed ]')
    cluster.add("doomed")
    cluster.add("sound")
    join(made, cluster, patience="20s")
    running = made.start()
    build = await_build()
    cluster.workers["doomed"].send_signal(fate)
    ended = running.wait(300)
    made.assert_found(ended)
    assert "worker doomed is lost" in ended.err
    assert_counted_once(made)
    cluster.workers["doomed"].kill()
    wait_until(lambda: not is_alive(build))


def test_an_agent_that_is_stuck_but_alive_is_given_up(project, cluster):
    made = project(parents=line(6), culprit=4, config={"build": {"timeout": "8s"}})
    # Nobody reads the pipe that has taken the place of its log, and no time-out covers that.
    block = 'log=$(find "$XDG_CACHE_HOME" -name build.log); rm "$log"; mkfifo "$log"; echo built'
    made.write("before-build", f'if [ "$BISECTPERF_MACHINE" = stuck ]; then {block}; fi')
    cluster.add("stuck")
    cluster.add("sound")
    join(made, cluster, patience="12s")
    ended = made.run(timeout_s=300)
    made.assert_found(ended)
    assert "worker stuck is lost: it has been stuck in the build of" in " ".join(ended.err.split())


@pytest.mark.parametrize("flags", [[], ["--workers", "0"]], ids=["with the cluster", "without it"])
def test_a_killed_coordinator_resumes(project, cluster, tmp_path, flags):
    made = project(parents=line(12))
    stamp_runs(made)
    await_run = hold(made, "before-run", '[ "$(wc -l < runs)" = 4 ]')
    cluster.add("only")
    join(made, cluster)
    running = made.start()
    benchmark = await_run()
    before = wait_until(lambda: len(samples := trail_of(made).samples) == 3 and samples)
    os.kill(running.pid, signal.SIGKILL)
    running.wait()
    wait_until(lambda: not is_alive(benchmark))
    made.assert_found(made("resume", *flags))
    assert trail_of(made).samples[:3] == before
    assert_counted_once(made)


def test_a_scheduler_that_dies_stops_the_search_and_its_tasks(project, cluster):
    made = project(parents=line(6), culprit=4)
    await_build = hold(made, "before-build", "true")
    cluster.add("only")
    join(made, cluster)
    running = made.start()
    build = await_build()
    cluster.scheduler.kill()
    ended = running.wait(300)
    assert ended.status == 1 and "the cluster's scheduler is gone" in " ".join(ended.err.split()), ended.err
    wait_until(lambda: not is_alive(build))


@pytest.mark.parametrize("step", ["before-build", "before-run"])
def test_a_broken_workers_failures_are_not_the_commits(project, cluster, step):
    made = project(parents=line(24))
    made.write(step, '[ "$BISECTPERF_MACHINE" != broken ] || exit 1\n')
    cluster.add("broken")
    cluster.add("sound")
    join(made, cluster)
    ended = made.run()
    made.assert_found(ended)
    assert "worker broken is lost" in ended.err
    assert [failure for failure in trail_of(made).failures if failure.stage != "patch"] == []


@pytest.mark.parametrize("baseline_works", [True, False])
def test_a_crash_on_one_machine_counts_unless_the_baseline_fails(project, cluster, tmp_path, baseline_works):
    made, first = project(parents=line(2), culprit=None), shlex.quote(str(tmp_path / "first"))
    spared = made.ids[0] if baseline_works else "none"
    made.write(
        "before-run",
        f'if mkdir {first} 2> /dev/null; then mkdir {first}/"$BISECTPERF_MACHINE"; fi\n'
        f'if [ -d {first}/"$BISECTPERF_MACHINE" ] && [ "$BISECTPERF_COMMIT" != {spared} ]; then exit 1; fi\n',
    )
    cluster.add("one")
    cluster.add("two")
    join(made, cluster)
    ended = made("compare", "c0", "c1", "--runs", "3")
    failed = {failure.subject.commit for failure in trail_of(made).failures}
    assert (ended.status, failed) == ((1, {made.ids[1]}) if baseline_works else (0, set())), ended.err


@pytest.mark.parametrize("build", [INSTALL, WRAPPER], ids=["elsewhere", "wrapper"])
def test_a_build_that_may_be_stale_on_a_worker_is_refused(project, cluster, build):
    made = project(parents=line(2), culprit=1, config={"build": {"command": build}})
    cluster.add("only")
    join(made, cluster)
    ended = made.run()
    assert ended.status == 2 and "another commit's build" in " ".join(ended.err.split()), ended.err
    assert not trail_of(made).samples


def test_a_worker_that_is_dismissed_in_mid_round_is_not_heard_again():
    pool, heard = WorkerPool(), []
    pool.by_address = {name: Worker(name, name, builds=True, measures=True) for name in "abc"}
    for worker in pool:
        heard.append(worker.name)
        pool.by_address.pop("b", None)
    assert heard == ["a", "c"]


def run_each_measurement_twice():
    """As Dask does with a task whose result it has lost."""
    submit = distributed.Client.submit

    def twice(client, *call, key=None, **options):
        if key and key.startswith("measure"):
            submit(client, *call, key=f"first-{key}", **options).result()
        return submit(client, *call, key=key, **options)

    distributed.Client.submit = twice


def test_a_task_that_runs_twice_counts_once(project):
    made = project()
    ended = made("compare", "c0", "c21", "--runs", "2", "--workers", "1", hook=run_each_measurement_twice)
    assert ended.status == 0, ended.err
    assert (len(trail_of(made).samples), len(made.counted("runs"))) == (4, 8)


def test_other_compilers_and_versions_are_refused_by_name(cluster, tmp_path, monkeypatch):
    toy = Toy(tmp_path, *({"a": str(n), **(speed(50) if n > 2 else {})} for n in range(5)))
    with monkeypatch.context() as patch:
        replace_gcc(tmp_path, patch, "echo gcc 99.1")
        cluster.add("upgraded")
    cluster.add("outdated", "--preload", "import bisectperf; bisectperf.__version__ = '0.0.0'")
    cluster.add("sound")
    (tmp_path / "bisectperf.yaml").write_text(
        "tree: tree\nbuild: {config: base, min_free: 1M}\nguest: {kind: local}\n"
        "benchmark: {command: 'install $BISECTPERF_ARTIFACTS/bzImage image && ./image'}\n"
        f"cluster: {{address: '{cluster.address}', workers: 3}}"
    )
    ended = bisectperf("run", "--good", "c0", "--bad", "c5", cwd=tmp_path)
    assert ended.status == 0 and f"first bad commit is {toy.ids[4]}" in ended.out, ended.err
    said = " ".join(ended.err.split())
    assert "worker upgraded is refused: its compiler is gcc 99.1, not gcc" in said
    assert "worker outdated is refused: it has bisectperf 0.0.0" in said


def ask_for_then_give_up(commit, begun):
    """The search also asks for a commit, and calls that useless once its build has begun."""
    plan, extra = Search.plan, Request(Subject(commit), 1, "search")

    def fickle(search, evidence):
        if extra not in evidence.pending and not begun.exists():
            return Plan(Summary(), [extra])
        own = plan(search, replace(evidence, pending=[one for one in evidence.pending if one != extra]))
        return replace(own, useless=[*own.useless, extra] if begun.exists() else own.useless)

    Search.plan = fickle


def test_a_build_that_has_become_useless_is_ended(project):
    made = project(parents=line(40), culprit=3)
    await_build = hold(made, "before-build", '[ "$(cat stamp)" = 39 ]')
    # An ended process is a zombie until init reaps it, and `kill -0` would take it for a running one.
    state = 'grep -qs "^State:.[^ZX]" "/proc/$(cat held/pid)/status" && echo running || echo ended'
    made.write("before-run", f"[ ! -e held/pid ] || {{ {state}; }} >> build-states\n")
    running = made.start(
        "--workers", "2", hook=partial(ask_for_then_give_up, made.ids[39], made.folder / "held/pid")
    )
    await_build()
    made.assert_found(running.wait(300))
    assert set((made.folder / "build-states").read_text().split()) == {"ended"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"address": "tcp://192.0.2.1:8786"}, "must be tls://"),
        ({"address": "tls://127.0.0.1:8786"}, "goes together with `ca`"),
        ({"address": "127.0.0.1"}, "expected an `address`"),
    ],
)
def test_an_unsafe_or_incomplete_address_is_refused_before_any_connection(project, keys, message):
    ended = project(config={"cluster": keys}).run("--dry-run")
    assert ended.status == 2 and message in ended.err


def test_a_worker_gets_the_c_file_of_a_line_and_compiles_it(project, cluster):
    made = project(parents=line(4), culprit=2)
    made.write("repro.c", '#include "own.h"\nint main(void) { puts("5"); }')
    made.write("own.h", "#include <stdio.h>\n")
    cluster.add("only")
    join(made, cluster)
    ended = made("compare", "c0", "--runs", "1", "--bench", "repro.c")
    assert ended.status == 0 and [sample.value for sample in trail_of(made).samples] == [5], ended.err


def test_options_on_workers_that_share_no_files(project, cluster):
    made = with_options(project(culprit=None), slow="booted slow && has OPTION_4=y", count=8)
    cluster.add("one")
    cluster.add("two")
    join(made, cluster)
    ended = made("run", *SAME_COMMIT, *CONFIGS, "--bad-cmdline", "a slow b c")
    assert ended.status == 0, ended.err
    assert {name for _, name, _, _ in found_options(made)} == {"slow", "CONFIG_OPTION_4"}
    builds = [build.subject for build in trail_of(made).builds if not build.cached]
    assert len(builds) == len({subject.to_build for subject in builds})


def test_a_worker_that_shares_no_files_gets_the_patch(project, cluster):
    made = project(parents=line(4), culprit=2)
    cluster.add("only")
    join(made, cluster)
    ended = made("compare", "c1", "--patch", made.culprit, "--runs", "1")
    values = {bool(sample.subject.patch): sample.value for sample in trail_of(made).samples}
    assert ended.status == 0 and values[True] / values[False] == pytest.approx(0.5, abs=0.03), ended.err


def test_a_worker_builds_and_runs_a_mailed_patch_in_the_sandbox(project, cluster, tmp_path):
    made = project(parents=line(2), culprit=1)
    made.write("before-build", "[ ! -e hook ] || sh hook")
    made.write("before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/hook" ] || sh "$BISECTPERF_ARTIFACTS/hook"')
    posted(made, "fix.eml", {"speed/step": None, "hook": f"touch {tmp_path}/ran; true"})
    cluster.add("only")
    join(made, cluster)
    ended = made("compare", "c2", "--patch", "fix.eml", "--runs", "1")
    values = {bool(sample.subject.patch): sample.value for sample in trail_of(made).samples}
    assert ended.status == 0 and values[True] / values[False] == pytest.approx(2, abs=0.1), ended.err
    assert not (tmp_path / "ran").exists()


def test_a_patch_is_tested_and_a_culprit_is_profiled_on_a_worker(project, cluster):
    made = project(parents=line(3), culprit=2)
    cluster.add("only")
    join(made, cluster)
    made.assert_found(made.run())
    builds = len(made.counted("builds"))
    posted(made, "fix.eml", {"speed/step": None})
    assert made("test-patch", "fix.eml", "--trust").status == 0
    if os.geteuid() == 0:  # profiling this host's kernel takes root
        assert made("explain", "--runs", "2").status == 0 and made.report()["profile"]["new"]["runs"] == 2
    trail = trail_of(made)
    assert trail.last_patch_test.verdict == "fixed" and len(made.counted("builds")) <= builds + 1
    assert {run.machine for own in trail.follow_ups.values() for run in own.samples} == {"only"}


def test_another_metric_is_confirmed_and_bisected_on_workers(project):
    made = project(parents=line(6), culprit=4)
    made.write("bench.sh", test_hidden_change.BENCH.format(where="true", rate=1, wait="$factor"))
    made.config["benchmark"] = {"line": "sh bench.sh"}
    made.configure(search={"check_layout": False, "min_change": "3%"})
    made.assert_found(made.run("--workers", "2"))
    assert trail_of(made).start.metric == "mean_latency"


@pytest.mark.parametrize("is_local", [True, False])
def test_workers_build_the_patches_of_a_queue(project, cluster, is_local):
    planted, slow = project(parents=line(2), culprit=None), test_patch_queues.SLOW
    test_patch_queues.quilt(planted.folder / "patches", ["a.patch", "b.patch", slow, "c.patch"])
    if not is_local:
        cluster.add("one")
        join(planted, cluster)
    ended = planted("run", "--good", "c2", "--patches", "patches", "--workers", "1")
    assert ended.status == 0 and test_patch_queues.named(planted) == [slow], ended.err
