"""The parts of a search among options: their levels, the mixtures that are built, and the checks."""
