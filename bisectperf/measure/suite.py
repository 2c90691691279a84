"""Sets each benchmark up, finds those that cannot run on this host, and joins what the others need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bisectperf.bench import BENCHMARKS, Benchmark, BenchmarkContext, Metric, variables
from bisectperf.bench.base import UNNAMED
from bisectperf.config import Settings
from bisectperf.errors import MissingPrograms, UsageError
from bisectperf.guests import GUESTS, GuestContext
from bisectperf.guests.images import select_image
from bisectperf.guests.vm import file_systems
from bisectperf.kernel_requirements import Requirements
from bisectperf.measure import preflight, wanted_modules
from bisectperf.progress import Progress
from bisectperf.system import package_names
from bisectperf.system.arch import ARCHES, of_this_host

OTHERS_WILL_RUN = "the other benchmarks can run"
_MOST_NAMED = 20


def benchmark_of(settings: Settings) -> Benchmark:
    return BENCHMARKS[settings.benchmark.kind](settings.benchmark, _context_of(settings, Progress()))


def _context_of(settings: Settings, progress: Progress) -> BenchmarkContext:
    guest, arch = settings.guest, ARCHES[settings.arch]
    return BenchmarkContext(
        settings.folder,
        arch if guest.boots else of_this_host(),
        boots=guest.boots,
        is_virtual=guest.is_virtual,
        has_hosts_programs=guest.runs_hosts_copy((), arch),
        has_own_programs=guest.has_own_programs,
        image=select_image.own_root_of(guest, arch, progress.note),
    )


class _NotSetUp(Benchmark):
    """Stands for a benchmark of a suite whose settings are refused, so that it can be reported."""

    metric = Metric(UNNAMED, "higher")

    def describe(self) -> str:
        return self.title


@dataclass(frozen=True)
class Member:
    """One benchmark of a suite, or the only one."""

    settings: Settings
    benchmark: Benchmark
    needs: Requirements
    error: UsageError | None = None  # why it cannot run on this host
    doubts: tuple[preflight.Problem, ...] = ()


def set_up(settings: Settings, guest: GuestContext, unusable: Mapping[str, str] | None) -> dict[str, Member]:
    """By name, which is empty outside a suite. Only in a suite is a benchmark checked here.

    `guest.needs` are those that no benchmark brings. If `unusable` is given, nothing is checked.
    """
    context = _context_of(settings, guest.progress)
    members = {name: _member(settings.of(name), context) for name in settings.benchmarks or [""]}
    if unusable is not None:
        return members | {
            name: replace(members[name], error=UsageError(why)) for name, why in unusable.items()
        }
    if not settings.benchmarks:
        return members
    try_guest = _guest_trial(guest)
    members = {name: member if member.error else _checked(member, guest) for name, member in members.items()}
    # A guest that fails without any benchmark says so itself. Otherwise a trial for each tells the cause.
    if try_guest(joined(members)) and not try_guest(Requirements()):
        members = {
            name: replace(one, error=one.error or try_guest(one.needs)) for name, one in members.items()
        }
    return members


def _member(settings: Settings, context: BenchmarkContext) -> Member:
    own, guest = settings.benchmark, settings.guest
    benchmark: Benchmark = _NotSetUp(own, context)
    benchmark.title = getattr(own, "text", own.kind)
    member = Member(settings, benchmark, Requirements())
    try:
        benchmark = BENCHMARKS[own.kind](own, context)
        member = Member(settings, benchmark, benchmark.requirements)
        variables.before_boot(own.directory, own.env, "benchmark.directory")
        if guest.is_virtual:
            texts = [*wanted_modules.texts_of(settings, benchmark), *own.env.values()]
            mounts = file_systems.requirements(member.needs.directories, texts)
            member = replace(member, needs=member.needs | mounts)
            if benchmark.beyond_default_image and guest.has_default_image:
                raise UsageError(
                    f"the default root image does not have {benchmark.beyond_default_image}",
                    "Name the Debian packages, such as mariadb-server or postgresql, in `guest.packages`.",
                )
    except UsageError as error:
        if not settings.benchmarks:
            raise
        member = replace(member, error=error)
    if not guest.is_virtual:
        member = replace(member, needs=member.needs | Requirements(overwritten=tuple(own.may_destroy)))
        try:
            preflight.check_names(benchmark.writes, own.may_destroy, not guest.boots)
        except UsageError as error:
            raise _about([settings.benchmark_name], error) from None
    return member


def _checked(member: Member, guest: GuestContext) -> Member:
    own_guest = replace(guest, needs=guest.needs | member.needs)
    try:
        problems = list(preflight.of_the_benchmark(member.settings, member.benchmark, own_guest))
        member.benchmark.fingerprint()
    except UsageError as error:
        return replace(member, error=error)
    certain = (problem.error for problem in problems if not problem.unless)
    return replace(member, error=next(certain, None), doubts=tuple(one for one in problems if one.unless))


def _guest_trial(guest: GuestContext) -> Callable[[Requirements], UsageError | None]:
    """Tells why the guest cannot have something. Many benchmarks need the same of it."""
    known: dict[str, UsageError | None] = {}

    def error_with(needs: Requirements) -> UsageError | None:
        if (key := repr(replace(needs, kconfig={}))) not in known:
            known[key] = None
            try:
                context = replace(guest, needs=guest.needs | needs)
                with contextlib.closing(GUESTS[guest.settings.kind](context)) as own:
                    own.fingerprint()
            except UsageError as error:
                known[key] = error
        return known[key]

    return error_with


def joined(members: Mapping[str, Member]) -> Requirements:
    """What one kernel and one guest need for all. The kernel does not depend on which ones can run here."""
    needs = Requirements(of_suite=len(members) > 1)
    for member in members.values():
        needs |= Requirements(kconfig=member.needs.kconfig) if member.error else member.needs
    _refuse_contradictions((name, member.needs) for name, member in members.items())
    return needs


def _refuse_contradictions(needs: Iterable[tuple[str, Requirements]]) -> None:
    first: dict[str, tuple[str, object]] = {}
    for name, own in needs:
        wanted: dict[str, object] = {f"CONFIG_{option}": value for option, value in own.kconfig.items()}
        wanted |= {"the guest's one port for load from the host": own.port} if own.port else {}
        for what, value in wanted.items():
            other, others_value = first.setdefault(what, (name, value))
            if value != others_value:
                raise UsageError(
                    f"the benchmark {other} needs {what} to be {others_value}, and {name} needs {value}",
                    "One kernel and one guest serve a whole suite, so run these two apart.",
                )


def problems(members: Mapping[str, Member]) -> Iterator[preflight.Problem]:
    """Each cause once, and all missing programs with one command that installs them."""
    unless = "" if all(one.error for one in members.values()) else OTHERS_WILL_RUN
    by_cause: dict[str, tuple[UsageError, list[str]]] = {}
    for name, member in members.items():
        if member.error:
            by_cause.setdefault(str(member.error), (member.error, []))[1].append(name)
        else:
            yield from (replace(one, error=_about([name], one.error)) for one in member.doubts)
    lacks, programs = list[str](), list[str]()
    for error, names in by_cause.values():
        if isinstance(error, MissingPrograms):
            lacks.append(f"{', '.join(error.names)} for {_listed(names)}")
            programs += error.names
        else:
            yield preflight.Problem(_about(names, error), unless)
    if lacks:
        error = UsageError(f"not installed: {'; '.join(lacks)}", package_names.install_hint(programs))
        yield preflight.Problem(error, unless)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"benchmark{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{more}"


def _about(names: Sequence[str], error: UsageError) -> UsageError:
    return UsageError(f"{_listed(names)}: {error}", error.hint) if any(names) else error
