# What `--suite default` runs. Each benchmark takes about a second, and writes only to the scratch folder.
# The lines of micro.c stay on one CPU, and the others may use all. Known tools have their own directions.
benchmarks:
  # System calls, the scheduler and futexes
  syscall: {line: micro.c syscall, metric: ops, better: higher}
  context-switch: {line: micro.c context-switch, metric: ops, better: higher}
  futex: {line: micro.c futex, metric: ops, better: higher}
  hackbench: {line: hackbench --groups 2 --fds 10 --loops 400}

  # Processes and threads
  fork: {line: micro.c fork, metric: ops, better: higher}
  exec: {line: micro.c exec, metric: ops, better: higher}
  threads: {line: stress-ng --pthread 1 --pthread-max 64 --timeout 1}

  # Page faults and mmap
  page-fault: {line: micro.c page-fault, metric: bw, better: higher}
  page-fault-huge: {line: micro.c page-fault-huge, metric: bw, better: higher}
  page-fault-file: {line: micro.c page-fault-file, metric: bw, better: higher}
  mmap-small: {line: micro.c mmap-small, metric: ops, better: higher}
  malloc-large: {line: micro.c malloc-large, metric: ops, better: higher}

  # Pipes, sockets and TCP
  pipe-stream: {line: micro.c pipe-stream, metric: bw, better: higher}
  unix-socket: {line: micro.c unix-socket, metric: ops, better: higher}
  tcp-round-trip: {line: micro.c tcp-round-trip, metric: ops, better: higher}
  tcp-stream: {line: micro.c tcp-stream, metric: bw, better: higher}

  # The block layer, the page cache, fsync and metadata
  block-layer:
    line: >-
      fio --name=block-layer --filename=/dev/nullb0 --ioengine=libaio --direct=1 --iodepth=16 --rw=randread
      --bs=4k --norandommap --time_based --runtime=1
  page-cache-read: {line: micro.c page-cache-read, metric: bw, better: higher}
  page-cache-write: {line: micro.c page-cache-write, metric: bw, better: higher}
  fsync:
    line: >-
      fio --name=fsync --ioengine=psync --rw=write --bs=4k --size=16m --fsync=1 --unlink=1
      --time_based --runtime=1
  create-unlink: {line: micro.c create-unlink, metric: ops, better: higher}
  open-close: {line: micro.c open-close, metric: ops, better: higher}
