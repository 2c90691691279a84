"""The patched subjects of `compare --patch`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from bisectperf.errors import UsageError
from bisectperf.model import Subject
from bisectperf.patch_input import applying, series
from bisectperf.session.preparation import Preparation


@dataclass
class ComparedPatches:
    ids: dict[str, list[str]] = field(default_factory=dict)  # by the commit that they apply to
    names: dict[str, str] = field(default_factory=dict)  # this and the next are by id
    diffs: dict[str, bytes] = field(default_factory=dict)
    sandboxed: bool = False  # then all subjects are, or the sandbox would be part of the difference

    def add(self, commit: str, id: str, name: str, diff: bytes) -> None:
        self.ids[commit] = list(dict.fromkeys([*self.ids.get(commit, ()), id]))
        self.names[id], self.diffs[id] = name, diff


def read(preparation: Preparation, kernels: Mapping[str, Subject]) -> ComparedPatches:
    """Each patch goes on each revision by itself. A resume takes the patches as they were at the start."""
    found, settings, repository = ComparedPatches(), preparation.settings, preparation.repository
    if preparation.request.resumes and preparation.earlier:
        start = preparation.earlier.start
        for one in (one for one in start.subjects if one.patch):
            diff = preparation.state.patch_file(one.patch).read_bytes()
            found.add(one.commit, one.patch, start.names[one.patch], diff)
        found.sandboxed = start.subjects[0].sandboxed
        return found
    for patch in settings.compare.patches:
        for name, kernel in kernels.items():
            if kernel.image:
                raise UsageError(f"{name} is a ready-built kernel, so it cannot be patched", "Name a commit.")
            patches = series.read(patch, settings.folder, repository, kernel.commit)
            applied = applying.apply(patches, repository, kernel.commit, name, settings.patch.trust)
            found.sandboxed |= applied.needs_sandbox
            for note in applied.notes:
                preparation.listener.note(note)
            taken = any(found.names[id] == patches.name for id in found.ids.get(kernel.commit, ()))
            found.add(kernel.commit, applied.id, patch if taken else patches.name, applied.diff)
    return found
