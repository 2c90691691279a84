"""What the commits of a real range touch, as counted on 1,000 commits of the tip tree with 1,159 objects."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Literal

Kind = Literal["file", "header", "wide"]

OBJECTS = 1159
UNBUILT = 0.46  # of the commits; they touch no built file
# Of the others. A file outdates under 5% of the objects, and a wide header outdates half of them or more.
SHARES: dict[Kind, float] = {"file": 0.71, "header": 0.09, "wide": 0.2}
REVERTS_ALONE = 0.58  # of those: on the new end
REVERTS_IN_TURN = 0.94  # of those without a wide header, if all are reverted, the newest first
# The patches of a series touch the same files. With this, a bisection costs 6.4 full builds, as it did there.
_LIKE_THE_LAST = 0.45


def built_commits(rng: random.Random) -> Iterator[tuple[Kind, float]]:
    """For one commit after another, what it touches, and a number below 1 that says which one of its kind."""
    while True:
        (kind,), which = rng.choices([*SHARES], [*SHARES.values()]), rng.random()
        yield kind, which
        while rng.random() < _LIKE_THE_LAST:
            yield kind, which
