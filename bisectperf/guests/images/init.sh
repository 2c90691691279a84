#!/bin/sh
# Process 1 of the default root image. It brings up SSH; the rest is done over that.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

# The kernel's log reaches the console in whole lines, but not at every log level, so use both ways.
say() {
    echo "<0>bisectperf: $*" > /dev/kmsg
    echo "bisectperf: $*"
}
# When process 1 ends, the kernel panics, and the host notices at once.
must() { "$@" || { say "init failed: $*"; exit 1; }; }

[ -e /dev/kmsg ] || busybox mount -t devtmpfs devtmpfs /dev
must busybox mount -t proc proc /proc
[ -e /bin/awk ] || busybox --install -s /bin  # a root of another architecture comes without the links
must mount -t sysfs sysfs /sys
mkdir -p /dev/pts /dev/shm
must mount -t devpts devpts /dev/pts
for folder in /dev/shm /run /tmp /var/tmp; do must mount -t tmpfs tmpfs "$folder"; done
must mount -t tmpfs -o mode=700 tmpfs /root
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

for word in $(cat /proc/cmdline); do
    case $word in
    bisectperf.key=*) key=${word#*=} ;;
    bisectperf.ip=*) address=${word#*=} ;;
    bisectperf.stir=*) stir=${word#*=} ;;
    esac
done
hostname guest
must ip link set lo up
for _ in $(seq 100); do [ -e /sys/class/net/eth0 ] || sleep 0.1; done
must ip addr add "$address" dev eth0
must ip link set eth0 up

# Xen has no random device, and without one old kernels gather entropy from interrupts alone. So make some.
while [ -n "$stir" ] && [ ! -s /run/host_key ]; do
    dd if="$stir" of=/dev/urandom bs=512 count=64 iflag=direct 2> /dev/null
done &

# The host key is made here and pinned through the console, so no private key is ever on a disk.
mkdir -m 700 /root/.ssh
echo "ssh-ed25519 $key" > /root/.ssh/authorized_keys
host_key=$(dropbearkey -t ed25519 -f /run/host_key | awk '$1 == "ssh-ed25519" { print $2 }')
must test -n "$host_key"
must dropbear -s -j -k -W 1048576 -r /run/host_key -P /run/dropbear.pid
say "host key $host_key end"

while :; do
    sleep 86400 &
    wait
done
