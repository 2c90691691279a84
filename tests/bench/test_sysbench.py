"""Measuring with the real sysbench and pgbench."""

import re

import pytest

from bisectperf.bench.tools.sysbench.command_line import read_arguments
from bisectperf.errors import CommitError, UsageError

FILEIO = "fileio --file-num=1 --file-total-size=256K --file-test-mode=rndrw"


def printed(bench, sample, pattern):
    return float(re.findall(pattern, bench.text(sample.output))[-1])


def test_fileio_with_old_names_is_prepared_and_cleaned_up(bench):
    (data := bench.folder / "data").mkdir()
    args = f"sysbench --test={FILEIO} --num-threads=$THREADS --max-requests=2000 --max-time=0 run"
    sample = bench.measure(kind="sysbench", args=args, env={"THREADS": "2"}, directory=str(data))
    assert "deprecated" not in bench.text(sample.output)
    assert printed(bench, sample, r"Number of threads: (\d+)") == 2
    mib = printed(bench, sample, r"read, MiB/s: +(\S+)") + printed(bench, sample, r"written, MiB/s: +(\S+)")
    assert sample.value == sample.metrics["bw"] == pytest.approx(mib * 2**20)
    assert not list(data.iterdir()) and not bench.notes


@pytest.mark.parametrize(
    "args",
    [
        "cpu --events=50",
        "memory --memory-total-size=64M",
        "threads --events=20",
        "mutex --mutex-locks=2000 --threads=2",
    ],
)
def test_the_other_built_in_tests(bench, args):
    sample = bench.measure(kind="sysbench", args=f"{args} --percentile=99", metric="latency.mean")
    events = printed(bench, sample, r"number of events: +(\d+)")
    assert sample.metrics["events"] == pytest.approx(events / printed(bench, sample, r"total time: +(\S+)s"))
    assert sample.value == pytest.approx(printed(bench, sample, r"sum: +(\S+)") * 1e6 / events)
    assert bench.benchmark.metric.better == "lower"


def test_a_script_of_the_users_and_a_window(bench):
    bench.write(
        "slows.lua",
        """
        ffi.cdef("int usleep(int);")
        function event() n = (n or 0) + 1; ffi.C.usleep(n <= 300 and 100 or 50000) end
        """,
    )
    sample = bench.measure(kind="sysbench", args="slows.lua --time=3", files="slows.lua", window=1)
    assert 5 < sample.value < 25
    assert sample.metrics["latency.min"] > 4e7


def test_a_run_that_ends_before_its_window_is_no_sample(bench):
    with pytest.raises(CommitError, match="no window"):
        bench.measure(kind="sysbench", args="memory --memory-total-size=64M --time=60", window=10)


def test_oltp(bench, postgres):
    server = "--db-driver=pgsql --pgsql-host=$PGHOST --pgsql-user=test --pgsql-db=postgres"
    args = f"--test=oltp --oltp-table-size=100 {server} --time=2 --rate=40"
    for _ in range(2):  # the second `prepare` works only after a `cleanup`
        sample = bench.measure(kind="sysbench", args=args, env=postgres, window=1)
        args = args.replace("--time=2", "--time=1")
        assert sample.value == pytest.approx(printed(bench, sample, r"transactions: .*\((\S+)"), rel=0.01)
        assert sample.metrics["queries"] == pytest.approx(20 * sample.value, rel=0.2)


def test_a_failed_prepare_gives_the_cause(bench):
    with pytest.raises(CommitError, match=r"prepare failed: FATAL: .*"):
        bench.measure(kind="sysbench", args=f"oltp_insert --db-driver=pgsql --pgsql-host='{bench.folder}'")


@pytest.mark.parametrize(
    ("args", "old"),
    [
        ("cpu --threads=4 --time=60", "--test=cpu --max-time=60 --max-requests=0 --num-threads=4"),
        ("cpu --events=5", "--test=cpu --max-requests=5"),
        (
            "oltp_read_only --table_size=9 --events=5",
            "--test=oltp --oltp-table-size=9 --max-requests=5 --oltp-read-only=on",
        ),
    ],
)
def test_new_names_for_an_old_version(args, old):
    assert read_arguments(args.split()).argv("run", major=0) == ["sysbench", *old.split(), "run"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"args": "--threads 4 cpu"}, "names 4, cpu"),
        ({"args": "fileio"}, "needs --file-test-mode"),
        ({"args": "cpu --threads=$N"}, "the variable N is not set"),
        ({"args": "cpu 'x"}, "no closing quotation"),
        ({"args": "cpu", "metric": "bw"}, "It has: events, latency.mean"),
        ({"args": "cpu --percentile=99", "metric": "latency.p95"}, "Did you mean latency.p99"),
        ({"args": "cpu --time=5", "window": 6}, "at most --time=5"),
        ({"args": "oltp_read_write", "guest": "qemu"}, "guest.packages"),
        ({"kind": "pgbench", "guest": "qemu"}, "does not have PostgreSQL"),
        ({"kind": "pgbench", "metric": "tps"}, "It has: transactions, latency.mean"),
        ({"kind": "pgbench", "args": "-t 100", "window": 5}, "give -T"),
    ],
)
def test_a_slip_is_named_before_anything_is_built(bench, keys, message):
    with pytest.raises(UsageError) as raised:
        bench.configure(**{"kind": "sysbench", **keys})
    assert message in f"{raised.value} {raised.value.hint}"


