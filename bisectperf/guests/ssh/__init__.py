"""Real machines, reached over SSH."""

from __future__ import annotations

from bisectperf.guests.base import Guest, GuestContext, GuestKind
from bisectperf.guests.ssh.settings import SshSettings


def _create(settings: SshSettings, context: GuestContext) -> Guest:
    from bisectperf.guests.ssh.guest import SshGuest

    return SshGuest(settings, context)


KIND = GuestKind(SshSettings, _create)
