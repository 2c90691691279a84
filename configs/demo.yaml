# The config of `bisectperf demo`, which creates the repository linux.git beside this file.
tree: linux.git
build:
  fragments: [tiny]
guest:
  clock: instructions  # This keeps results steady even on a busy host without KVM.
  memory: 256M
  scratch: {size: 256M}
benchmark:
  job: demo.fio
  metric: read.iops
