"""What the guests of all hypervisors share once they boot."""
