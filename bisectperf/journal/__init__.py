"""All that is known of a bisection, on disk and in memory."""

from bisectperf.journal.current_state import Record, Terms, Trail
from bisectperf.journal.state_folder import State
from bisectperf.journal.store import FORMAT, Journal

__all__ = ["FORMAT", "Journal", "Record", "State", "Terms", "Trail"]
