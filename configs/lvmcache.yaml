# lvmcache was 50 times slower with a full cache until Linux 4.12 (Andy Smith, 2017).
#   bisectperf run -c lvmcache.yaml --tree ~/linux --good v4.11 --bad v4.13-rc1
# An unthrottled and a throttled virtual disk replace his SSD and HDD. lvmcache-xen.yaml has his own set-up.
build:
  fragments: [dm-cache]
guest:
  memory: 1G
  packages: [lvm2, thin-provisioning-tools]
  disks:
    fast: {size: 5G}
    slow: {size: 50G, iops: 940}
benchmark:
  job: lvmcache.fio
  env: {FIOTEST: lvmcache}
  files: [lvmcache.sh]
  setup:
    - sh "$BISECTPERF_FILES/lvmcache.sh" create 4G 50M 49G
    - sh "$BISECTPERF_FILES/lvmcache.sh" mount
  directory: /mnt/cached
  before_run:
    - sync; echo 3 > /proc/sys/vm/drop_caches
    - sh "$BISECTPERF_FILES/lvmcache.sh" count
  warmup: 1         # An empty cache is fast on every kernel, so the first run only fills it.
  runs_per_boot: 1
  window: 4m        # A fixed kernel takes minutes to refill its cache, so only the end counts.
  metric: read.iops
  metric_command: sh "$BISECTPERF_FILES/lvmcache.sh" hit-rate

variants:
  # A sample takes under three minutes. The cache's hit rate decides, because it is steadier than
  # IOPS under emulation.
  small:
    guest:
      memory: 512M
      scratch: {size: 64M}
      disks:
        fast: {size: 128M}
        slow: {size: 264M, iops: 300}
    benchmark:
      job: lvmcache-small.fio
      env: {VOLUME: /dev/mapper/lab-data, FILL: 25, RUNTIME: 120}
      setup:
        - sh "$BISECTPERF_FILES/lvmcache.sh" create 64M 8M 256M
        - sh "$BISECTPERF_FILES/lvmcache.sh" fill "$FILL"
      directory: /scratch
      warmup: 0
      window: 20s
      metric: hit-rate
      better: higher
