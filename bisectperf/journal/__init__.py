"""All that is known of a folder's questions, on disk and in memory."""

from bisectperf.journal.state_folder import State
from bisectperf.journal.store import FORMAT, Journal
from bisectperf.journal.trail import Record, Terms, Trail, is_bisection, is_watched

__all__ = ["FORMAT", "Journal", "Record", "State", "Terms", "Trail", "is_bisection", "is_watched"]
