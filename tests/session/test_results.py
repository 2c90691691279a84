"""How the results of an executor reach the journal, and what happens when that is cut short."""

import contextlib
from dataclasses import replace

import pytest

from bisectperf import api
from bisectperf.errors import HostError, Interrupted
from bisectperf.guests.local import LocalGuest
from bisectperf.model import Sample
from bisectperf.system import lock
from tests.released.test_journals import restore


def places(made):
    return {"config": made.folder / "bisectperf.yaml", "state": made.folder / ".bisectperf"}


def test_each_sample_is_on_disk_before_the_next_run(project):
    made, counts = project(), []

    class Counter(api.Listener):
        def activity(self, subject, phase, detail=""):
            if phase == "run":
                counts.append(len(api.read(places(made)["state"]).samples))

    trail = api.bisect("c0", "c21", listener=Counter(), **places(made))
    assert counts == list(range(len(trail.samples)))


@pytest.mark.parametrize("error", [Interrupted(2), HostError("the disk is full")], ids=["signal", "error"])
def test_the_guest_sees_what_stops_the_loop_and_is_cleaned_up(project, monkeypatch, error):
    made, seen, boot = project(config={"benchmark": {"teardown": "touch down"}}), [], LocalGuest.boot

    @contextlib.contextmanager
    def watched_boot(*arguments):
        with boot(*arguments) as machine:
            try:
                yield machine
            except BaseException as raised:
                seen.append(raised)
                raise

    class Stopper(api.Listener):
        def recorded(self, record, trail):
            if isinstance(record, Sample):
                raise error

    monkeypatch.setattr(LocalGuest, "boot", watched_boot)
    with pytest.raises(type(error)):
        api.bisect("c0", "c21", listener=Stopper(), **places(made))
    assert seen == [error] and (made.folder / "down").exists()
    with lock.take_cpus("", alone=True, waiting=lambda _: pytest.fail("the CPUs are still locked")):
        assert len(api.read(places(made)["state"]).samples) == 1


def test_a_new_journal_has_the_units_of_the_benchmarks_metrics(project):
    made = project()
    made.write("job.fio", "size=64k")
    assert made("compare", "c0", "--runs", "1", "--fio", "job.fio").status == 0
    units = api.read(places(made)["state"]).start.units
    assert (units["read.bw"], units["read.clat.p99"]) == ("B/s", "ns")


def test_a_journal_without_units_resumes_under_its_own_start(project):
    made = project()
    del made.config["benchmark"]["better"]  # the stored journal does not state it either
    made.configure()
    state = restore("1-interrupted", made.folder / ".bisectperf", made.folder)
    before = state.read().starts
    made.assert_found(made("resume"))
    after = state.read().start  # its fingerprint has gained what that release did not look at
    assert replace(after, files=None, inputs=before[-1].inputs) == before[-1]
