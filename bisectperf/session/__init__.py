"""One bisection or comparison: opening its journal, the loop, and what the commands do to it."""
