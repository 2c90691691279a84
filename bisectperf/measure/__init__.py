"""Builds subjects, boots them and measures them, on this host or on a cluster."""
