"""Run the search with and without the ends' profiles on the same problems, and print a Markdown table."""

from __future__ import annotations

import argparse
from statistics import mean

from benchmarks.simulation.__main__ import GRAPHS, GROUPS, rates
from benchmarks.simulation.graphs import kernel_like
from benchmarks.simulation.scenarios import SCENARIOS
from benchmarks.simulation.shortcuts import PLACES
from benchmarks.simulation.trials import try_search


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.profiles", description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=[*GROUPS, *SCENARIOS], metavar="SCENARIO")
    parser.add_argument("--place", choices=PLACES, default="unseen", help="where the profile has the culprit")
    parser.add_argument("--trials", type=int, default=100, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    options = parser.parse_args()
    dags = [kernel_like(1000, number) for number in range(GRAPHS)]
    seeds = range(options.seed, options.seed + options.trials)
    print("| Scenario | Without: % right | % wrong | Builds | With: % right | % wrong | Builds |")
    print("|---" + "|--:" * 6 + "|")
    for name in (name for word in options.scenarios for name in GROUPS.get(word, [word])):
        cells = [name]
        for place in (None, options.place):
            trials = [try_search(name, dags[seed % GRAPHS], seed, profile=place) for seed in seeds]
            cells += [rates(trials), f"{mean(trial.builds for trial in trials):.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
