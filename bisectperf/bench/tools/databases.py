"""Starts an empty database in a guest, for a line of pgbench or of sysbench's OLTP tests."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisectperf.bench.tools.options import Options

_POSTGRESQL = """\
data=$BISECTPERF_SCRATCH/postgresql
cp -a /var/lib/postgresql/*/main "$data"
mkdir -p -m 777 /run/postgresql
printf 'local all all trust\\nhost all all 127.0.0.1/32 trust\\n' > "$data/pg_hba.conf"
printf 'port = %s\\nmax_connections = 1000\\n' {port} > "$data/postgresql.conf"
setpriv --reuid postgres --regid postgres --init-groups /usr/lib/postgresql/*/bin/pg_ctl -D "$data" \\
    -l "$data/log" -t 3600 -w start
[ {user} = postgres ] || createuser -U postgres -h /run/postgresql -p {port} --superuser -- {user}
[ {name} = postgres ] || createdb -U postgres -h /run/postgresql -p {port} -- {name}
"""
_MARIADB = """\
data=$BISECTPERF_SCRATCH/mariadb
cp -a /var/lib/mysql "$data"
mkdir -p "$(dirname {socket})"
mariadbd --no-defaults --user=root --datadir="$data" --socket={socket} --bind-address=127.0.0.1 \\
    --port={port} --skip-grant-tables --max-connections=1000 > "$data.log" 2>&1 < /dev/null &
until mariadb-admin --socket={socket} ping > /dev/null 2>&1; do kill -0 $! || exit; sleep 1; done
mariadb-admin --socket={socket} create {name}
"""
_PGBENCH_VALUES = "-b -c -D -f -F -h -I -j -L -M -p -P -R -s -t -T -U"
_PGBENCH_LONG = """--builtin --client --define --file --host --jobs --latency-limit --protocol --port
    --progress --rate --scale --transactions --time --username --dbname --max-tries --random-seed"""
_OLTP = re.compile(r"(.*/)?(oltp\w*|bulk_insert|select_random\w*)(\.lua)?")


@dataclass(frozen=True)
class Database:
    package: str
    start: str  # a script
    arguments: Sequence[str]  # those of the line, which now lead to this database
    env: Mapping[str, str] = field(default_factory=dict)
    prepare: str | None = None  # the arguments of `pgbench -i`


def for_pgbench(arguments: Sequence[str], env: Mapping[str, str]) -> Database:
    options = Options(arguments, [*_PGBENCH_VALUES.split(), *_PGBENCH_LONG.split()])
    user = options.value("-U", "--username") or env.get("PGUSER") or "postgres"
    name = options.value("", "--dbname") or env.get("PGDATABASE") or user
    port = options.value("-p", "--port") or env.get("PGPORT") or "5432"
    uses_tcp = (options.value("-h", "--host") or env.get("PGHOST") or "/")[0] != "/"
    host = "127.0.0.1" if uses_tcp else "/run/postgresql"
    return Database(
        "postgresql",
        _postgresql(user, name, port),
        options.without("-h", "--host"),
        {"PGUSER": user, "PGDATABASE": name, "PGPORT": port, "PGHOST": host},
        prepare=shlex.join(["-s", options.value("-s", "--scale") or "1"]),
    )


def for_sysbench(arguments: Sequence[str], env: Mapping[str, str]) -> Database | None:
    options = Options(arguments, ())
    if not any(map(_OLTP.fullmatch, options.values("", "--test"))):
        return None

    def given(name: str, default: str) -> str:
        return options.value(f"--{name}", f"--{name.replace('-', '_')}") or default

    # A script's path is that of the reporter's installation.
    arguments = [re.sub(r"^(--test=)?/.*/(\w+)\.lua$", r"\2", word) for word in arguments]
    if given("db-driver", "mysql") == "pgsql":
        start = _postgresql(
            given("pgsql-user", "sbtest"), given("pgsql-db", "sbtest"), given("pgsql-port", "5432")
        )
        return Database("postgresql", start, [*arguments, "--pgsql-host=127.0.0.1"])
    socket = given("mysql-socket", "/run/mysqld/mysqld.sock")
    start = _MARIADB.format(
        socket=shlex.quote(socket),
        port=shlex.quote(given("mysql-port", "3306")),
        name=shlex.quote(given("mysql-db", "sbtest")),
    )
    host = "localhost" if given("mysql-host", "localhost") == "localhost" else "127.0.0.1"
    return Database("mariadb-server", start, [*arguments, "--db-driver=mysql", f"--mysql-host={host}"])


def _postgresql(user: str, name: str, port: str) -> str:
    return _POSTGRESQL.format(user=shlex.quote(user), name=shlex.quote(name), port=shlex.quote(port))
