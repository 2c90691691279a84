"""Root images and initramfs files for virtual machines."""
