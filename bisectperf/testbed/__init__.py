"""Builds one subject, boots it and measures it."""
