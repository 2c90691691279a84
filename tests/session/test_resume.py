"""Whatever ends the process, the bisection goes on and no finished sample is lost."""

import os
import random
import signal
import sqlite3
import threading
from collections import Counter
from functools import partial

import pytest

from bisectperf.journal import State, store
from bisectperf.system import lock
from tests.support.program import is_alive, wait_until
from tests.support.repos import line

HANG = 'if [ "$(wc -l < "{0}/{1}")" = {2} ]; then setsid sleep 600 & echo $! > "{0}/stray"; sleep 600; fi'


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kinds_of(record):
    yield from (name for name, kind in store.KINDS.items() if isinstance(record, kind))
    if getattr(record, "length_s", 0):
        yield "short run"


def die_at_write(kind, moment, skip):
    """Kills the process before, inside or after a transaction that writes a record of that kind."""
    append, seen = store.Journal.append, Counter()

    def deadly(journal, *records):
        if any(kind in kinds_of(record) for record in records):
            seen[kind] += 1
        if seen[kind] > skip:
            if moment == "before":
                die()
            if moment == "inside":
                journal._db.set_trace_callback(lambda statement: statement == "COMMIT" and die())
            append(journal, *records)
            die()
        append(journal, *records)

    store.Journal.append = deadly


def die_after(seconds):
    threading.Timer(seconds, die).start()


def samples_of(planted):
    with store.Journal(planted.folder / ".bisectperf/journal.sqlite") as journal:
        return journal.trail.samples


def hung(planted, hook="before-run", counter="runs", count=9):
    """A run that hangs in a child, and the pid of a process that the child has left in the background."""
    planted.write(hook, HANG.format(planted.folder, counter, count))
    running, stray = planted.start(), planted.folder / "stray"
    return running, int(wait_until(lambda: stray.exists() and stray.read_text().strip()))


OTHERS = {
    "accepted",
    "announced",
    "check",
    "watched-metric",
    "boot",
    "failures-withdrawn",
    "mark",
    "module-requests",
    "narrowed",
    "patch-test",
    "profile",
    "tried-guest",
}


@pytest.mark.parametrize("kind", sorted(set(store.KINDS) - OTHERS))
def test_killed_at_each_kind_of_write(project, kind):
    """Boots are in the kernel tests; pardons and marks are below; the others have their own."""
    planted = project(parents=line(16), culprit=14, broken=range(5, 12))
    skip = {"sample": 2, "summary": 1}.get(kind, 0)
    for moment in ("before", "inside", "after"):
        assert planted.run(hook=partial(die_at_write, kind, moment, skip)).status == -9
    kept = samples_of(planted)
    planted.assert_found(planted.run())
    assert samples_of(planted)[: len(kept)] == kept
    assert len(planted.counted("runs")) - len(samples_of(planted)) == (2 if kind == "sample" else 0)


@pytest.mark.parametrize("moment", ["before", "inside", "after"])
def test_killed_at_a_mark_and_at_a_pardon(project, moment):
    planted = project(parents=line(60), culprit=40)
    planted.write("before-build", '[ "$(wc -l < "$BISECTPERF_CONFIG_DIR/builds")" -lt 4 ] || exit 1')
    assert planted.run(hook=partial(die_at_write, "failures-withdrawn", moment, 0)).status == -9
    assert planted("mark", "old", "c3", hook=partial(die_at_write, "mark", moment, 0)).status == -9
    planted.write("before-build", "")
    planted.assert_found(planted.run())


@pytest.mark.parametrize("seed", range(4))
def test_killed_at_random_moments(project, tmp_path, seed):
    """25 kills for each seed, over as many bisections as that takes."""
    rng, kills = random.Random(seed), 0
    planted = project(parents=line(40), culprit=rng.randrange(20, 40), broken=range(8, 14))
    while kills < 25:
        kept, patience_s, tries = [], 0.25, 0
        while True:
            ended = planted.run(hook=partial(die_after, rng.uniform(0, patience_s)) if kills < 25 else None)
            if ended.status != -9:
                break
            kills, tries, patience_s = kills + 1, tries + 1, patience_s * 1.1
            if (planted.folder / ".bisectperf/journal.sqlite").exists():
                before, kept = kept, samples_of(planted)
                assert kept[: len(before)] == before
        planted.assert_found(ended)
        assert samples_of(planted)[: len(kept)] == kept
        assert len(planted.counted("runs")) - len(samples_of(planted)) <= tries
        (planted.folder / ".bisectperf").rename(tmp_path / f"done-{kills}-{rng.random()}")
        planted.write("runs", "")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
