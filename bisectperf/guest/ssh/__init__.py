"""Real machines, reached over SSH."""
