"""Builds Linux with its own makefiles."""
