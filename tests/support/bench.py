"""Measures on this host, as a bisection would, with nothing built."""

from dataclasses import replace

from bisectperf import config
from bisectperf.built_kernel import Kernel
from bisectperf.guests import GUESTS, GuestContext
from bisectperf.journal import State
from bisectperf.kernel_requirements import Requirements
from bisectperf.measure import suite
from bisectperf.measure.boot import Measurer
from bisectperf.measure.runs import Measurement
from bisectperf.model import Boot, GuestSetup, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress

SUBJECT = Subject("c0ffee" * 6 + "abcd")


class Bench(Progress):
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.state = folder, State(folder / "state")
        self.state.folder.mkdir()
        self.notes, self.results = [], []

    @property
    def samples(self):
        runs = (result for result in self.results if not isinstance(result, Boot))
        return [run.as_sample(order) for order, run in enumerate(runs)]

    def note(self, text):
        self.notes.append(text)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def text(self, stored):
        return (self.state.folder / stored).read_text()

    def series(self, sample, name):
        header, *rows = self.text(sample.series[name]).split()
        assert header == "time_s,value"
        return [tuple(map(float, row.split(","))) for row in rows]

    def configure(self, guest="local", **keys):
        """All that happens before anything is built. `job` is the text of the job file."""
        if "job" in keys:
            keys["job"] = str(self.write("mine.fio", keys["job"]))
        overrides = {"build.command": "true", "guest.kind": guest, "benchmark": keys}
        settings = config.load(None, overrides, self.folder)
        context = GuestContext(settings.guest, self.folder, Requirements(), self.state.private)
        member = suite.set_up(settings, context, None)[""]
        self.benchmark = member.benchmark
        context = replace(context, needs=member.needs)
        return Measurer(settings, self.benchmark, GUESTS[guest](context), self.state, self)

    def measure(self, runs=1, length_s=0, timeout_s=60, **keys):
        """The last sample of one boot."""
        task = Measurement(
            Request(SUBJECT, runs, "ends", length_s=length_s),
            Kernel(SUBJECT, self.folder, ""),
            GuestSetup({}),
            timeout_s,
        )
        for result in self.configure(**keys).measure(task):
            self.results.append(result)
        return self.samples[-1]
