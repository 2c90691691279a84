"""Which words git accepts as the terms of a bisection."""

from __future__ import annotations

from bisectperf.errors import UsageError
from bisectperf.system.git.repository import Repository

# The subcommands of git bisect, other than `start` and those that give a verdict.
OTHER_COMMANDS = ("help", "log", "next", "replay", "reset", "run", "terms", "view", "visualize")


def check_terms(repository: Repository, old: str, new: str) -> None:
    for side, term, opposites in (("old", old, ("bad", "new")), ("new", new, ("good", "old"))):
        if not term:
            continue
        if term in (*OTHER_COMMANDS, "start", "skip"):
            why = "it is a command of git bisect"
        elif term in opposites:
            why = "git reserves it for the other side"
        elif term.startswith("-") or not repository.git.run("check-ref-format", f"refs/bisect/{term}").ok:
            why = "it must be valid in a ref name, without spaces or any of ~^:?*[\\"
        else:
            continue
        raise UsageError(
            f"{term!r} cannot be the {side} term: {why}", "Choose another, such as fast or slow."
        )
    if old and old == new:
        raise UsageError(f"both terms are {old!r}", "Choose two different words.")
