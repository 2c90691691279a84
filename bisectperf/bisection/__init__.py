"""The loop, and what opens a bisection for it."""
