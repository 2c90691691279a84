"""Guests under QEMU, with KVM or emulated."""
