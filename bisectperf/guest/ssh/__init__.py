"""Real machines, reached over SSH."""

from __future__ import annotations

from bisectperf.guest.base import Guest, GuestContext, GuestKind
from bisectperf.guest.ssh.settings import SshSettings


def _create(settings: SshSettings, context: GuestContext) -> Guest:
    from bisectperf.guest.ssh.guest import SshGuest

    return SshGuest(settings, context)


KIND = GuestKind(SshSettings, _create)
