"""Which runs of pgbench count, and with which figure, in its old and new versions."""

from pathlib import Path

import pytest

from bisectperf.bench import BadOutput, saved_output
from bisectperf.bench.tools import databases
from bisectperf.errors import CommitError, UsageError

OLD_REPORT = (Path(__file__).with_name("outputs") / "written-pgbench-10.txt").read_text()


def measure_old(bench, errors="", **keys):
    """Measures a stand-in for pgbench 10, which prints `errors` and the report, and exits with 0."""
    bench.write(
        "bin/pgbench", f"#!/bin/sh\ncat >&2 <<END\n{errors}\nEND\ncat <<END\n{OLD_REPORT}END\n"
    ).chmod(0o755)
    return bench.measure(kind="pgbench", env={"PATH": f"{bench.folder}/bin:$PATH"}, **keys)


@pytest.mark.parametrize("nan", ["-nan", "nan"])
def test_a_stall_counts_in_the_window_of_an_old_version(bench, nan):
    progress = [
        "progress: 1.0 s, 300.0 tps, lat 3.000 ms stddev 1.000",
        f"progress: 2.0 s, 0.0 tps, lat {nan} ms stddev {nan}",
        "progress: 3.0 s, 300.0 tps, lat 7.000 ms stddev 1.000",
        f"progress: 4.0 s, 0.0 tps, lat {nan} ms stddev {nan}",
    ]
    sample = measure_old(bench, "\n".join(progress), args="-T 4", window=3)
    assert (sample.value, sample.metrics["latency.mean"]) == pytest.approx((100, 7e6))


@pytest.mark.parametrize(("args", "rate"), [("-S", 200), ("-S -C", 150), ("-nCS", 150), ("--connect", 150)])
def test_an_old_version_counts_the_time_to_connect_only_if_it_reconnects(bench, args, rate):
    assert measure_old(bench, args=f"{args} -T 4").value == rate


@pytest.mark.parametrize(
    "error",
    [
        "invalid socket: no connection",
        "select() failed: Bad file descriptor",
        'could not open logfile "a.1": full',
    ],
)
def test_an_old_version_that_lost_a_thread_gives_no_sample(bench, error):
    with pytest.raises(CommitError, match="pgbench failed"):
        measure_old(bench, error, args="-T 4 -c 2 -j 2")


def test_a_script_needs_none_of_pgbenchs_tables(bench, postgres):
    bench.write("one.sql", "SELECT 1;")
    args = "-t 5 -f $BISECTPERF_FILES/one.sql template1"
    sample = bench.measure(kind="pgbench", args=args, files="one.sql", env=postgres)
    assert "pgbench: error" in bench.text(sample.output)
    assert f"tps = {sample.value:.6f} " in bench.text(sample.output)


@pytest.mark.parametrize("label", ["", "detail: "])  # before and since version 15
def test_an_ignored_error_hides_no_other(label):
    error = "pgbench: error: ERROR:  no such table\n"
    ignored = f"{error}HINT:  Make one.\npgbench: {label}(ignoring this error and continuing anyway)\n"
    assert saved_output.parse(ignored + OLD_REPORT)[1]["transactions"] == 200
    for text in (error + ignored, ignored + error):
        with pytest.raises(BadOutput, match="no such table"):
            saved_output.parse(text + OLD_REPORT)


def test_failed_transactions_are_left_out_of_the_rate(bench, postgres):
    fail = "DO 'BEGIN RAISE serialization_failure; END';"
    bench.write("half.sql", f"\\set n :n + 1\n\\if :n % 2\n{fail}\n\\endif")
    args = "-n -t 10 -D n=0 --verbose-errors -f $BISECTPERF_FILES/half.sql"
    sample = bench.measure(kind="pgbench", args=args, files="half.sql", env=postgres)
    assert "processed: 5/10" in bench.text(sample.output)
    assert f"tps = {sample.value:.6f} " in bench.text(sample.output)


@pytest.mark.parametrize("args", ["-lT30", "-T 600 -c 2 -T 30"])
def test_the_duration_is_read_as_pgbench_reads_it(bench, args):
    bench.configure(kind="pgbench", args=args)
    assert bench.benchmark.expected_s == 30


def test_progress_reports_among_other_flags_do_not_widen_the_windows_steps(bench):
    with pytest.raises(UsageError, match="progress reports"):
        bench.configure(kind="pgbench", args="-T 60 -SP20", window=5)


@pytest.mark.parametrize("name", ["PGHOST", "PGUSER", "PGDATABASE", "PGPORT"])
def test_an_empty_variable_leaves_the_database_at_its_default(name):
    assert databases.for_pgbench(["-S"], {name: ""}) == databases.for_pgbench(["-S"], {})
