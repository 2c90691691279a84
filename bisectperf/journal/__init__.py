"""All that is known of a bisection, on disk and in memory."""

from bisectperf.journal.state_folder import State
from bisectperf.journal.store import FORMAT, Journal
from bisectperf.journal.trail import Record, Terms, Trail

__all__ = ["FORMAT", "Journal", "Record", "State", "Terms", "Trail"]
