"""What to measure next, when to stop, and what to tell the user."""
