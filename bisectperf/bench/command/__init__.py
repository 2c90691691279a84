"""Any command that prints a number, as a benchmark."""
