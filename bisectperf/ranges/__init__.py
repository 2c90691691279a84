"""What is bisected, and what git knows about it."""
