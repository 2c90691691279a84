"""Runs git, and reads the user's repository."""