@pytest.mark.parametrize(("hook", "counter"), [("before-run", "runs"), ("before-build", "builds")])
def test_a_signal_leaves_nothing_running(project, number, status, hook, counter):
    planted = project()
    running, stray = hung(planted, hook, counter, 4)
    for _ in range(2):
        os.kill(running.pid, number)
    ended = running.wait()
    assert ended.status == status and "bisectperf resume" in ended.err
    assert not is_alive(stray)
    planted.assert_found(planted("resume"))


def interrupt_inside_a_finalizer():
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    append = store.Journal.append

    def once(journal, *records):
        store.Journal.append = append
        append(journal, *records)
        Doomed()

    store.Journal.append = once


def test_a_signal_that_strikes_in_a_finalizer_is_not_lost(project):
    assert project().run(hook=interrupt_inside_a_finalizer).status == 143


def test_resume_ends_what_a_killed_run_left(project):
    planted = project()
    running, stray = hung(planted)
    os.kill(running.pid, signal.SIGKILL)
    running.wait()
    assert is_alive(stray)
    assert "stopped" in planted("status").out
    planted.assert_found(planted("resume"))
    assert not is_alive(stray)


def test_a_power_cut_discards_the_workspace(project):
    planted = project()
    planted.run("--set", "search.max_builds=3")
    private = planted.folder / ".bisectperf/private"
    (private / "work-0.lock").write_text('{"pid": 1, "owner": "gone", "host_boot": "an earlier boot"}')
    (private / "work-0/source/broken").touch()
    (private / "work-0/source/.git/HEAD").write_bytes(b"\0" * 41)
    planted.assert_found(planted.run())
    assert lock.holder(private / "work-0.lock") is None


def test_a_second_run_is_refused_while_status_and_report_work(project):
    planted = project()
    running, stray = hung(planted)
    try:
        for second in (planted.run(), planted("resume"), planted.run("--restart")):
            assert second.status == 2 and f"process {running.pid} is already running" in second.err
        assert f"running as process {running.pid}" in planted("status").out
        report = planted.report()
        assert (report["outcome"], len(report["samples"])) == ("unfinished", 8)
        assert is_alive(stray)
    finally:
        running.process.terminate()
        running.wait()


def test_a_finished_bisection_measures_nothing_more(project):
    planted = project()
    first, runs = planted.run(), planted.counted("runs")
    assert planted.run().out == planted("resume").out == first.out
    assert planted.counted("runs") == runs


def test_limits_may_change(project):
    planted = project(config={"search": {"max_builds": 3}})
    assert planted.run().status == 4
    planted.configure(search={"max_builds": 50, "confidence": 0.999}, benchmark={"timeout": "1h"})
    planted.assert_found(planted("resume"))


def test_resume_without_the_config_file(project):
    planted = project(config={"search": {"max_builds": 3}})
    planted.run()
    (planted.folder / "bisectperf.yaml").unlink()
    planted.assert_found(planted("resume", "--set", "search.max_builds=50"))


def test_changed_inputs_are_named_and_restart_keeps_the_old_journal(project):
    planted = project()
    planted.run()
    before = planted.report()
    planted.configure(benchmark={"command": "sh ./bench"})
    for ended in (planted.run(), planted("resume")):
        assert ended.status == 2 and "benchmark.command was sh bench and is now sh ./bench" in ended.err
    planted.assert_found(planted.run("--restart"))
    assert planted.report("--state", ".bisectperf/earlier/1") == before


def test_a_changed_job_file_is_named_but_a_comment_is_no_change(project):
    planted = project(config={"search": {"max_runs": 2}})
    for text, status in (("size=64k", 4), ("# small\r\nsize=64k", 4), ("size=128k", 2)):
        planted.write("job.fio", f"[read]\n{text}\n")
        ended = planted.run("--fio", "job.fio")
        assert ended.status == status
    assert "the job file has changed" in ended.err


def test_the_set_up_can_be_mended_before_the_first_sample(project):
    planted = project()
    assert planted.run("--command", "./typo").status == 1
    planted.assert_found(planted.run())


def test_a_newer_journal_is_refused_and_left_alone(project):
    planted = project()
    planted.run()
    path = State(planted.folder / ".bisectperf").journal_file
    with sqlite3.connect(path) as database:
        database.execute(f"PRAGMA user_version = {store.FORMAT + 1}")
    before = path.read_bytes()
    for ended in (planted.run(), planted("status"), planted("mark", "skip", "c3")):
        assert ended.status == 2 and "newer release" in ended.err
    assert path.read_bytes() == before


def test_a_damaged_journal_is_named_and_can_be_set_aside(project):
    planted = project()
    planted.run()
    planted.write(".bisectperf/journal.sqlite", "not a database, but long enough to be taken for one")
    ended = planted("resume")
    assert ended.status == 1 and "is damaged" in ended.err
    planted.assert_found(planted.run("--restart"))
