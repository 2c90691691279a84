"""From samples to levels and their errors."""
