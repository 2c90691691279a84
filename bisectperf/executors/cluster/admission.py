"""Who belongs to the cluster: admits the workers that are fit, and lets go of those that fail."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bisectperf import __version__
from bisectperf.config.cluster import is_loopback
from bisectperf.executors.cluster import transfer
from bisectperf.executors.cluster.agent import Assignment
from bisectperf.executors.cluster.rpc import Post
from bisectperf.executors.cluster.workers import Lab, Member
from bisectperf.journal import Trail
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository
from bisectperf.testbed.testbed import Testbed


class Roster:
    def __init__(
        self,
        lab: Lab,
        post: Post,
        testbeds: Mapping[str, Testbed],
        trail: Trail,
        repository: Repository,
        progress: Progress,
    ) -> None:
        self._lab, self._post, self._testbeds = lab, post, testbeds
        self._repository, self._progress = repository, progress
        self._start, first = trail.start, next(iter(testbeds.values())).settings
        self._settings, self._guest = first.cluster, first.guest
        self.ends = tuple(dict.fromkeys(subject.commit for subject in self._start.given if subject.commit))
        self._variants = {
            name: transfer.pin(testbed.settings, repository) for name, testbed in testbeds.items()
        }
        self._inputs = transfer.pack_inputs(self._variants.values(), trail) if self._settings.address else b""
        self.met = 0
        self.last_trouble = "none has joined"

    @property
    def lacking(self) -> str:
        """The task that no worker can do, if any."""
        members = self._lab.admitted
        if self.ends and not any(member.builds for member in members):
            return "build"
        return "" if any(member.measures for member in members) else "measure"

    def call(self) -> None:
        """Take the next step with each newcomer, and notice who has left."""
        for member in self._post.newcomers():
            self._lab.members[member.address] = member
            self.met += 1
            if member.address.startswith("tls://") or is_loopback(member.address):
                self._post.greet(member, partial(self._assign, member))
            else:
                self.dismiss(member, "it is not on loopback and does not use TLS")
        for member in self._lab:
            if not member.trial and not self._post.is_present(member):
                self.dismiss(member, "it has left the cluster")
            elif member.assignment and not member.admitted and self._lab.may_start(member, "check", []):
                order = (self._inputs, member.builds and bool(self.ends), member.measures)
                self._post.send(member, "check", partial(self._admit, member), "check", *order)

    def dismiss(self, member: Member, why: str) -> None:
        del self._lab.members[member.address]
        fate = "lost" if member.admitted else "refused"
        self._progress.worker(member.name, None, fate)
        self.last_trouble = f"{member.name} is {fate}: {why}"
        self._progress.note(f"{self.last_trouble}.")

    def _assign(self, member: Member, hello: dict[str, Any]) -> None:
        if hello["version"] != __version__:
            self.dismiss(member, f"it has bisectperf {hello['version']}, not {__version__}")
            return
        cpus, local = hello["cpus"], not self._settings.address
        if local and self._settings.split_cpus:
            share = len(cpus) // (self._settings.workers or 1)
            cpus = cpus[share * sum(bool(one.assignment) for one in self._lab) :][:share]
        member.assignment = Assignment(
            bisection=self._start.id,
            variants=self._variants,
            ends=self.ends,
            object_format=self._repository.object_format if self.ends else "sha1",
            tree=Path(os.path.normpath(self._repository.path.absolute())) if local else None,
            inputs=hashlib.sha256(self._inputs).hexdigest(),
            machine=member.place(hello["host"], frozenset(cpus), hello["all_cpus"], self._guest),
            cpus=frozenset(cpus),
        )

    def _admit(self, member: Member, toolchains: dict[str, dict[str, str]]) -> None:
        for variant, theirs in toolchains.items():
            for name, ours in self._testbeds[variant].builder.toolchain().items():
                if theirs.get(name) != ours:
                    self.dismiss(member, f"its {name} is {theirs.get(name)}, not {ours}")
                    return
        member.admitted = True
