"""Reads kernel configs, boot options and sysctls, and finds where two ends differ in them."""
