"""The kinds of problem that the simulation poses."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks import real_history
from benchmarks.simulation import hosts
from bisectperf.model import Better
from bisectperf.planning import Costs


@dataclass(frozen=True)
class SlowBoots:
    factor: float  # on all runs of a slow boot
    before: float  # the chance of one without the culprit
    after: float


@dataclass(frozen=True)
class Scenario:
    about: str
    factors: tuple[float, ...]  # one for each culprit
    host: hosts.Host
    layout: float = 0.0  # spread of the offsets between builds
    boots: float = 0.0  # spread of the offsets between boots
    unbuildable: float = 0.0  # share of the commits
    slow_builds: float = 0.0  # share of innocent builds that are as slow as a culprit makes them
    live: float = 1.0  # share of the commits that touch built code
    changing: float = 1.0  # share of the other commits that change the kernel; the search is not told which
    series: bool = False  # the culprits are at most six commits apart
    reverts_apply: float = 0.7  # share of the reverts, of the guilty and the innocent alike
    better: Better = "higher"
    costs: Costs = field(default_factory=Costs)
    # The rest are things that real ranges hold beside a clean step.
    lesser: tuple[float, ...] = ()  # the factors of lasting changes that the user is not asking about
    movers: int = 0  # commits that move the code; the offset that results lasts until the next one
    offsets: tuple[float, ...] = ()  # the factors that a layout can have, all equally likely
    flips: bool = False  # there are two offsets, and each mover and half of the layouts swap them
    undone: float = 1.0  # the factor of a change that a later commit undoes
    relanded: bool = False  # that change is the culprit's own, landed and undone before it
    announced: bool = False  # the message of the undoing commit names the commit that it undoes
    joint: bool = False  # the step needs two commits from different branches
    slow_boots: SlowBoots | None = None
    warm_up: float = 1.0  # the factor on the first run of each boot
    events: float = (
        0.0  # if set, the metric is a count that is zero without the culprit and has this mean with it
    )
    gradual: bool = False  # the right answer is that no single commit is to blame
    early: tuple[float, ...] = ()  # the factors that short runs show, if they are others
    early_elsewhere: bool = False  # short runs show them at other commits
    is_real: bool = False  # what builds cost, and what reverts do, is as in real history
    reverts_show: Literal["culprit", "nothing", "another"] = "culprit"  # whose revert takes the change back


EMULATED = Costs(build_s=20, boot_s=5, run_s=3)
SMALL_KERNEL = Costs(build_s=25, boot_s=8, run_s=10)
CLEAN = {
    "fix": Scenario("50 times faster, 5% noise", (50,), hosts.steady(0.05)),
    "quarter": Scenario("25% slower, 3% noise", (0.75,), hosts.steady(0.03)),
    "subtle": Scenario("3% slower, 1.5% noise", (0.97,), hosts.steady(0.015)),
    "faint": Scenario("2% slower, 2% noise", (0.98,), hosts.steady(0.02)),
    "spikes": Scenario("10% slower, 2% noise, every tenth run far off", (0.9,), hosts.spiky(0.02, 0.1)),
    "drift": Scenario("5% slower, 1% noise, the host wanders by 4%", (0.95,), hosts.wandering(0.01, 0.04)),
    "layout": Scenario("6% slower, 1% noise, builds differ by 1%", (0.94,), hosts.steady(0.01), layout=0.01),
    "busy": Scenario("half the speed on an overloaded host", (0.5,), hosts.busy()),
    "broken": Scenario("25% slower, a third does not build", (0.75,), hosts.steady(0.03), unbuildable=1 / 3),
    "two": Scenario("two commits, each 15% slower, 2% noise", (0.85, 0.85), hosts.steady(0.02)),
    "series": Scenario(
        "8 and 6 times faster in one series, 5% noise", (8, 6), hosts.steady(0.05), series=True
    ),
    "none": Scenario("no change, 2% noise", (), hosts.steady(0.02)),
    "lumpy": Scenario("10% slower, and so is every tenth build", (0.9,), hosts.steady(0.01), slow_builds=0.1),
    "boots": Scenario(
        "10% slower, 1% noise, boots differ by 2%", (0.9,), hosts.steady(0.01), boots=0.02, costs=EMULATED
    ),
    "emulated": Scenario(
        "as busy, with boots that differ by 10%", (0.5,), hosts.busy(), boots=0.1, costs=EMULATED
    ),
    "on-off": Scenario(
        "half the speed, and a load that halves it too",
        (0.5,),
        hosts.on_and_off(hosts.steady(0.05), loss=0.5, spell_runs=8),
        costs=EMULATED,
    ),
    "long": Scenario(
        "as fix, with runs of 30 minutes", (50,), hosts.steady(0.05), costs=Costs(build_s=600, run_s=1800)
    ),
    "builds": Scenario(
        "as quarter, with builds of 10 minutes", (0.75,), hosts.steady(0.03), costs=Costs(600, 5, 10)
    ),
    "latency": Scenario("lower is better: 20% higher, 4% noise", (1.2,), hosts.steady(0.04), better="lower"),
    "zero": Scenario("falls to zero, 10% noise", (0,), hosts.steady(0.1)),
    "eighth": Scenario(
        "half the speed, 1.5% noise, one commit in 8 touches built code",
        (0.5,),
        hosts.steady(0.015),
        boots=0.01,
        live=1 / 8,
        costs=SMALL_KERNEL,
    ),
    "loaded": Scenario(
        "as eighth, with 2% noise and a load that halves the speed too",
        (0.5,),
        hosts.on_and_off(hosts.steady(0.02), loss=0.5, spell_runs=8),
        boots=0.01,
        live=1 / 8,
        costs=SMALL_KERNEL,
    ),
    "sparse": Scenario(
        "as quarter, one commit in 32 touches built code", (0.75,), hosts.steady(0.03), live=1 / 32
    ),
    "twins": Scenario(
        "10% slower, 1% noise, and one commit in 50 changes the kernel, unknown to the search",
        (0.9,),
        hosts.steady(0.01),
        changing=1 / 50,
    ),
    "alone": Scenario("as twins, and only the culprit changes it", (0.9,), hosts.steady(0.01), changing=0),
}

QUIET = hosts.steady(0.01)
BOOTED = Costs(boot_s=0.3)
ANY_LAYOUT = tuple(1 + step / 1000 for step in range(-30, 31))
HARD = {
    "easy": Scenario("half the speed, 1% noise like all that follow", (0.5,), QUIET, costs=BOOTED),
    "plain": Scenario("10% slower", (0.9,), QUIET, costs=BOOTED),
    "same-builds": Scenario("as twins, with boots", (0.9,), QUIET, changing=1 / 50, costs=BOOTED),
    "slow-boots": Scenario(
        "10% slower, and 3 boots of 10 are 20% slower",
        (0.9,),
        QUIET,
        slow_boots=SlowBoots(0.8, 0.3, 0.3),
        costs=BOOTED,
    ),
    "slow-boots-only": Scenario(
        "no change, with such boots", (), QUIET, slow_boots=SlowBoots(0.8, 0.3, 0.3), costs=BOOTED
    ),
    "slow-chance": Scenario(
        "slow boots go from 1 in 10 to 6 in 10",
        (1.0,),
        QUIET,
        slow_boots=SlowBoots(0.8, 0.1, 0.6),
        costs=BOOTED,
    ),
    "background": Scenario(
        "10% slower, among 30 steps of 0.5% to 1% either way",
        (0.9,),
        QUIET,
        lesser=tuple(1 + (-1) ** step * (0.005 + step / 5800) for step in range(30)),
        costs=BOOTED,
    ),
    "creep": Scenario("twenty steps of 0.5%", (), QUIET, lesser=(0.995,) * 20, gradual=True, costs=BOOTED),
    "aligned": Scenario(
        "8% slower, and 30 commits move the code to +3% or -3%",
        (0.92,),
        QUIET,
        movers=30,
        offsets=(0.97, 1.03),
        costs=BOOTED,
    ),
    "layout-only": Scenario(
        "no culprit, and 30 commits move the code within 3%",
        (),
        QUIET,
        movers=30,
        offsets=ANY_LAYOUT,
        costs=BOOTED,
    ),
    "flip": Scenario(
        "no culprit, and one commit flips the code to the layout of two that is 8% slower",
        (),
        QUIET,
        movers=1,
        offsets=(1.0, 0.92),
        flips=True,
        costs=BOOTED,
    ),
    "flips": Scenario(
        "8% slower, and two commits flip the code between two layouts that differ as much",
        (0.92,),
        QUIET,
        movers=2,
        offsets=(0.92, 1.0),
        flips=True,
        costs=BOOTED,
    ),
    "temporary": Scenario("10% slower, and 30% slower for a while", (0.9,), QUIET, undone=0.7, costs=BOOTED),
    "relanded": Scenario(
        "half the speed, by a change that had landed and been undone before",
        (0.5,),
        QUIET,
        undone=0.5,
        relanded=True,
        reverts_apply=1,
        changing=1 / 20,
        costs=BOOTED,
    ),
    "mixed": Scenario("20% slower, and 15% faster elsewhere", (0.8,), QUIET, lesser=(1.15,), costs=BOOTED),
    "p99": Scenario("twice the latency, 30% noise", (2.0,), hosts.steady(0.3), better="lower", costs=BOOTED),
    "host-shift": Scenario(
        "10% slower, and the host loses 15% for good", (0.9,), hosts.shifting(0.01, 0.15), costs=BOOTED
    ),
    "warm-up": Scenario(
        "10% slower, and a boot's first run loses 20%", (0.9,), QUIET, warm_up=0.8, costs=Costs(boot_s=3)
    ),
    "rare-count": Scenario(
        "a count goes from 0 to 0.4 a run", (1.0,), QUIET, events=0.4, better="lower", costs=BOOTED
    ),
    "joint": Scenario("10% slower once two branches meet", (0.9,), QUIET, joint=True, costs=BOOTED),
}
HARD["reverted"] = replace(
    HARD["relanded"],
    about="as relanded; the revert says what it reverts, and 3 reverts of 10 do not apply",
    announced=True,
    reverts_apply=0.7,
)

_TENFOLD = Scenario(
    "a tenth of the speed, 3% noise, runs of 30 s that can be shortened",
    (0.1,),
    hosts.steady(0.03),
    costs=Costs(build_s=15, boot_s=4, run_s=31, length_s=30),
)
SHORTCUTS = {
    "tenfold": _TENFOLD,
    "late": replace(_TENFOLD, about="as tenfold, but in short runs the new end is the faster", early=(1.5,)),
    "misleading": replace(
        _TENFOLD, about="as tenfold, but short runs show it at another commit", early_elsewhere=True
    ),
    "steps": replace(_TENFOLD, about="as tenfold, in two steps", factors=(0.3, 0.3)),
    "accidents": replace(
        _TENFOLD, about="half the speed, and so is every tenth build", factors=(0.5,), slow_builds=0.1
    ),
}


def with_real_costs(case: Scenario) -> Scenario:
    """A full build of the default config takes 20 times as long as a link, and a run takes at least 10 s."""
    costs = replace(
        case.costs, build_s=15, link_s=15, object_s=0.25, boot_s=5, run_s=max(case.costs.run_s, 10)
    )
    reverts_apply = case.reverts_apply if case.relanded else real_history.REVERTS_ALONE
    live = min(case.live, 1 - real_history.UNBUILT)
    return replace(case, is_real=True, costs=costs, live=live, reverts_apply=reverts_apply)


_HEADERS = with_real_costs(Scenario("half the speed, with the headers of real history", (0.5,), QUIET))
SHORTCUTS |= {
    "headers": _HEADERS,
    "kept": replace(_HEADERS, about="as headers, but no revert helps", reverts_show="nothing"),
    "hidden": replace(
        _HEADERS, about="as headers, but another commit's revert helps", reverts_show="another"
    ),
}
SCENARIOS = CLEAN | HARD | SHORTCUTS
