"""Run the search and `git bisect` on the same simulated problems, and print a Markdown table."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from statistics import mean

from benchmarks.real_history import OBJECTS
from benchmarks.simulation.graphs import Dag, kernel_like, line
from benchmarks.simulation.scenarios import CLEAN, HARD, SCENARIOS, SHORTCUTS
from benchmarks.simulation.shortcuts import PLACES
from benchmarks.simulation.speed import report_speed
from benchmarks.simulation.trials import Trial, try_cluster, try_git, try_search

GRAPHS = 5  # that the trials take turns on
GROUPS = {"clean": CLEAN, "hard": HARD, "shortcuts": SHORTCUTS}
Cases = Sequence[tuple[Dag, int]]  # a graph and a seed


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.simulation",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:16} {case.about}" for name, case in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "scenarios",
        nargs="*",
        help="names from the list below, `clean`, `hard` or `shortcuts`; by default, all",
    )
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--linear", action="store_true", help="a history without merges")
    parser.add_argument("--trials", type=int, default=200, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--git-runs", type=int, default=5, metavar="N", help="runs a commit for git:N")
    parser.add_argument(
        "--workers", type=int, action="append", metavar="N", help="N machines against one; can be repeated"
    )
    parser.add_argument(
        "--unequal", type=float, default=1.0, metavar="F", help="every second worker is F times as fast"
    )
    parser.add_argument("--build-cost", type=float, metavar="RUNS", help="in place of each scenario's own")
    parser.add_argument("--plain", action="store_true", help="keep short runs, rebuilds and reverts from it")
    parser.add_argument("--real", action="store_true", help="with the headers and the costs of real history")
    parser.add_argument("--place", choices=PLACES, help="where the ends' profiles have the culprit")
    parser.add_argument("--speed", action="store_true", help="time the decisions instead")
    options = parser.parse_args(arguments)
    options.scenarios = [name for word in options.scenarios for name in GROUPS.get(word, [word])]
    if options.workers and (options.plain or options.real or options.place):
        parser.error("--plain, --real and --place do not go with --workers")
    if options.build_cost is not None and (options.workers or not options.build_cost > 0):
        parser.error("--build-cost must be positive, and does not go with --workers")
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no such scenario: {', '.join(unknown)}")
    if options.trials < 1 or options.git_runs < 1 or options.commits < 50:
        parser.error("it takes at least one trial, one run and 50 commits")
    if min(options.workers or [1]) < 1 or not options.unequal > 0:
        parser.error("--workers and --unequal must be positive")
    if options.unequal != 1 and not options.workers:
        parser.error("--unequal needs --workers")
    if options.speed:
        report_speed(options.commits, options.scenarios or ["two", "broken"], options.seed)
        return
    dags = [
        line(options.commits) if options.linear else kernel_like(options.commits, n) for n in range(GRAPHS)
    ]
    cases = [(dags[seed % GRAPHS], seed) for seed in range(options.seed, options.seed + options.trials)]
    scenarios = options.scenarios or list(SCENARIOS)
    if options.workers:
        trials = report_workers(scenarios, cases, options.workers, options.unequal)
    else:
        trials = report_accuracy(scenarios, cases, options)
    print(
        f"\nTrials: {len(trials):,}. Commits blamed at 99% or more: {sum(t.blamed for t in trials):,}, "
        f"of which innocent: {sum(t.innocent for t in trials)}. "
        f'False "no difference": {sum(t.overlooked for t in trials)}. '
        f"Most kernels in a search: {max(t.kernels for t in trials)}. "
        f"CPU time a search: {mean(t.cpu_s for t in trials):.2f} s."
    )


def report_accuracy(scenarios: list[str], cases: Cases, options: argparse.Namespace) -> list[Trial]:
    git_runs, build_cost, is_real = options.git_runs, options.build_cost, options.real
    work = "Runs | Cost" + " | Objects, in full builds" * is_real
    print(f"| Scenario | % right | % wrong | Builds | {work} | `git:{git_runs}` % right | % wrong | {work} |")
    print("|---" + "|--:" * (9 + 2 * is_real) + "|")
    everything: list[Trial] = []
    for name in scenarios:
        ours = [
            try_search(name, *case, build_cost, options.place, not options.plain, is_real) for case in cases
        ]
        gits = [try_git(name, *case, git_runs, build_cost, is_real) for case in cases]
        builds = f"{mean(trial.builds for trial in ours):.1f}"
        cells = (name, rates(ours), builds, _work(ours, is_real), rates(gits), _work(gits, is_real))
        print(f"| {' | '.join(cells)} |", flush=True)
        everything += ours
    return everything


def report_workers(scenarios: list[str], cases: Cases, counts: list[int], unequal: float) -> list[Trial]:
    """The time of one worker is that of the first, whose speed is 1."""
    print("| Scenario | Workers | % right | % wrong | Builds | Runs | Time | Against one worker |")
    print("|---" + "|--:" * 7 + "|")
    everything: list[Trial] = []
    for name in scenarios:
        alone = mean(try_search(name, dag, seed).cost for dag, seed in cases)
        for count in counts:
            speeds = [unequal if place % 2 else 1.0 for place in range(count)]
            ours = [try_cluster(name, dag, seed, speeds) for dag, seed in cases]
            builds, ratio = mean(trial.builds for trial in ours), mean(t.cost for t in ours) / alone
            print(
                f"| {name} | {count} | {rates(ours)} | {builds:.1f} | {_work(ours)} | {ratio:.2f} |",
                flush=True,
            )
            everything += ours
    return everything


def rates(trials: list[Trial]) -> str:
    return " | ".join(f"{100 * mean(t.verdict == word for t in trials):.1f}" for word in ("right", "wrong"))


def _work(trials: list[Trial], is_real: bool = False) -> str:
    objects = f" | {mean(trial.objects for trial in trials) / OBJECTS:.2f}" * is_real
    return f"{mean(trial.runs for trial in trials):.1f} | {mean(trial.cost for trial in trials):.0f}{objects}"


if __name__ == "__main__":
    main()
