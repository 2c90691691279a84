# The config of `bisectperf demo`, which makes linux.git beside it.
tree: linux.git
build:
  fragments: [tiny]
guest:
  clock: instructions  # steady even on a busy host without KVM
  memory: 256M
  scratch: {size: 256M}
benchmark:
  job: demo.fio
  metric: read.iops
