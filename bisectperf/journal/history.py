"""The checks of a watched branch, folded into its alerts and into what has to be compared next."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisectperf.model import Commit
from bisectperf.watch_records import (
    Accepted,
    Announced,
    Check,
    Metric,
    Result,
    Step,
    WatchRecord,
    log_of,
    margin_of,
)

REFERENCE_PASSES = 5  # after so many, a benchmark is set against its older reference again
_DRIFT = 0.04  # or sooner, once its nightly changes add up to this and stand out from their noise
_LEFT_OF_A_FIXED_CHANGE = 1 / 3
_WORKED = ("measured", "flat", "moved")


@dataclass
class Change:
    """What one commit or one range has done. It is an alert if it has made something worse."""

    check: Check  # that has found it
    commit: str
    range: tuple[str, ...] = ()
    dropped: bool = False
    files: tuple[str, ...] = ()
    worse: dict[str, float] = field(default_factory=dict)  # this and the next: the change by benchmark
    better: dict[str, float] = field(default_factory=dict)
    number: int = 0  # among the alerts, from 1
    turn: int = 0  # the number of the check that has brought its commits; only later ones can fix it
    is_accepted: bool = False
    fixed_by: str | None = None
    left: dict[str, float] = field(default_factory=dict)  # of each loss, as a difference of logarithms

    @property
    def is_gradual(self) -> bool:
        return not self.commit and self.check.kind == "reference"

    @property
    def state(self) -> Literal["open", "fixed", "accepted"]:
        return "fixed" if self.fixed_by else "accepted" if self.is_accepted else "open"


@dataclass
class _Position:
    """Where one benchmark stands."""

    base: str  # the last tip at which it is accounted for
    reference: str  # it has had no confirmed change since this one
    since: int = 0  # how many tips it has seen since it was last set against the reference
    cleared: str = ""  # the last tip that was flat against the reference
    drift: float = 0.0  # this and the next: from the reference to the base, by the checks since
    variance: float = 0.0
    owed: tuple[str, str] | None = None  # a reference that a step has ended, with the tip before the step
    is_broken: bool = False  # it fails at the base


@dataclass
class History:
    commits: dict[str, Commit] = field(default_factory=dict)
    checks: dict[int, Check] = field(default_factory=dict)  # by number
    metrics: list[Metric] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    alerts: list[Change] = field(default_factory=list)  # in the order in which they were raised
    announced: set[int] = field(default_factory=set)
    notified: set[int] = field(default_factory=set)
    _positions: dict[str, _Position] = field(default_factory=dict)
    _turns: dict[str, int] = field(default_factory=dict)  # for each tip, the latest check that brought it
    _settled: set[tuple[int, str]] = field(default_factory=set)  # of a check that was unfinished

    @property
    def last(self) -> Check | None:
        return next(reversed(self.checks.values()), None)

    def add(self, record: WatchRecord) -> None:
        match record:
            case Check():
                self.checks[record.number] = record
                self._add_check(record)
            case Metric():
                self.metrics.append(record)
            case Accepted():
                for number in record.alerts:
                    self.alerts[number - 1].is_accepted = True
            case Announced():
                self.announced.update(record.alerts)
                self.notified.update(record.alerts if record.is_notified else ())

    def of(self, name: str) -> History:
        """What a report about one benchmark shows."""
        checks = {
            number: replace(one, results={name: one.results[name]} if name in one.results else {})
            for number, one in self.checks.items()
        }
        changes = [one for one in self.changes if name in one.worse or name in one.better]
        alerts = [one for one in self.alerts if name in one.worse or name in one.better]
        return replace(self, checks=checks, changes=changes, alerts=alerts)

    # What to compare next

    def next_check(self, tip: str, names: Sequence[str], tried: Collection[tuple[str, ...]]) -> Check | None:
        """`tried` has what `keys_of` gives for each check in this pass. None ends the pass."""
        known = {name: self._positions[name] for name in names if name in self._positions}
        bases = Counter(one.base for one in known.values() or [*self._positions.values()][-1:])
        usual = max(bases, key=bases.__getitem__, default="")
        wanted: dict[tuple[Literal["first", "tip", "reference"], str, str], list[str]] = defaultdict(list)
        for name in names:
            base = "" if (own := known.get(name)) and own.is_broken else own.base if own else usual
            if base != tip or not own:
                wanted[("tip", base, tip) if base not in ("", tip) else ("first", "", tip)].append(name)
        for name, own in known.items():
            if own.owed:
                wanted["reference", *own.owed].append(name)
            elif own.base == tip != own.reference and _is_due(own):
                wanted["reference", own.reference, tip].append(name)
        for (kind, old, new), group in sorted(wanted.items(), key=lambda one: one[0][0] == "reference"):
            if group := [name for name in group if (kind, new, name) not in tried]:
                number = self.last.number + 1 if self.last else 1
                return Check(number, kind, old, new, dict.fromkeys(group, Result("unfinished")))
        return None

    @staticmethod
    def keys_of(check: Check) -> list[tuple[str, ...]]:
        return [(check.kind, check.new, name) for name in check.results]

    def _add_check(self, check: Check) -> None:
        steps: list[tuple[str, Step]] = []
        if check.kind != "reference":
            self._turns[check.new] = check.number
        for name, result in check.results.items():
            if result.outcome != "unfinished" and (check.number, name) not in self._settled:
                self._settled.update([(check.number, name)] * check.is_unfinished)
                own = self._positions.get(name)
                is_again = check.kind == "reference" or bool(own and own.base != check.old)
                steps += [(name, one) for one in result.steps if not (is_again and self._knows(name, one))]
                self._move(name, check, result)
        self._add_steps(check, steps)

    def _move(self, name: str, check: Check, result: Result) -> None:
        own, has_worked = self._positions.get(name), result.outcome in _WORKED
        if not own and not (check.old or has_worked):
            return
        first = check.old or check.new
        own = own or self._positions.setdefault(name, _Position(first, first))
        if check.kind != "reference" and has_worked and own.base != first:
            own.since = REFERENCE_PASSES  # commits were passed over, which the reference may make up for
        if result.outcome == "flat" and check.old == own.reference:
            own.cleared = check.new
        if check.kind == "reference":
            if own.owed == (check.old, check.new):
                own.owed = None
            elif result.outcome in ("moved", "old-failed"):
                self._positions[name] = _Position(own.base, check.new)
            else:
                own.since, own.drift, own.variance = 0, 0.0, 0.0
        elif result.outcome == "moved":
            owed = (own.reference, own.base) if own.base not in (own.reference, own.cleared) else own.owed
            self._positions[name] = _Position(check.new, check.new, owed=owed)
        elif has_worked:
            own.base, own.since, own.is_broken = check.new, own.since + 1, False
            if change := result.change:
                own.drift += log_of(change.value)
                own.variance += (margin_of(change) / 2) ** 2
        else:
            own.is_broken |= result.outcome == "old-failed"

    # Alerts

    def _turn(self, check: Check) -> int:
        return self._turns.get(check.new, check.number)

    def _knows(self, name: str, step: Step) -> bool:
        """A range that was searched before brings its commits again, perhaps rebased.

        A patch that was dropped or reverted may come back under its old subject, and then it is new.
        """
        same = (one for one in self.changes if self._is_same_patch(one.commit, step.commit))
        same = (one for one in same if one.commit == step.commit or not one.fixed_by)
        return any(name in (one.worse if step.is_worse else one.better) for one in same)

    def _is_same_patch(self, one: str, other: str) -> bool:
        first, second = self.commits.get(one), self.commits.get(other)
        is_rebased = first and second and (first.subject, first.author) == (second.subject, second.author)
        return bool(one and (one == other or is_rebased))

    def _add_steps(self, check: Check, steps: Iterable[tuple[str, Step]]) -> None:
        gains: dict[int, tuple[Change, dict[str, float]]] = {}
        for name, step in steps:
            change = self._change_for(check, name, step)
            figures = change.worse if step.is_worse else change.better
            if step.commit and name in figures:
                continue  # the branch had lost this commit for a while, and nothing showed that
            figures[name] = (1 + figures.get(name, 0.0)) * (1 + step.change) - 1
            if not step.is_worse:
                gains.setdefault(id(change), (change, {}))[1][name] = abs(log_of(step.change))
                continue
            change.left[name] = change.left.get(name, 0.0) + abs(log_of(step.change))
            if not change.number:
                self.alerts.append(change)
                change.number, change.turn = len(self.alerts), self._turn(check)
        for change, sizes in gains.values():
            self._take_back(check, change, sizes)

    def _change_for(self, check: Check, name: str, step: Step) -> Change:
        """A benchmark that goes on getting slower extends its alert, and does not raise another."""
        is_gradual = check.kind == "reference" and step.is_worse
        for one in reversed(self.changes):
            if step.commit:
                is_same = (one.commit, one.dropped, one.fixed_by) == (step.commit, step.dropped, None)
                if is_same and name not in one.better:
                    return one
            elif not one.commit and one.check.number == check.number and one.range == step.range:
                return one
            elif is_gradual and one.is_gradual and one.state == "open" and name in one.worse:
                one.range = (one.range[0], step.range[1])
                return one
        self.changes.append(Change(check, step.commit, step.range, step.dropped, step.files))
        return self.changes[-1]

    def _take_back(self, check: Check, fix: Change, sizes: dict[str, float]) -> None:
        """A gain goes first to the alert that its commit names, and else to the one that it fits best."""
        message = self.commits[fix.commit].message.lower() if fix.commit in self.commits else ""

        def is_named(alert: Change) -> bool:
            is_dropped = fix.dropped != alert.dropped and self._is_same_patch(alert.commit, fix.commit)
            subject = self.commits[alert.commit].subject.lower() if alert.commit in self.commits else ""
            is_cited = alert.commit[:8] in message or f'"{subject}"' in message
            return bool(alert.commit) and (is_dropped or is_cited)

        def rank(alert: Change) -> tuple[bool, bool, float, int]:
            misfit = sum(abs(sizes.get(name, 0.0) - left) for name, left in alert.left.items())
            return not is_named(alert), {*fix.files}.isdisjoint(alert.files), misfit, -alert.number

        def is_earlier(alert: Change) -> bool:
            return alert.turn < self._turn(check) or is_named(alert)

        whole = dict(sizes)  # a small part of it that is left over is noise, and fixes nothing
        unfixed = (one for one in self.alerts if one is not fix and not one.fixed_by)
        for alert in sorted(
            (one for one in unfixed if one.left.keys() & sizes and is_earlier(one)), key=rank
        ):
            for name in alert.left.keys() & sizes.keys():
                least = _LEFT_OF_A_FIXED_CHANGE * max(alert.left[name], whole[name] - sizes[name])
                if sizes[name] > least or is_named(alert):
                    gain = min(sizes[name], alert.left[name])
                    alert.left[name] -= gain
                    sizes[name] -= gain
            made_up = [name for name in alert.worse if _is_made_up(alert, name)]
            if made_up and all(
                name in made_up or _may_be_made_up(alert, name, check) for name in alert.worse
            ):
                alert.fixed_by = fix.commit if fix.commit and not fix.dropped else check.new


def _is_made_up(alert: Change, name: str, gain: float = 0.0) -> bool:
    return alert.left[name] - gain <= _LEFT_OF_A_FIXED_CHANGE * abs(log_of(alert.worse[name]))


def _may_be_made_up(alert: Change, name: str, check: Check) -> bool:
    """A benchmark can count as flat though a small loss of it is gone. It must not keep the alert open."""
    result = check.results.get(name)
    if not (result and result.outcome == "flat" and result.change):
        return False
    gain = -log_of(result.change.value) * math.copysign(1, alert.worse[name])
    return gain > margin_of(result.change) / 2 and _is_made_up(alert, name, gain + margin_of(result.change))


def _is_due(own: _Position) -> bool:
    has_drifted = own.since > 1 and abs(own.drift) > max(_DRIFT, 3 * math.sqrt(own.variance))
    return own.since >= REFERENCE_PASSES or has_drifted
