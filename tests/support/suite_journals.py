"""Makes up the journal of a suite."""

import random
from dataclasses import replace

import yaml

from bisectperf import model, report
from bisectperf.journal import Trail
from bisectperf.model import Estimate, Subject
from tests.support.journals import MESSAGE, Story, around, commit_id

IDS = [commit_id(number) for number in range(8)]
OLD, NEW = Subject(IDS[0]), Subject(IDS[-1])


class SuiteStory(Story):
    """Has the commits 0 to 7 in a line. Higher is better, except for the benchmarks among `times`."""

    def __init__(self, folder, lines, subjects=(), assumed=(), times=(), env=None, gate=False):
        self.trail, self.records, self._rng = Trail(folder=folder), [], random.Random(0)
        self.lines = lines if isinstance(lines, dict) else {name: f"./run {name}" for name in lines}
        names = {one.commit: name for one, name in zip(subjects, ("master", "HEAD", "next"), strict=False)}
        start = model.Start("0" * 32, "/tree", IDS[0], IDS[-1], "v6.6", "v6.7", 7, "ops", "higher")
        start = replace(start, subjects=tuple(subjects), names=names)
        self.add(replace(start, benchmarks=self.lines))
        for name in self.lines:
            metric = {"metric": "time", "better": "lower", "unit": "s"} if name in times else {}
            self.add(replace(start, benchmark=name, assumed=name in assumed, **metric))
        each = {name: {"kind": "line", "line": line} for name, line in self.lines.items()}
        each |= {name: each[name] | {"env": own} for name, own in (env or {}).items()}
        settings = {"benchmarks": each, "guest": {"kind": "qemu"}, "compare": {"fail_if_worse": gate}}
        facts = {"benchmark": "a suite"} | {f"benchmark {name}": line for name, line in self.lines.items()}
        command = ("bisectperf", "run", *(word for line in self.lines.values() for word in ("--bench", line)))
        self.add(model.Invocation(1.7e9, "0.1", "one", command, "", {}, settings, facts=facts))
        self.add(model.GuestSetup({}, {"accelerator": "tcg"}, ("The guest is emulated.",)))
        self.add(model.Inputs(self.write("inputs/bisectperf.yaml", yaml.safe_dump({"benchmarks": each}))))
        for number, commit in enumerate(IDS):
            title, author = f"mm: change {number}", f"Author {number} <author{number}@example.org>"
            parents = tuple(IDS[number - 1 : number])
            self.add(
                model.Commit(commit, title, parents, author, "2023-11-01", MESSAGE.format(subject=title))
            )
            self.add(model.Build(Subject(commit), commit, 60, release="6.7.0"))
            self.add(model.Boot(commit, Subject(commit), commit, "one", 3))
        self.add(model.CommitOrder(tuple(IDS)))

    def _measure(self, name, number, level, **more):
        for _ in range(4):
            commit, value, order = IDS[number], level * self._rng.gauss(1, 0.01), len(self.trail.samples)
            metrics = {self.trail.of(name).start.metric: value}
            sample = model.Sample(
                Subject(commit), commit, commit, "one", order, "ends", value, "", metrics, 2
            )
            self.add(replace(sample, benchmark=name, **more))

    def bisected(self, name, steps=None, outcome="", **more):
        """`steps` has the change that each commit brings, by its number."""
        steps, level = steps or {}, 1.0
        for number in range(8):
            level *= 1 + steps.get(number, 0)
            if number in (0, 7) or number in steps or number + 1 in steps:
                self._measure(name, number, 100 * level, **more)
        outcome = outcome or ("found" if steps else "no-difference")
        culprits = tuple(
            model.Culprit(IDS[at], 0.995, around(step), 1 / len(steps), {IDS[at - 1]: around(step)})
            for at, step in steps.items()
            if outcome == "found"
        )
        improved = (level > 1) == (self.trail.of(name).start.better == "higher") if steps else None
        limit = 0.04 if outcome == "no-difference" else None
        summary = model.Summary(outcome, "done", improved, around(level - 1), 0.01, limit, culprits)
        self.add(replace(summary, benchmark=name))
        return self

    def compared(self, name, *changes, outcome="compared", **more):
        """A change of None stands for one that is undecided."""
        base, *others = self.trail.start.subjects
        self._measure(name, IDS.index(base.commit), 100)
        found = []
        for subject, change in zip(others, changes, strict=False):
            self._measure(name, IDS.index(subject.commit), 100 * (1 + (change or 0)))
            estimate = Estimate(0.02, -0.1, 0.14) if change is None else around(change)
            real = bool(change) and not more.get("is_layout")
            found.append(model.Comparison(subject, base, estimate, real, 0.05, **more))
        self.add(model.Summary(outcome, comparisons=tuple(found), benchmark=name))
        return self

    def failed(self, name, cause, subject=NEW):
        is_comparison = self.trail.start.is_comparison
        action, log = "skip" if is_comparison else "stop", self.write("boots/failed.log", cause)
        self.add(model.Failure(subject, "benchmark", action, cause, log, benchmark=name))
        self.add(model.Summary("compared" if is_comparison else "inconclusive", benchmark=name))
        return self

    def conclude(self, outcome, *culprits):
        found = {one.commit: one for own in self.trail.benchmarks.values() for one in own.summary.culprits}
        self.add(model.Summary(outcome, culprits=tuple(found[IDS[number]] for number in culprits)))
        return self

    def __call__(self, name, **options):
        return report.render(name, self.trail, **options).decode()
