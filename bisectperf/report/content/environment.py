"""What the measurements were taken on, and what limits their meaning."""

from __future__ import annotations

from collections.abc import Iterator

from bisectperf.journal import Trail
from bisectperf.model import Sample, Subject
from bisectperf.report import formatting, run_groups

_NOISY = 0.1
_TAINT_LETTERS = "PFSRMBUDAWCIOELKXTNJ"  # by bit


def facts(trail: Trail) -> dict[str, str]:
    invocation, principal = trail.invocations[-1], run_groups.principal(trail)
    found = dict(invocation.facts)
    found |= _merged({variant: guest.facts for variant, guest in trail.guests.items()})
    told = _merged({side.label: side.boots[-1].facts for side in principal if side.boots})
    found |= {
        name if found.get(name, value) == value else f"{name} (guest)": value for name, value in told.items()
    }
    releases = {side.label: {"release": side.build.release} for side in principal if side.build}
    taints = {side.label: {"taint": taint(side.taint)} for side in principal if side.taint is not None}
    found |= _merged(releases) | _merged(taints)
    if len(names := machines(trail)) > 1:
        found["machines"] = ", ".join(names)
    found["bisectperf"] = ", ".join(dict.fromkeys(one.version for one in trail.invocations))
    return {name: value for name, value in found.items() if value}


def _merged(by_label: dict[str, dict[str, str]]) -> dict[str, str]:
    """One value where all agree, and otherwise each with those that have it."""
    merged = {}
    for name in dict.fromkeys(name for own in by_label.values() for name in own):
        having: dict[str, list[str]] = {}
        for label, own in by_label.items():
            having.setdefault(own.get(name, ""), []).append(label)
        told = (f"{value} ({', '.join(labels)})" for value, labels in having.items() if value)
        merged[name] = next(iter(having)) if len(having) == 1 else "; ".join(told)
    return merged


def taint(bits: int) -> str:
    letters = " ".join(letter for bit, letter in enumerate(_TAINT_LETTERS) if bits >> bit & 1)
    return f"tainted: {letters or '?'} [{bits}]" if bits else "not tainted"


def machines(trail: Trail) -> list[str]:
    return sorted({record.machine for record in trail.standing if isinstance(record, Sample)})


def warnings(trail: Trail) -> list[str]:
    return list(dict.fromkeys(warning for build in trail.builds for warning in build.warnings))


def caveats(trail: Trail) -> list[str]:
    # A guest's caveats are written to be read in a row.
    found = [" ".join(dict.fromkeys(caveat for guest in trail.guests.values() for caveat in guest.caveats))]
    if (noise := trail.summary.noise) and noise > _NOISY:
        spread = formatting.percent(noise, 0)
        found.append(f"The host or the benchmark is noisy: the intervals allow for {spread} between runs.")
    if trail.start.assumed:
        found.append(
            f"Which way of {trail.start.metric} is better is only assumed, so this report says how it "
            "changes and does not judge that."
        )
    principal = run_groups.principal(trail)
    if tainted := [side.label for side in principal if side.taint]:
        found.append(f"Runs of {formatting.listing(tainted)} had a tainted kernel.")
    if len({sample.machine for side in principal for sample in side.samples}) > 1:
        found.append(
            f"The runs of {formatting.listing([side.label for side in principal])} come from several "
            "machines, so their medians may differ for that reason."
        )
    if scaled := run_groups.levels(trail):
        factors = formatting.listing([f"{machine} by {factor:.3g}" for machine, factor in scaled.items()])
        found.append(f"To level the machines, the trail divides the values of {factors}.")
    return [*filter(None, found), *_repairs(trail, principal), *_patches_left_out(trail)]


def _repairs(trail: Trail, principal: list[run_groups.Side]) -> Iterator[str]:
    built = {build.subject for build in trail.builds}
    repaired: dict[str, set[Subject]] = {}
    for build in trail.builds:
        for repair in build.repairs:
            repaired.setdefault(repair, set()).add(build.subject)
    known = {side.label: side.build.repairs for side in principal if side.build}
    for repair, subjects in repaired.items():
        which = "every kernel" if subjects == built else f"{len(subjects)} of {len(built)} kernels"
        having = [label for label, repairs in known.items() if repair in repairs]
        lacking = [label for label in known if label not in having]
        uneven = f" It is in {formatting.listing(having)} and not in {formatting.listing(lacking)}."
        yield f"A repair was applied to {which}: {repair.rstrip('.')}.{uneven if having and lacking else ''}"


def _patches_left_out(trail: Trail) -> Iterator[str]:
    for patch in dict.fromkeys(patch for build in trail.builds for patch in build.patches_left_out):
        lacking = [build for build in trail.builds if patch in build.patches_left_out]
        names = list(dict.fromkeys(formatting.name(trail, build.subject) for build in lacking))
        which = formatting.listing(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} others"
        why = lacking[0].patches_left_out[patch]
        yield f"The patch {patch} does not apply to {which}, and was left out there ({why})."
