"""Guests under Xen."""
