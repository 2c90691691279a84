# Runs sysbench's OLTP tests on MariaDB with 1, 2 or 8 clients, with and without page table isolation.
# In Mark Callaghan's tests of 2018, the isolation cost about 2%.
#   bisectperf compare -c oltp.yaml --tree ~/linux v4.15 --variant 8-clients
build:
  fragments: [pti]
guest:
  memory: 4G
  cpus: 4
  cmdline: pti=on
  packages: [mariadb-server]
benchmark:
  kind: sysbench
  args: >-
    ${TEST} --db-driver=mysql --mysql-socket=/run/mysqld.sock --mysql-user=root
    --tables=1 --table-size=${ROWS} --threads=${CLIENTS} --time=${TIME}
  env: {TEST: oltp_read_write, ROWS: 1000000, CLIENTS: 1, TIME: 180, POOL: 2G}
  setup: |
    cp -a /var/lib/mysql "$BISECTPERF_SCRATCH/mysql"
    mariadbd --no-defaults --user=root --datadir="$BISECTPERF_SCRATCH/mysql" --socket=/run/mysqld.sock \
        --skip-networking --innodb-buffer-pool-size="$POOL" &
    until mariadb --socket=/run/mysqld.sock -e 'create database sbtest' 2> /dev/null; do
        kill -0 $!
        sleep 1
    done
  metric: transactions
compare:
  each: [pti-off, pti-on]

variants:
  pti-on: {guest.cmdline: pti=on}
  pti-off: {guest.cmdline: pti=off}
  2-clients: {benchmark.env.CLIENTS: 2}
  8-clients: {benchmark.env.CLIENTS: 8}
  read-only: {benchmark.env.TEST: oltp_read_only}
  small:
    guest: {memory: 768M, cpus: 1, scratch: {size: 1G}}
    benchmark.env: {ROWS: 2000, TIME: 5, POOL: 64M}
