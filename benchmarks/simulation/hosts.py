"""Kinds of noise. Each yields the factor that the host puts on one run after another."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator

Host = Callable[[random.Random], Iterator[float]]


def steady(noise: float) -> Host:
    def factors(rng: random.Random) -> Iterator[float]:
        while True:
            yield rng.lognormvariate(0, noise)

    return factors


def spiky(noise: float, share: float) -> Host:
    """Some runs lose between a fifth and three fifths."""

    def factors(rng: random.Random) -> Iterator[float]:
        for factor in steady(noise)(rng):
            yield factor * (1 - rng.uniform(0.2, 0.6) * (rng.random() < share))

    return factors


def wandering(noise: float, wander: float, memory_runs: float = 100) -> Host:
    def factors(rng: random.Random) -> Iterator[float]:
        kept = math.exp(-1 / memory_runs)
        level = rng.gauss(0, wander)
        for factor in steady(noise)(rng):
            level = rng.gauss(kept * level, wander * math.sqrt(1 - kept**2))
            yield factor * math.exp(level)

    return factors


def on_and_off(calm: Host, loss: float, spell_runs: float) -> Host:
    """Another process takes its share of the machine for a while, then leaves it, and so on."""

    def factors(rng: random.Random) -> Iterator[float]:
        loaded = rng.random() < 0.5
        for factor in calm(rng):
            loaded ^= rng.random() < 1 / spell_runs
            yield factor * (1 - loss * loaded)

    return factors


def busy() -> Host:
    """An emulated guest on an overloaded host: successive runs differ by a third, distant ones threefold."""
    return on_and_off(wandering(0.2, 0.45, memory_runs=30), loss=0.45, spell_runs=15)


def shifting(noise: float, loss: float) -> Host:
    """At some run among the first forty, the host becomes slower for good."""

    def factors(rng: random.Random) -> Iterator[float]:
        moment = rng.randrange(3, 40)
        for run, factor in enumerate(steady(noise)(rng)):
            yield factor * (1 - loss * (run >= moment))

    return factors
