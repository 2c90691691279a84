"""The first stage of a bisection whose ends are ready-built kernels, and how the source comes after it."""

from __future__ import annotations

from pathlib import Path

from bisectperf.builders import kernel_series, prebuilt, releases
from bisectperf.config import Settings
from bisectperf.errors import UsageError
from bisectperf.journal import Trail, is_bisection
from bisectperf.measure import preflight
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Start
from bisectperf.progress import Progress
from bisectperf.report.content import kernel_answer
from bisectperf.session import fingerprint, hidden_change
from bisectperf.session.preparation import Preparation
from bisectperf.session.request import RunRequest
from bisectperf.spaces.commit_ends import End, nearest_tag_of
from bisectperf.system.arch import ARCHES
from bisectperf.system.git.repository import Repository


def is_asked(preparation: Preparation) -> bool:
    """Two kernels alone are such a stage too if there is no tree, or if the folder has begun with them."""
    request, settings, repository = preparation.request, preparation.settings, preparation.repository
    if request.resumes:
        assert preparation.earlier
        return bool(preparation.earlier.start.kernels)
    if request.narrows or settings.search.between:
        return not request.narrows
    ends = [*request.good, request.bad]
    if len(ends) != 2 or any(map(repository.find, ends)):
        return False
    paths = {str(path) for name in ends if (path := releases.file_of(name, repository))}
    _choose_earlier(preparation, paths)
    return len(paths) == 2 and bool(preparation.earlier or not _has_tree(settings, repository))


def _choose_earlier(preparation: Preparation, ends: set[str]) -> None:
    preparation.choose(lambda trail: is_bisection(trail) and {one.image for one in trail.start.given} == ends)


def _has_tree(settings: Settings, repository: Repository) -> bool:
    """The current folder counts only if it has tags like those of Linux, or its makefiles."""
    tags = repository.git.run("for-each-ref", "--count=1", "refs/tags/v[2-9].*")
    return bool(settings.tree or (tags.ok and (tags.text or repository.has_file("HEAD", "Kbuild"))))


def check_request(preparation: Preparation) -> tuple[Start, Testbed]:
    """Folders are read anew each time, so a kernel that is added later joins the search."""
    settings, listener = preparation.settings, preparation.listener
    if len({(end.cmdline, end.sysctl) for end in (settings.good, settings.bad)}) > 1:
        raise UsageError(
            "the ends have other boot options or sysctls, which takes a tree and no --between",
            "To give them to every kernel, set guest.cmdline and guest.sysctls.",
        )
    if settings.benchmarks:
        raise UsageError(
            "ready-built kernels are bisected by one benchmark, and this is a suite",
            "`bisectperf compare` on the ends shows which of its benchmarks to take.",
        )
    if settings.good.patches or settings.bad.patches:
        raise UsageError("patches need a tree and no --between, since a ready-built kernel cannot be patched")
    others = kernel_series.read(settings.search.between, listener)
    good, bad = _ends(preparation, others)
    found = others | {path: prebuilt.facts_of(path) for path in (good, bad)}
    ends = {path: found[path] for path in (good, bad)}
    kernels = kernel_series.series(ends, others, settings.search.between, listener)
    if settings.search.between and len(kernels) == 2:
        listener.note("Warning: none of the kernels of --between lies between the ends.")
    old, *_, new = kernels
    _choose_earlier(preparation, {old, new})
    chosen = hidden_change.carry_over(preparation)
    preparation.drop_direction_of_other_metric()
    testbed = preparation.open_testbed(preparation.settings, (), trace=False)
    testbed.check(built=False, ready_built=True)
    for path in map(Path, kernels):
        prebuilt.check(path, found[path], ARCHES[settings.arch], boots=testbed.guest.boots)
    if _has_tree(settings, preparation.repository):
        preparation.checked_repository()
        if obstacles := _obstacles(settings, preparation.repository, [*kernels]):
            listener.note(
                f"Warning: the search may have to end at two ready-built kernels, since {obstacles}"
            )
    inputs = fingerprint.of_bisection(testbed, {}, kernels)
    old_end, new_end, swapped = End(kernels[old], ""), End(kernels[new], ""), new == str(good)
    start = preparation.new_start(
        [testbed], old_end, new_end, commits=0, inputs=inputs, kernels=kernels, swapped=swapped, **chosen
    )
    return start, testbed


def _ends(preparation: Preparation, others: kernel_series.Found) -> list[Path]:
    """The good one and the bad one. The name of a release also stands for a kernel of --between."""
    request, earlier = preparation.request, preparation.earlier
    if request.resumes and earlier:
        return [Path(one.image) for one in earlier.start.given[:: -1 if earlier.start.swapped else 1]]
    if len(set(request.good)) != 1 or not request.bad or request.from_log:
        raise UsageError("with --between, give exactly one --good and one --bad")
    by_release, ends = {facts.release: path for path, facts in others.items()}, []
    for name in (request.good[0], request.bad):
        if not (path := by_release.get(name) or releases.file_of(name, preparation.repository)):
            raise UsageError(
                f"--between needs ready-built kernels as the ends, and {name} is none",
                "Name a package, a vmlinuz, or a release as `uname -r` prints it.",
            )
        ends.append(path)
    if ends[0].resolve() == ends[1].resolve():
        raise UsageError(f"both ends are {ends[0]}", "Name two different ends.")
    return ends


def _obstacles(settings: Settings, repository: Repository, kernels: list[str]) -> str:
    """Why these kernels cannot be built from the tree, as the end of a sentence. It is empty if they can."""
    errors = [problem.error for problem in preflight.of_the_build(settings, repository) if not problem.unless]
    for path in map(Path, kernels):
        facts = prebuilt.facts_of(path)
        try:
            heading = facts.config_heading or prebuilt.require_config(path).read_text(errors="replace")
            nearest_tag_of(repository, facts.release, heading, Progress())
        except UsageError as error:
            errors.append(error)
    return f"{errors[0]}. {errors[0].hint}".strip() if errors else ""


def next_request(trail: Trail, settings: Settings, listener: Progress) -> RunRequest | None:
    """The bisection of the source between the two kernels that were found, if the tree allows it."""
    if not trail.summary.kernels:
        return None
    step, repository = trail.summary.kernels[0], Repository(Path(trail.start.tree))
    if not _has_tree(settings, repository):
        return None
    if obstacles := _obstacles(settings, repository, [step.before, step.after]):
        listener.note(f"The search ends at these kernels, since {obstacles}")
        return None
    listener.note(f"{kernel_answer.in_a_sentence(trail)} The search goes on in their source.")
    good, bad = (step.before, step.after)[:: -1 if trail.start.swapped else 1]
    return RunRequest(
        (good,), bad, overrides={"search.between": []}, command=trail.invocations[0].command, narrows=trail
    )


def narrows(preparation: Preparation, first: Trail | None, start: Start) -> str:
    """The first stage stays with its two kernels, also when they go on in another guest or with patches."""
    if stage := preparation.request.narrows:
        return stage.start.id if stage.start.kernels else stage.start.narrows
    earlier = preparation.earlier or first
    return earlier.start.narrows if earlier and earlier.start.packages == start.packages else ""
