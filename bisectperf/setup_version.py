"""Numbers the defaults that affect a measurement, so that a journal goes on with those that it began with.

1. Every vCPU is a socket, QEMU's main loop serves the disks, `tiny` lacks kvm-clock and an exact unwinder,
   and `arch` is x86_64.
2. vCPUs are cores, disks have iothreads under KVM and are never copy-on-write, `tiny` has both of those,
   `arch` follows the host, and more options of distributions' kernel configs are turned off.

A release that changes such a default adds a number here, and keeps what the earlier numbers do.
"""

LATEST = 2
