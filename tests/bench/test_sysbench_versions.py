"""What differs between the versions of sysbench, and between its own scripts and the user's."""

from pathlib import Path

import pytest

from bisectperf.bench.tools.sysbench import text_output
from bisectperf.bench.tools.sysbench.command_line import read_arguments

OUTPUTS = Path(__file__).with_name("outputs")
INSERT = (OUTPUTS / "written-sysbench-0.5-insert.txt").read_text()


def test_a_script_of_0_5_that_never_commits_has_a_transaction_in_each_event():
    metrics = text_output.parse(INSERT)
    assert (metrics["transactions"], metrics["queries"]) == (200, 400)


@pytest.mark.parametrize("before_s", [5, 40])
def test_before_1_0_the_time_starts_anew_at_a_checkpoint(before_s):
    head, start, report = INSERT.partition("Threads started!\n")
    first = report.replace("20.0000", f"{before_s}.0000")
    metrics, length_s = text_output.read(f"{head}{start}[{before_s:4}s] Checkpoint report:{first}{report}")
    assert (metrics["events"], length_s) == (200, 20)


def test_a_write_with_its_fsync_is_one_event_in_1_1():
    text = (OUTPUTS / "written-sysbench-1.1-fileio.txt").read_text()
    assert text_output.parse(text)["events"] == 2000
    assert text_output.parse(f"Calling fsync() after each write operation.\n{text}")["events"] == 1600


def test_the_warmup_of_1_1_comes_before_the_time_and_the_window(bench):
    bench.configure(kind="sysbench", args="cpu --time=60 --warmup-time=20", window=10)
    assert "--report-checkpoints=70 " in bench.benchmark.describe()
    assert bench.benchmark.expected_s == 80


def test_memory_without_an_operation_has_only_events(bench):
    sample = bench.measure(kind="sysbench", args="memory --memory-oper=none --memory-total-size=64M")
    seconds = float(bench.text(sample.output).partition("total time:")[2].partition("s")[0])
    assert sample.value == pytest.approx(65536 / seconds)
    assert "bw" not in sample.metrics


def test_a_script_in_the_style_of_0_5_gets_its_table_size(bench):
    bench.write("oltp.lua", "function event() print('rows: ' .. (oltp_table_size or 10000)) end")
    args = "oltp.lua --oltp-table-size=77 --events=5000"
    sample = bench.measure(kind="sysbench", args=args, files="oltp.lua", metric="events")
    assert "rows: 77\n" in bench.text(sample.output)
    assert not bench.notes  # of the missing `cleanup`


@pytest.mark.parametrize(
    ("test", "option"),
    [
        ("oltp_insert", "--tables=4"),
        ("select_random_points", "--tables=4"),
        ("/usr/share/sysbench/oltp_read_write.lua", "--tables=4"),
        ("tests/include/oltp_legacy/oltp.lua", "--oltp-tables-count=4"),
        ("tests/include/oltp_legacy/select_random_points.lua", "--oltp-tables-count=4"),
    ],
)
def test_only_the_scripts_of_1_0_get_the_new_names(test, option):
    assert read_arguments([test, "--oltp-tables-count=4"]).argv("run") == ["sysbench", test, option, "run"]


@pytest.mark.parametrize(
    ("args", "old"),
    [
        ("cpu --events=0", "--test=cpu --max-time=10 --max-requests=0"),
        (
            "oltp_read_write --events=5 --rand-type=uniform --skip-trx=on",
            "--test=oltp --max-requests=5 --oltp-dist-type=uniform --oltp-skip-trx=on --oltp-read-only=off",
        ),
    ],
)
def test_an_old_version_runs_the_same_load(args, old):
    assert read_arguments(args.split()).argv("run", major=0) == ["sysbench", *old.split(), "run"]


def test_a_script_of_0_5_need_not_have_prepare_or_cleanup(bench):
    stand_in = f"""#!/bin/sh
for last; do :; done
case $last in
--version) echo sysbench 0.5 ;;
run) cat '{OUTPUTS}/written-sysbench-0.5-insert.txt' ;;
*) echo "'mine.lua' test does not have the '$last' command." >&2; exit 1 ;;
esac
"""
    bench.write("bin/sysbench", stand_in).chmod(0o755)
    sample = bench.measure(kind="sysbench", args="./mine.lua", env={"PATH": f"{bench.folder}/bin:$PATH"})
    assert sample.value == 200 and not bench.notes


def test_a_script_of_the_users_is_cleaned_up(bench):
    (data := bench.folder / "data").mkdir()
    script = "function prepare() io.open('made', 'w'):close() end\n"
    script += "function event() assert(io.open('made')):close() end\n"
    keys = {"kind": "sysbench", "args": "mine.lua --events=5000", "files": "mine.lua", "directory": str(data)}
    bench.write("mine.lua", script + "function cleanup() os.remove('made') end")
    bench.measure(**keys)
    assert not list(data.iterdir()) and not bench.notes
    bench.write("mine.lua", script + "function cleanup() error('it is stuck') end")
    bench.measure(**keys)
    assert "it is stuck" in bench.notes[0]


def test_a_slow_oltp_run_gives_the_rate_that_it_printed():
    """Its total time leaves out the start of the threads, and the printed rate does not."""
    text = (OUTPUTS / "sysbench-oltp-emulated.txt").read_text()
    assert text_output.read(text)[0]["transactions"] == pytest.approx(28.44)
