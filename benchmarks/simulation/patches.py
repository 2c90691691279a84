"""Test a useless patch and a real fix under each scenario's noise, and print a Markdown table."""

from __future__ import annotations

import argparse
import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from benchmarks.simulation.graphs import Dag, line, name
from benchmarks.simulation.scenarios import CLEAN, HARD, SCENARIOS
from benchmarks.simulation.worlds import World, draw_world
from bisectperf.config.settings import PatchSettings
from bisectperf.model import Subject
from bisectperf.search.planners.patch_verdict import PatchJudge, Round, with_layout

_EARLIER_BOOTS = (3, 12)  # of each end; between these, as in a short and a long bisection


def trial(kind: str, dag: Dag, seed: int, fixes: bool) -> tuple[str, int]:
    """The verdict, and the number of rounds.

    Reverts play the patch, so it is a build of its own. A useless one moves code, where any commit does.
    """
    world, rng = draw_world(kind, dag, seed), random.Random(f"patch/{kind}/{seed}")
    scenario, old, new = SCENARIOS[kind], Subject(name(dag.old)), Subject(name(dag.new))
    idle = [one for one in range(dag.outside, dag.new) if one not in (*world.effects, *world.others.commits)]
    like_old = replace(new, reverts=tuple(map(name, world.effects)))
    like_new = replace(new, reverts=(name(rng.choice(world.others.movers or idle)),))
    is_higher = scenario.better == "higher"
    if is_higher and math.prod(scenario.factors) > 1:  # the range holds an improvement, which is backported
        subjects = (new, old, like_new if fixes else like_old)
    else:
        subjects = (old, new, like_old if fixes else like_new)
    boots = itertools.count()
    earlier = [_round(world, subjects[:2], boots, rng) for _ in range(rng.randint(*_EARLIER_BOOTS))]
    judge = PatchJudge(is_higher, 0.01, *map(list, zip(*earlier, strict=True)))
    rounds: list[Round] = []
    while not (verdict := judge.judge(rounds).verdict) and len(rounds) < PatchSettings().max_rounds:
        layout = judge.next_layout(rounds)
        placed = [with_layout(one, layout, is_patched=place == 2) for place, one in enumerate(subjects)]
        rounds.append(Round(*_round(world, placed, boots, rng)))
    return verdict or "undecided", len(rounds)


def _round(
    world: World, subjects: Sequence[Subject], boots: itertools.count, rng: random.Random
) -> list[float]:
    order = rng.sample(range(len(subjects)), len(subjects))
    values = {place: next(world.values(subjects[place], next(boots), world.noise)) for place in order}
    return [values[place] for place in sorted(values)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation.patches", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="by default, all that have a culprit")
    parser.add_argument("--trials", type=int, default=1000, help="with a useless patch; a fix gets a fifth")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    options = parser.parse_args(arguments)
    dag, seeds = line(100), range(options.seed, options.seed + options.trials)
    print("| Scenario | Useless: % fixed | % no effect | Rounds | A fix: % fixed | % undecided | Rounds |")
    print("|---" + "|--:" * 6 + "|")
    for kind in options.scenarios or [
        kind for kind, one in (CLEAN | HARD).items() if one.factors and not one.joint
    ]:
        cells = []
        for fixes, own, words in (
            (False, seeds, ("fixed", "no-effect")),
            (True, seeds[::5], ("fixed", "undecided")),
        ):
            trials = [trial(kind, dag, seed, fixes) for seed in own]
            counts = Counter(verdict for verdict, _ in trials)
            cells += [
                *(100 * counts[word] / len(own) for word in words),
                mean(rounds for _, rounds in trials),
            ]
        print(f"| {kind} | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
