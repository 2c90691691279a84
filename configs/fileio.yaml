# ext4 got slower between Linux 4.8 and 4.13 under direct random I/O, with or without page table
# isolation, and XFS did not (Mark Callaghan, 2018).
#   bisectperf compare -c fileio.yaml --tree ~/linux v4.8 v4.13
#   bisectperf run -c fileio.yaml --tree ~/linux --good v4.8 --bad v4.13 --variant dioread-nolock
# He measured on bare metal with NVMe. docs/guests.md explains how to use a real machine.
build:
  fragments: [xfs, pti]
guest:
  cpus: 4
  cmdline: pti=on
  programs: [mkfs.ext4, mkfs.xfs]
  disks:
    data: {size: 8G}
benchmark:
  kind: sysbench
  args: >-
    fileio --file-num=1 --file-total-size=${SIZE} --file-test-mode=rndrw --file-extra-flags=direct
    --max-requests=0 --num-threads=4 --max-time=${TIME}
  env:
    SIZE: 2G
    TIME: 60
    FS: ext4
    MKFS: -t ext4 -E lazy_itable_init=0,lazy_journal_init=0
    OPTIONS: data=ordered,discard
    WRITE_CACHE: write back
  setup: |
    echo "$WRITE_CACHE" > "/sys/block/${BISECTPERF_DISK_DATA##*/}/queue/write_cache"
    mkfs.$FS -q $MKFS "$BISECTPERF_DISK_DATA"
    mkdir -p /mnt/data
    mount -t "$FS" -o "$OPTIONS" "$BISECTPERF_DISK_DATA" /mnt/data
  directory: /mnt/data
  metric: bw
compare:
  each: [ext4, dioread-nolock, nobarrier, xfs]  # Add pti-off from Linux 4.15 on, or for Ubuntu's kernels.

variants:
  ext4: {benchmark.env.FS: ext4}
  pti-off: {guest.cmdline: pti=off}
  dioread-nolock: {benchmark.env.OPTIONS: "data=ordered,discard,dioread_nolock"}
  nobarrier: {benchmark.env.OPTIONS: "data=ordered,discard,nobarrier"}
  write-through: {benchmark.env.WRITE_CACHE: write through}
  xfs:  # MKFS turns off the features that mkfs.xfs has gained since these kernels.
    benchmark.env: {FS: xfs, MKFS: "-m reflink=0,bigtime=0,inobtcount=0", OPTIONS: discard}
  small:
    guest:
      cpus: 1
      memory: 512M
      scratch: {size: 64M}
      disks:
        data: {size: 512M}
    benchmark.env: {SIZE: 32M, TIME: 5}
