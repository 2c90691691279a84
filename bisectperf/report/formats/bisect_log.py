"""Writes the verdicts as `git bisect log` does, so that `git bisect replay` accepts it."""

from __future__ import annotations

from bisectperf.journal import Trail, is_watched
from bisectperf.model import Subject
from bisectperf.report import labels
from bisectperf.report.blocks import one_line
from bisectperf.report.content import results
from bisectperf.report.content.trail_table import TrailRow, trail_rows


def has_verdicts_on_commits(trail: Trail) -> bool:
    """Not in a comparison, nor where the change may lie wholly in options or in a distribution's patches."""
    start, summary = trail.start, results.leading(trail).summary
    if start.is_comparison or start.old == start.new or (start.packages and summary.improved is None):
        return False
    if any(commit.origin for commit in trail.commits.values()):  # the user's git does not know those
        return False
    return not start.differences.options or bool(summary.culprits or summary.commits_left)


def render(trail: Trail) -> str:
    """git follows one change, so of a suite this is the log of one benchmark."""
    if is_watched(trail):
        return "# A watched branch has no verdicts. The mail about an alert has those of its bisection.\n"
    if trail.start.benchmarks and (name := results.leading(trail).start.benchmark):
        return f"# These are the verdicts of the benchmark {one_line(name)}.\n{render(trail.of(name))}"
    start, terms, summary = trail.start, trail.terms, trail.summary
    culprit = summary.culprits[0].commit if summary.culprits else ""
    if not ((start.is_comparison and start.old and start.new) or has_verdicts_on_commits(trail)):
        if any(commit.origin for commit in trail.commits.values()):
            return "# The search has made commits of its own, so `git bisect` cannot replay it.\n"
        return "# No commits have been bisected, so there is nothing to replay.\n"

    def comment(label: str, commit: str) -> str:
        return f"# {label}: [{commit}] {labels.title(trail, Subject(commit))}".rstrip()

    def verdict(word: str, commit: str) -> list[str]:
        return [comment(word, commit), f"git bisect {word} {commit}"]

    arguments = [] if terms == ("good", "bad") else [f"--term-old={terms.old}", f"--term-new={terms.new}"]
    if start.first_parent:
        arguments.append("--first-parent")
    if start.paths:
        arguments += ["--", *start.paths]
    # With the ends on the start line, `replay` would stop there if a merge base has to be tested.
    lines = [" ".join(["git bisect start", *map(_quote, arguments)])]
    lines += [*verdict(terms.new, start.new), *verdict(terms.old, start.old)]
    also_old = trail.also_old
    lines += [line for commit in also_old for line in verdict(terms.old, commit)]

    # git ends on the last commit called new, once all of its parents are called old.
    parents = trail.commits[culprit].parents[: 1 if start.first_parent else None] if culprit else ()
    settings = summary.culprits[0].settings if culprit else ()
    rows = [row for row in trail_rows(trail) if row.subject == Subject(row.subject.commit, settings=settings)]
    if settings:
        needs = labels.listing([labels.at_new_end(one) for one in summary.culprits[0].needs])
        lines.append(f"# the commits were measured with {one_line(needs)}")
    for row in rows:
        commit = row.subject.commit
        if _overturned(row):
            lines.append(f"# later evidence overturned the imported verdict on {commit}")
        if commit in (start.old, start.new, culprit, *parents, *also_old):
            continue
        # Once there is a culprit, only the search knows whether a marked commit descends from it.
        if row.skipped or (row.side and (not culprit or row.subject.id in summary.verdicts)):
            lines += verdict(row.verdict(trail), commit)
    for parent in parents:
        if parent not in (start.old, *also_old):
            lines += verdict(terms.old, parent)
    if culprit:
        if culprit != start.new:
            lines += verdict(terms.new, culprit)
        lines.append(comment(f"first {terms.new} commit", culprit))
        lines += [comment("another part of the change", other.commit) for other in summary.culprits[1:]]
    elif summary.outcome == "inconclusive":
        lines += [comment(f"possible first {terms.new} commit", left.commit) for left in summary.candidates]
    return "".join(line + "\n" for line in lines)


def _overturned(row: TrailRow) -> bool:
    return bool(row.mark and row.side and row.mark.word in ("old", "new") and row.mark.word != row.side)


def _quote(argument: str) -> str:
    """Quotes in git's own way, which is the only one that `git bisect replay` reads."""
    return "'" + argument.replace("'", "'\\''").replace("!", "'\\!'") + "'"
