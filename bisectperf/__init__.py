"""Find the commit that changed a Linux kernel's performance."""

__version__ = "0.1.0"
