"""What is gathered beside a run."""
