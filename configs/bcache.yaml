# Runs the job of the lvmcache case on bcache, with and without bcache's cut-off for sequential I/O.
# Andy Smith measured 12,654 IOPS with the cut-off and 68,788 IOPS without it in 2017.
#   bisectperf compare -c bcache.yaml --tree ~/linux v4.12
build:
  fragments: [bcache]
guest:
  memory: 1G
  programs: [make-bcache, mkfs.ext4]
  disks:
    fast: {size: 4G}
    slow: {size: 50G, iops: 940}
benchmark:
  job: bcache.fio
  env: {SIZE: 2g, RUNTIME: 15m, CUTOFF: 4194304}
  setup: |
    [ -d /sys/fs/bcache ] || modprobe bcache
    make-bcache --writeback --cache "$BISECTPERF_DISK_FAST" --bdev "$BISECTPERF_DISK_SLOW"
    for disk in "$BISECTPERF_DISK_FAST" "$BISECTPERF_DISK_SLOW"; do echo "$disk" > /sys/fs/bcache/register; done
    echo "$CUTOFF" > /sys/block/bcache0/bcache/sequential_cutoff
    mkfs.ext4 -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 /dev/bcache0
    mkdir -p /mnt/cached
    mount /dev/bcache0 /mnt/cached
  directory: /mnt/cached
  before_run: sync; echo 3 > /proc/sys/vm/drop_caches
  warmup: 1
  runs_per_boot: 1
  metric: read.iops
compare:
  each: [cutoff-4M, cutoff-0]

variants:
  cutoff-4M: {benchmark.env.CUTOFF: 4194304}
  cutoff-0: {benchmark.env.CUTOFF: 0}
  small:
    guest:
      memory: 512M
      scratch: {size: 64M}
      disks:
        fast: {size: 512M}  # bcache needs more than 512 buckets.
        slow: {size: 256M, iops: 300}
    benchmark.env: {SIZE: 16m, RUNTIME: 5s}
