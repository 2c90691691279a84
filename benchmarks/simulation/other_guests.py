"""Look for a change in 30 metrics and in all other guests, and print a Markdown table."""

from __future__ import annotations

import argparse
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import mean

from benchmarks.simulation import hosts
from benchmarks.simulation.graphs import line
from benchmarks.simulation.trials import try_search
from bisectperf.model import TRY, Sample, Subject, TriedGuest
from bisectperf.search.planners.any_metric import LARGE_CHANGE, AnyMetric
from bisectperf.session.hidden_change import EARLY_RUNS, SUSPECT_CHANCES

GUESTS = 7  # vCPUs, memory, a slow disk, a distribution's config, NUMA, XFS and btrfs
USUAL_RUNS = 160  # of the ends, in the scenario `none`
ENDS = (Subject("old"), Subject("new"))
METRICS = [f"metric{number}" for number in range(30)]
LOOK = AnyMetric(ENDS, {name: "higher" if name == METRICS[0] else "lower" for name in METRICS})
HOSTS = {
    "quiet": hosts.steady(0.01),
    "noisy": hosts.steady(0.1),
    "spikes": hosts.spiky(0.02, 0.1),
    "busy": hosts.busy(),
}
CHANGES = {  # the guest and the metric in which it shows, and its factor
    "none": None,
    "another metric doubles": (0, 5, 2.0),
    "-20% in one guest": (4, 0, 0.8),
    "-50% in one guest": (4, 0, 0.5),
    "another metric doubles in one guest": (4, 5, 2.0),
}


class Guest:
    """The host moves all metrics. Each but the first has noise of its own, and every fifth comes in steps."""

    def __init__(self, host: Iterator[float], rng: random.Random, factors: Mapping[str, float]) -> None:
        self._host, self._rng, self._factors = host, rng, factors
        self._noises = [0.0, *(math.exp(rng.uniform(math.log(0.01), math.log(0.3))) for _ in METRICS[1:])]
        self._layouts = {end: [rng.gauss(0, 0.005) for _ in METRICS] for end in ENDS}

    def round(self, samples: list[Sample]) -> None:
        for request in LOOK.next_round(samples, self._rng.randrange(1 << 30)):
            end, level, metrics = request.subject, 20 * next(self._host), {}
            for place, name in enumerate(METRICS):
                value = level * self._rng.lognormvariate(self._layouts[end][place], self._noises[place])
                value *= self._factors.get(name, 1) if end == ENDS[1] else 1
                metrics[name] = round(value) if place % 5 == 4 else value
            samples.append(Sample(end, end.commit, "", "", 0, TRY, metrics[METRICS[0]], metrics=metrics))

    def judge(self, look: AnyMetric, expected: Mapping[str, float], samples: list[Sample]) -> TriedGuest:
        while not (tried := look.judge(samples, expected, look.metrics)):
            self.round(samples)
        return tried


def trial(host: str, change: str, seed: int) -> tuple[str, int, int]:
    """The outcome, the runs beyond those of the first guest's ends, and the bisections that were misled.

    The search of the scenario `none` stands for the first guest's ends, and for each misled bisection.
    """
    rng, dag, seeds = random.Random(f"{host}/{change}/{seed}"), line(100), itertools.count(100 * seed)
    where, noise = CHANGES[change], HOSTS[host](rng)
    searches = [] if where else [try_search("none", dag, next(seeds))]
    runs = 0
    for number in range(GUESTS + 1):
        factors = {METRICS[where[1]]: where[2]} if where and where[0] == number else {}
        guest, samples = Guest(noise, rng, factors), list[Sample]()
        if number:
            shows = guest.judge(LOOK, {METRICS[0]: LARGE_CHANGE}, samples).shows
        else:
            shows = _other_metrics(guest, searches[0].runs if searches else USUAL_RUNS, samples)
        runs += len(samples)
        if shows in factors:
            return "found", runs, max(len(searches) - 1, 0)
        if shows and not where:
            searches.append(try_search("none", dag, next(seeds)))
            runs += searches[-1].runs
    is_equal = all(one.verdict == "right" for one in searches)
    return "no-difference" if is_equal else "other", runs, max(len(searches) - 1, 0)


def _other_metrics(guest: Guest, runs: int, fresh: list[Sample]) -> str:
    """As the runs of the ends come in, each metric that seems to have moved gets fresh ones."""
    samples, looked_at = list[Sample](), {METRICS[0]}
    for count in (*range(EARLY_RUNS, runs, 16), runs):
        while len(samples) < count:
            guest.round(samples)
        suspects = LOOK.suspects(samples, SUSPECT_CHANCES[count == runs])
        suspects.pop(METRICS[0], None)
        if suspects.keys() - looked_at:
            looked_at |= suspects.keys()
            look = replace(LOOK, metrics={key: one for key, one in LOOK.metrics.items() if key in looked_at})
            if shows := guest.judge(look, suspects, fresh).shows:
                return shows
    return ""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.other_guests", description=__doc__)
    parser.add_argument("hosts", nargs="*", help=f"of {', '.join(HOSTS)}; by default, all")
    parser.add_argument("--trials", type=int, default=250, help="without a change; each change gets a fifth")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    options = parser.parse_args(arguments)
    seeds = range(options.seed, options.seed + options.trials)
    print("| Host | Change | % no difference | % found | % misled on the way | Further runs |")
    print("|---|---" + "|--:" * 4 + "|")
    for host, change in itertools.product(options.hosts or HOSTS, CHANGES):
        trials = [trial(host, change, seed) for seed in seeds[:: 5 if CHANGES[change] else 1]]
        cells = [100 * mean(one[0] == word for one in trials) for word in ("no-difference", "found")]
        cells += [100 * mean(one[2] > 0 for one in trials), mean(one[1] for one in trials)]
        print(f"| {host} | {change} | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