@pytest.mark.parametrize(
    "start", ["$ sysbench", "/usr/bin/sysbench", "ann@pc:~$ sudo ./sysbench", "[root@pc bin]# time sysbench"]
)
def test_a_pasted_command_line(bench, start):
    args = f"{start} --test=cpu \u2013max-requests=20 --init-rng=on --seed-rng=7 --debug=on run"
    sample = bench.measure(kind="sysbench", args=args)
    assert printed(bench, sample, r"number of events: +(\d+)") == 20
    assert printed(bench, sample, r"from seed \((\d+)") == 7
    assert bench.benchmark.title.startswith("sysbench --test=cpu")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("cpu --thread=4", "invalid option: --thread.* Did you mean --threads"),
        ("cpu --time=1m", "Invalid value for the 'time' option"),
        ("oltp_read_write --table-sise=5", "Did you mean --table-size"),
        ("nosuch", "no test 'nosuch'"),
        ("fileoi", "no test 'fileoi' Did you mean fileio"),
        ("fileio --file-test-mode=randrw", "cannot be 'randrw' It takes seqwr"),
        ("cpu --verbosity=0", "prints no report"),
    ],
)
def test_sysbench_is_asked_about_its_arguments(bench, args, message):
    bench.configure(kind="sysbench", args=args)
    with pytest.raises(UsageError) as raised:
        bench.benchmark.check()
    assert re.search(message, f"{raised.value} {raised.value.hint}")


@pytest.mark.parametrize(
    "args",
    [
        f"{FILEIO} --file-extra-flags=direct,sync --file-io-mode=fastmmap --init-rng=on",
        "--test=oltp --oltp-test-mode=complex --oltp-dist-type=uniform --mysql-table-engine=innodb "
        "--oltp-point-selects=5 --oltp-skip-trx=on --rand-init=on --mysql-socket=$BISECTPERF_SCRATCH/s",
        "--test=oltp --oltp-test-mode=simple",
        "mine.lua --anything",
    ],
)
def test_what_may_run_in_the_guest_is_not_refused(bench, args):
    bench.configure(kind="sysbench", args=args)
    assert bench.benchmark.check() is None


@pytest.mark.parametrize(
    ("kind", "args", "seconds"),
    [
        ("sysbench", "cpu", 10),
        ("sysbench", "--test=cpu --max-time=60", 60),
        ("sysbench", "cpu --time=0 --events=5", None),
        ("sysbench", "mutex", None),
        ("pgbench", "$ /usr/bin/pgbench -nT30", 30),
        ("pgbench", "-t 30", None),
    ],
)
def test_how_long_a_run_should_take(bench, kind, args, seconds):
    bench.configure(kind=kind, args=args)
    assert bench.benchmark.expected_s == seconds


def test_pgbench_with_and_without_a_window(bench, postgres):
    sample = bench.measure(kind="pgbench", args="-c 2 -S -t 50", prepare="-s 1", env=postgres)
    assert sample.value == printed(bench, sample, r"tps = (\S+)")
    assert sample.metrics["latency.mean"] == printed(bench, sample, r"latency average = (\S+)") * 1e6
    bench.write("slows.sql", "\\set n :n + 1\n\\if :n > 300\nSELECT pg_sleep(0.05);\n\\endif")
    args = "-T 3 -D n=0 -f $BISECTPERF_FILES/slows.sql"
    sample = bench.measure(kind="pgbench", args=args, files="slows.sql", env=postgres, window=1)
    assert 5 < sample.value < 25 < sample.metrics["whole.transactions"]


def test_an_aborted_pgbench_is_no_sample(bench, postgres):
    bench.write("fails.sql", "\\set n :n - 1\nSELECT 1 / :n;")
    with pytest.raises(CommitError, match=r"aborted.*division by zero"):
        bench.measure(kind="pgbench", args=f"-n -D n=5 -f '{bench.folder}/fails.sql'", env=postgres)
