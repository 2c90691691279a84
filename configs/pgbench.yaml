# Compares PostgreSQL's read-only throughput with normal, 2 MiB and 1 GiB pages.
# Gary Little measured 62,190, 66,864 and 69,702 transactions a second.
#   bisectperf compare -c pgbench.yaml --tree ~/linux v6.1
build:
  fragments: [hugepages]
guest:
  memory: 16G
  cpus: 4
  packages: [postgresql]
  scratch: {size: 24G}
benchmark:
  kind: pgbench
  prepare: -s ${SCALE}
  args: -c 10 -S -T ${TIME}
  env: {SCALE: 500, TIME: 600, BUFFERS: 8GB, HUGE_PAGES: "off", PGUSER: postgres, PGHOST: /tmp}
  setup: |
    data=$BISECTPERF_SCRATCH/data
    cp -a /var/lib/postgresql/*/main "$data"
    echo "local all all trust" > "$data/pg_hba.conf"
    cat > "$data/postgresql.conf" <<END
    listen_addresses = ''
    unix_socket_directories = '/tmp'
    shared_buffers = $BUFFERS
    huge_pages = $HUGE_PAGES
    END
    setpriv --reuid postgres --regid postgres --init-groups /usr/lib/postgresql/*/bin/pg_ctl -D "$data" -w start
  metric: transactions
compare:
  each: [normal, 2MiB, 1GiB]

variants:
  normal: {benchmark.env.HUGE_PAGES: "off"}
  2MiB:
    guest.sysctls: {vm.nr_hugepages: 4400}
    benchmark.env.HUGE_PAGES: "on"
  1GiB:
    guest.cmdline: default_hugepagesz=1G hugepagesz=1G hugepages=9
    benchmark.env.HUGE_PAGES: "on"
  small-2MiB:
    guest.sysctls: {vm.nr_hugepages: 64}
    benchmark.env.HUGE_PAGES: "on"
  small:
    guest: {memory: 768M, cpus: 1, scratch: {size: 1G}}
    benchmark.env: {SCALE: 1, TIME: 5, BUFFERS: 32MB}
    compare.each: [normal, small-2MiB]
