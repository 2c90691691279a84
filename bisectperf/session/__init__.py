"""One bisection or comparison: preparing it, opening its journal, the loop, and the commands around it."""
