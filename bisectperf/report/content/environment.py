"""The set-up on which the measurements were taken, and the caveats that limit their meaning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from bisectperf.journal import Trail
from bisectperf.model import Build, QemuLoad, Subject
from bisectperf.report import labels, number_format, subject_runs

QEMU_ADVICE = "To measure the kernel alone, use /dev/nullb0, or leave more of the host's CPUs to QEMU."
HOST_LOAD_ADVICE = "Give the line more connections and the guest fewer CPUs, or run the line in the guest."
_SATURATED = 0.8  # of one CPU
_NOTABLE = 0.5


def qemu_caveat(trail: Trail) -> str:
    """It names the subjects of which most runs were limited in that way."""
    loads: dict[str, list[QemuLoad]] = {}
    for sample in trail.samples:
        if sample.qemu_load:
            loads.setdefault(labels.name(trail, sample.subject), []).append(sample.qemu_load)
    limited = {name: own for name, own in loads.items() if sum(map(_is_limited, own)) > len(own) / 2}
    if not limited:
        return ""
    return (
        f"The runs of {labels.short_listing(list(limited))} measure QEMU more than the kernel, because its "
        f"own threads were the bottleneck: {_figures([load for own in limited.values() for load in own])}."
    )


def host_load_caveat(trail: Trail) -> str:
    """Whatever else limits the runs, a change in the kernel shows less if the guest has time to spare."""
    shares = [sample.guest_busy for sample in trail.samples if sample.guest_busy is not None]
    if not shares or median(shares) >= _SATURATED:
        return ""
    return (
        f"The guest's busiest CPU worked only {median(shares):.0%} of the time, so the line on the host or "
        "the network between them set the pace, and a change in the kernel may not show."
    )


def _is_limited(load: QemuLoad) -> bool:
    return load.busiest_own_thread >= _SATURATED or load.own_threads >= max(_NOTABLE, load.vcpus)


def _figures(loads: Sequence[QemuLoad]) -> str:
    own, vcpus = median(load.own_threads for load in loads), median(load.vcpus for load in loads)
    return f"they used {own:.0%} of a CPU, and the vCPUs {vcpus:.0%}"


_OPTIONS_AT_MOST = 5


def config_caveats(trail: Trail) -> Iterator[str]:
    """Each variant is taken by itself, because variants are meant to differ."""
    for variant in dict.fromkeys(build.subject.variant for build in trail.builds):
        builds = [one for one in trail.builds if one.subject.variant == variant and one.preemption]
        builds = [one for one in builds if not one.subject.to_build.settings]  # and so are mixtures
        ends = (trail.start.old, trail.start.new)
        builds.sort(key=lambda build: [build.subject.commit != end for end in ends])  # they are named first
        if models := _uneven(trail, builds, [build.preemption for build in builds]):
            yield f"The preemption model is not the same in all kernels: it is {models}."
        uneven = []
        for name in dict.fromkeys(name for build in builds for name in build.changed_options):
            values = [build.changed_options.get(name, "as set") for build in builds]
            if text := _uneven(trail, builds, values):
                uneven.append(f"CONFIG_{name} is {text}")
        if shown := labels.at_most(uneven, _OPTIONS_AT_MOST, "and {:,} more options differ"):
            yield f"Not all kernels have the options that the config sets: {'; '.join(shown)}."


def _uneven(trail: Trail, builds: Sequence[Build], values: Sequence[str]) -> str:
    """Names each value with the kernels that have it. It is empty if they all have the same."""
    having: dict[str, dict[str, None]] = {}
    for build, value in zip(builds, values, strict=True):
        having.setdefault(value, {})[labels.name(trail, build.subject)] = None
    parts = [f"{value} in {labels.short_listing(list(names))}" for value, names in having.items()]
    return ", but ".join(parts) if len(parts) > 1 else ""


_NOISY_FROM = 0.1
_TAINT_LETTERS = "PFSRMBUDAWCIOELKXTNJ"  # in the order of their bits


def facts(trail: Trail) -> dict[str, str]:
    invocation, main_subjects = trail.invocations[-1], subject_runs.main_subjects(trail)
    found = {name: fact for name, fact in invocation.facts.items() if not name.startswith("benchmark ")}
    found |= _merged({variant: guest.facts for variant, guest in trail.guests.items()})
    in_guest = _merged({runs.label: runs.boots[-1].facts for runs in main_subjects if runs.boots})
    for name, value in in_guest.items():
        differs_from_host = found.get(name, value) != value
        found[f"{name} (guest)" if differs_from_host else name] = value
    releases = {runs.label: {"release": runs.build.release} for runs in main_subjects if runs.build}
    taints = {
        runs.label: {"taint": _taint_text(runs.taint)} for runs in main_subjects if runs.taint is not None
    }
    models = {runs.label: {"preemption": runs.build.preemption} for runs in main_subjects if runs.build}
    found |= _merged(releases) | _merged(models) | _merged(taints)
    if len(names := machines(trail)) > 1:
        found["machines"] = ", ".join(names)
    found["bisectperf"] = ", ".join(dict.fromkeys(one.version for one in trail.invocations))
    return {name: value for name, value in found.items() if value}


def _merged(by_label: dict[str, dict[str, str]]) -> dict[str, str]:
    """Gives one value for a fact on which all agree, and otherwise each value with those that have it."""
    merged = {}
    for name in dict.fromkeys(name for own in by_label.values() for name in own):
        having: dict[str, list[str]] = {}
        for label, own in by_label.items():
            having.setdefault(own.get(name, ""), []).append(label)
        values = (f"{value} ({', '.join(owners)})" for value, owners in having.items() if value)
        merged[name] = next(iter(having)) if len(having) == 1 else "; ".join(values)
    return merged


def _taint_text(bits: int) -> str:
    letters = " ".join(letter for bit, letter in enumerate(_TAINT_LETTERS) if bits >> bit & 1)
    return f"tainted: {letters or '?'} [{bits}]" if bits else "not tainted"


def machines(trail: Trail) -> list[str]:
    return sorted({sample.machine for sample in trail.standing_samples})


def build_warnings(trail: Trail) -> list[str]:
    return list(dict.fromkeys(warning for build in trail.builds for warning in build.warnings))


def large_noise(trail: Trail) -> str:
    noise = trail.summary.noise or 0
    return number_format.percent(noise, 0) if noise > _NOISY_FROM else ""


def caveats(trail: Trail, with_noise: bool = True) -> list[str]:
    # A guest's caveats are written to be read as one paragraph.
    found = [" ".join(dict.fromkeys(caveat for guest in trail.guests.values() for caveat in guest.caveats))]
    found += [qemu_caveat(trail), host_load_caveat(trail), *config_caveats(trail)]
    if trail.start.differences.set_alike and trail.summary.outcome != "found":
        found.append(labels.set_alike(trail.start.differences.set_alike))
    if with_noise and (spread := large_noise(trail)):
        found.append(f"The host or the benchmark is noisy: the intervals allow for {spread} between runs.")
    if trail.start.assumed:
        found.append(
            f"Which way of {trail.start.metric} is better is only assumed, so this report says how it "
            "changes and does not judge that."
        )
    main_subjects = subject_runs.main_subjects(trail)
    if tainted := [runs.label for runs in main_subjects if runs.taint]:
        found.append(f"Runs of {labels.listing(tainted)} had a tainted kernel.")
    if len({sample.machine for runs in main_subjects for sample in runs.samples}) > 1:
        found.append(
            f"The runs of {labels.listing([runs.label for runs in main_subjects])} come from several "
            "machines, so their medians may differ for that reason."
        )
    if factors := subject_runs.machine_factors(trail):
        divided = labels.listing([f"{machine} by {factor:.3g}" for machine, factor in factors.items()])
        found.append(f"To level the machines, the trail divides the values of {divided}.")
    return [*filter(None, found), *_repairs(trail, main_subjects), *_patches_left_out(trail)]


def _repairs(trail: Trail, main_subjects: list[subject_runs.SubjectRuns]) -> Iterator[str]:
    built = {build.subject for build in trail.builds}
    repaired: dict[str, set[Subject]] = {}
    for build in trail.builds:
        for repair in build.repairs:
            repaired.setdefault(repair, set()).add(build.subject)
    known = {runs.label: runs.build.repairs for runs in main_subjects if runs.build}
    for repair, subjects in repaired.items():
        which = "every kernel" if subjects == built else f"{len(subjects)} of {len(built)} kernels"
        having = [label for label, repairs in known.items() if repair in repairs]
        lacking = [label for label in known if label not in having]
        uneven = f" It is in {labels.listing(having)} and not in {labels.listing(lacking)}."
        yield f"A repair was applied to {which}: {repair.rstrip('.')}.{uneven if having and lacking else ''}"


def _patches_left_out(trail: Trail) -> Iterator[str]:
    for patch in dict.fromkeys(patch for build in trail.builds for patch in build.patches_left_out):
        lacking = [build for build in trail.builds if patch in build.patches_left_out]
        names = list(dict.fromkeys(labels.name(trail, build.subject) for build in lacking))
        which = labels.short_listing(names)
        why = lacking[0].patches_left_out[patch]
        yield f"The patch {patch} does not apply to {which}, and was left out there ({why})."
