"""The parts of a search among options: mixtures, their levels, narrowing down, and the checks."""
