"""Run the search and `git bisect` on the same simulated problems, and print a Markdown table."""

from __future__ import annotations

import argparse
from statistics import mean

from benchmarks.simulation.graphs import kernel_like
from benchmarks.simulation.speed import report_speed
from benchmarks.simulation.trials import Trial, try_git, try_search
from benchmarks.simulation.worlds import SCENARIOS

GRAPHS = 5  # that the trials take turns on


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.simulation",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:9} {case.about}" for name, case in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", help="default: all")
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=200, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--git-runs", type=int, default=5, metavar="N", help="runs a commit for git:N")
    parser.add_argument("--speed", action="store_true", help="time the decisions instead")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no such scenario: {', '.join(unknown)}")
    if options.trials < 1 or options.git_runs < 1 or options.commits < 50:
        parser.error("it takes at least one trial, one run and 50 commits")
    if options.speed:
        report_speed(options.commits, options.scenarios or ["two", "broken"], options.seed)
    else:
        seeds = range(options.seed, options.seed + options.trials)
        report_accuracy(options.commits, options.scenarios or list(SCENARIOS), seeds, options.git_runs)


def report_accuracy(commits: int, scenarios: list[str], seeds: range, git_runs: int) -> None:
    dags = [kernel_like(commits, seed) for seed in range(GRAPHS)]
    git = f"`git:{git_runs}`"
    print(f"| Scenario | % right | % wrong | Builds | Runs | Cost | {git} % right | % wrong | Cost |")
    print("|---" + "|--:" * 8 + "|")
    everything: list[Trial] = []
    for name in scenarios:
        ours = [try_search(name, dags[seed % GRAPHS], seed) for seed in seeds]
        gits = [try_git(name, dags[seed % GRAPHS], seed, git_runs) for seed in seeds]
        builds, runs = mean(trial.builds for trial in ours), mean(trial.runs for trial in ours)
        print(
            f"| {name} | {_rates(ours)} | {builds:.1f} | {runs:.1f} | {mean(t.cost for t in ours):.0f} "
            f"| {_rates(gits)} | {mean(t.cost for t in gits):.0f} |",
            flush=True,
        )
        everything += ours
    print(
        f"\nTrials: {len(everything):,}. Commits blamed: {sum(t.blamed for t in everything):,}, "
        f"of which innocent: {sum(t.innocent for t in everything)}. "
        f"CPU time a search: {mean(t.cpu_s for t in everything):.2f} s."
    )


def _rates(trials: list[Trial]) -> str:
    return " | ".join(f"{100 * mean(t.verdict == word for t in trials):.1f}" for word in ("right", "wrong"))


if __name__ == "__main__":
    main()
