"""Makes up journals like those that a run with a real guest leaves."""

import hashlib
import math
import random
from dataclasses import replace

from bisectperf import model, report
from bisectperf.journal import Trail
from bisectperf.model import Estimate, Subject

MESSAGE = """\
{subject}

Fixes: 0123456789ab ("dm: an earlier change")
Cc: stable@vger.kernel.org # 4.9+
Reviewed-by: "Viewer, Re" <review@example.org>
Signed-off-by: Zoë Author <author@old.example.org>
Signed-off-by: Main Tainer <maintainer@example.org> [fixed a typo]
"""
CONFIG = "guest:\n  memory: 256M\nbenchmark:\n  job: job.fio\n"
PERCENTS = (1, 50, 90, 99, 99.9)


def commit_id(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def around(value):
    return Estimate(value, value - 0.01, value + 0.01)


class Story:
    """Has the commits 0 to `last` in a line. From `culprit` on, they run at `factor` times the speed."""

    def __init__(self, folder, last=7, culprit=4, factor=0.75, subject="dm: change {number}"):
        self.trail, self.records = Trail(folder=folder), []
        self.ids = [commit_id(number) for number in range(last + 1)]
        self.culprit, self.factor = culprit, factor
        self._rng = random.Random(0)
        ends = {"old": self.ids[0], "new": self.ids[-1], "old_name": "v4.11", "new_name": "v4.13-rc1"}
        metric = {"metric": "read.iops", "better": "higher", "unit": "IOPS"}
        units = {f"read.clat.p{at}": "ns" for at in (1, 50, 90, 99, 99.9)}
        self.add(model.Start(id="0" * 32, tree="/tree", commits=last, units=units, **ends, **metric))
        settings = {"benchmark": {"kind": "fio"}}
        facts = {"host": "a host", "compiler": "gcc 12.2.0"}
        self.add(model.Invocation(1.7e9, "0.1", "one", ("bisectperf", "run"), "", {}, settings, facts=facts))
        self.add(model.GuestSetup({}, {"accelerator": "tcg"}, ("The guest is emulated.",)))
        job = self.write("inputs/job.fio", "[job]\nrw=randread\n")
        self.add(model.Inputs(self.write("inputs/bisectperf.yaml", CONFIG), (job,), (job,)))
        for number, commit in enumerate(self.ids):
            title, author = subject.replace("{number}", str(number)), "Zoë Author <author@old.example.org>"
            parents = tuple(self.ids[number - 1 : number])
            self.add(
                model.Commit(commit, title, parents, author, "2017-05-14", MESSAGE.format(subject=title))
            )

    def add(self, record):
        self.records.append(record)
        self.trail.add(record)

    def write(self, name, text):
        path = self.trail.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
        return name

    def measure(self, number, runs=3, machine="one", speed=1, says="", repairs=(), taint=0, **more):
        """Adds one build and one boot with its runs."""
        subject = Subject(self.ids[number], **more)
        changed = number >= self.culprit and not subject.reverts
        name = f"{subject.commit[:12]}-{len(self.trail.boots)}"
        self.write(f"builds/{name}/config", "CONFIG_BLOCK=y\n" + "CONFIG_SLOW=y\n" * changed)
        self.add(model.Build(subject, name, 60, release="4.12.0", folder=f"builds/{name}", repairs=repairs))
        uptime = f"[{self._rng.random():12.6f}]"
        lines = [
            f"tsc: {self._rng.randrange(2000, 3000)}.5 MHz",
            *["XFS: nobarrier is ignored"] * changed,
            says,
        ]
        dmesg = self.write(f"boots/{name}/dmesg.txt", "".join(f"{uptime} {line}\n" for line in lines))
        mounts = {"/scratch": "xfs rw" + ",nobarrier" * (not changed)}
        self.add(model.Boot(name, subject, name, machine, 3, f"boots/{name}", dmesg, mounts, {"fio": "3.33"}))
        for run in range(runs):
            iops = 10_000 * speed * (self.factor if changed else 1) * self._rng.gauss(1, 0.01)
            metrics = {"read.iops": iops, "iops": iops, "read.slat.mean": self._rng.gauss(900, 9)}
            metrics |= {f"read.clat.p{at}": 1e9 / (iops or 1) / (1.01 - at / 100) ** 0.5 for at in PERCENTS}
            curve = (
                f"{at},{iops * (1 - math.exp(-at / 8)) * self._rng.gauss(1, 0.03)}\n" for at in range(60)
            )
            sample = model.Sample(subject, name, name, machine, len(self.trail.samples), "search", iops)
            evidence = {
                "output": self.write(f"boots/{name}/run-{run}.txt", f"{iops}\n{says}"),
                "series": {"iops": self.write(f"boots/{name}/{run}.csv", "time_s,value\n" + "".join(curve))},
                "counters": {"vmstat.pgfault": 5000.0} | ({"vmstat.pswpout": 700.0} if changed else {}),
            }
            self.add(replace(sample, metrics=metrics, taint=taint, **evidence))

    def set_metrics(self, metrics_of):
        """Replaces the metrics of every sample so far with what the function returns for it."""
        records, self.records, self.trail = self.records, [], Trail(folder=self.trail.folder)
        for one in records:
            self.add(replace(one, metrics=metrics_of(one)) if isinstance(one, model.Sample) else one)

    def skip(self, number, cause):
        log = self.write(f"builds/{self.ids[number][:12]}/build.log", cause)
        self.add(model.Failure(Subject(self.ids[number]), "build", "skip", cause, log))

    def summarise(self, outcome="unfinished", **more):
        measured = {sample.subject.commit for sample in self.trail.samples}
        verdicts = {
            commit: "new" if number >= self.culprit else "old"
            for number, commit in enumerate(self.ids)
            if commit in measured
        }
        known = {"improved": self.factor > 1, "change": around(self.factor - 1), "verdicts": verdicts}
        self.add(model.Summary(outcome, noise=0.01, **known | more))
        self.add(model.CommitOrder(tuple(self.ids)))

    def conclude(self):
        parent, commit = self.ids[self.culprit - 1 : self.culprit + 1]
        change = around(self.factor - 1)
        culprit = model.Culprit(commit, 0.995, change, parents={parent: change}, revert=around(1))
        self.summarise("found", culprits=(culprit,))
        info = model.CulpritInfo(
            commit,
            files=("drivers/md/dm.c",),
            file_count=1,
            release="v4.12-rc2",
            maintainers=("Main Tainer <MAINTAINER@example.org>", "list@example.org"),
            addresses={"author@old.example.org": "author@example.org"},
        )
        self.add(info)

    def bisect(self, between=(), **options):
        last = len(self.ids) - 1
        for step, number in enumerate([0, last, *between, self.culprit - 1, self.culprit]):
            self.measure(number, **options)
            self.summarise(commits_left=max(1, last >> step))
        self.measure(last, reverts=(self.ids[self.culprit],), **options)
        self.conclude()
        return self

    def __call__(self, name):
        return report.render(name, self.trail).decode()

    def flowing(self, name="text"):
        """Returns a report without its line breaks."""
        return " ".join(self(name).split())
