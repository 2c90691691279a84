"""The earlier place of `GuestSettings`."""

from bisectperf.guest.settings import GuestSettings

__all__ = ["GuestSettings"]
