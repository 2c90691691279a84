"""Real machines, reached over SSH."""

from __future__ import annotations

from bisectperf.config_fields.section import Kind
from bisectperf.guests.base import Guest, GuestContext
from bisectperf.guests.ssh.settings import SshSettings


def _create(settings: SshSettings, context: GuestContext) -> Guest:
    from bisectperf.guests.ssh.guest import SshGuest

    return SshGuest(settings, context)


KIND = Kind(SshSettings, _create)
