"""Puts the patch queues of `good.patches` and `bad.patches` on the ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bisectperf.builders import releases
from bisectperf.config_fields.units import resolve_path
from bisectperf.errors import UsageError
from bisectperf.model import Origin, Queue
from bisectperf.progress import Progress
from bisectperf.session.preparation import Preparation
from bisectperf.spaces.commit_ends import End
from bisectperf.system.git.own_commits import Step


def fill_in_bad_end(preparation: Preparation) -> None:
    """Without one, it is the good end with the patches."""
    request = preparation.request
    if request.good and not request.bad and preparation.settings.bad.patches:
        good = request.good[0]
        if not preparation.repository.find(good) and releases.file_of(good, preparation.repository):
            raise UsageError(f"{good} is a ready-built kernel, so it cannot be patched", "Name a commit.")
        preparation.request = replace(request, bad=good)


def with_queues(
    preparation: Preparation, base: End, names: Sequence[str], progress: Progress
) -> tuple[End, Queue | None]:
    if not names:
        return base, None
    from bisectperf.patch_input import queues  # b4 is slow to import

    settings, own = preparation.settings, preparation.own_commits
    try:
        paths = [resolve_path(name, settings.folder) for name in names]
    except ValueError as error:
        raise UsageError(f"cannot read a patch queue: {error}") from error
    patches = [*queues.with_distinct_names([(path, queues.read(path, own.git)) for path in paths])]
    if settings.patch.trust:
        patches = [replace(patch, is_strangers=False) for patch in patches]
    base_name = base.name[:12] if base.name == base.commit else base.name
    tip = queues.commit(patches, base.commit, base_name, own, progress)
    queue = Queue(base.commit, base.name, f"queue-{tip[:12]}")
    queues.save(patches, own.new_files / queue.folder)
    return End(" + ".join([base_name, *map(queues.name_of, paths)]), tip), queue


def branched_off(preparation: Preparation, end: End, queue: Queue | None) -> tuple[End, Queue]:
    """The same source in one more commit. The further patches of the other end then count as dropped."""
    (last,) = preparation.repository.describe([end.commit])
    step = Step(replace(last.origin or Origin(), patch=end.name), last.subject)
    (commit,) = preparation.own_commits.add_line(end.commit, [step])
    return End(end.name, commit), queue or Queue(end.commit, end.name)
