"""The probability of each explanation of the measurements, and so of each commit."""
