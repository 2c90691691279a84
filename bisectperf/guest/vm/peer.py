"""A peer for network benchmarks, across the guest's NIC.

The guest gets two more NICs that lead only to each other. One goes into a network namespace, which is the
peer. So packets pass the driver in both directions, and nothing else can be reached.
"""

from __future__ import annotations

from bisectperf.system.machine import Machine

_OURS, _PEERS = "198.18.0.1", "198.18.0.2"  # RFC 2544 sets these aside for benchmarks
_START = f"""
set -e
for _ in $(seq 100); do [ -e /sys/class/net/eth2 ] || sleep 0.1; done
ip address add {_OURS}/30 dev eth1; ip link set eth1 up
unshare -n sleep 2000000000 < /dev/null > /dev/null 2>&1 &
while grep -q eth2 /proc/$!/net/dev; do sleep 0.1; done
ip link set eth2 netns $!
nsenter -t $! -n sh -ec 'ip link set lo up; ip address add {_PEERS}/30 dev eth2; ip link set eth2 up'
echo $!
"""


def start(machine: Machine) -> dict[str, str]:
    """Returns the variables by which commands find the peer."""
    pid = machine.check(_START, "setting up the peer").text.strip()
    return {"BISECTPERF_PEER": _PEERS, "BISECTPERF_PEER_PID": pid}
