"""The parts of a search among options or hunks: their levels, the mixtures that are built, and the checks."""
