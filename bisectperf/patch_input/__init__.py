"""Reads a patch in the form in which it has arrived, and applies it to a commit."""
