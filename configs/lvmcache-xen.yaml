# The lvmcache case as Andy Smith ran it in 2017: a Xen guest with an SSD and an HDD under it.
#   bisectperf run -c lvmcache-xen.yaml --tree ~/linux --good v4.11 --bad v4.13-rc1
# Fill in the names of your dom0 and its volume groups. docs/guests.md says how to prepare them.
build:
  # config: config-4.11.6-1   # He used the config of Debian's package, which builds the drivers as modules.
  fragments: [dm-cache, xen]
guest:
  kind: xen
  host: dom0
  memory: 1G
  packages: [lvm2, thin-provisioning-tools]
  disks:
    fast: {size: 5G, volume_group: ssd}
    slow: {size: 50G, volume_group: hdd}
benchmark:
  job: lvmcache.fio
  env: {FIOTEST: lvmcache}
  files: [lvmcache.sh]
  setup:
    - sh "$BISECTPERF_FILES/lvmcache.sh" create 4G 50M 49G
    - sh "$BISECTPERF_FILES/lvmcache.sh" mount
  directory: /mnt/cached
  before_run: sync; echo 3 > /proc/sys/vm/drop_caches
  warmup: 1         # An empty cache is fast on every kernel, so the first run only fills it.
  runs_per_boot: 1
  window: 4m        # A fixed kernel takes minutes to refill its cache, so only the end counts.
  metric: read.iops

variants:
  # This variant checks that dom0 is ready. Its runs are too short to show the fix.
  small:
    guest:
      memory: 256M
      scratch: {size: 64M}
      disks:
        fast: {size: 128M}
        slow: {size: 264M}
    benchmark:
      job: lvmcache-small.fio
      env: {VOLUME: /dev/mapper/lab-data, RUNTIME: 20}
      setup: sh "$BISECTPERF_FILES/lvmcache.sh" create 64M 8M 256M
      directory: /scratch
      warmup: 0
      window: 10s
