"""A command's value: whole numbers as tools print them, and never a wrong order."""

import re
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.bench import BadOutput
from bisectperf.bench.find_value import read_metric_command, read_value
from bisectperf.errors import CommitError, UsageError
from bisectperf.system.process import Result


def read(text, pattern=""):
    return read_value(Result(0, text.encode()), pattern).number


WHOLE = {
    "2.5e3": 2500,
    "-0.5": -0.5,
    "\u22120.5": -0.5,
    "+.5": 0.5,
    "5.": 5,
    "0": 0,
    "1.234": 1.234,
    "1.2E-05": 1.2e-5,
    "1,234,567": 1234567,
    "1,100.0": 1100,
    "12,34,567": 1234567,
    "1.234,5": 1234.5,
    "1.234.567": 1234567,
    "0,987": 0.987,
    "12,5": 12.5,
    "1'234'567.5": 1234567.5,
    "1\u202f234,5": 1234.5,
    "1\u2009234": 1234,
    "1_000": 1000,
    "1m2.5s": 62.5,
    "0m1,234s": 1.234,
    "1m 2.50s": 62.5,
    "1min 2.345s": 62.345,
    "1h2m": 3720,
    "1s 200ms": 1.2,
    "0:01.25elapsed": 1.25,
    "1:02:03": 3723,
    "12 ms": 0.012,
    "7\u00b5s": 7e-6,
    "3 usecs/op": 3e-6,
    "1.2 Seconds": 1.2,
    "64.4k": 64400,
    "1.5 Mops/s": 1.5e6,
    "1200 req/s": 1200,
    "2 GHz": 2e9,
    "1.1 GB/s": 1.1e9,
    "1,1 GB/s": 1.1e9,
    "2KiB": 2048,
    "1.5MiB/s": 1.5 * 2**20,
    "940 Mbits/sec": 117.5e6,
    "8 Gbps": 1e9,
}


@pytest.mark.parametrize(("text", "value"), WHOLE.items())
def test_a_whole_number(text, value):
    assert read(f"1\n {text} \r\n\n") == value
    assert read(f"\x1b[1m{text}\x1b[0m") == value
    assert read_metric_command(Result(0, text.encode())) == value
    assert read(f"result: {text}\ndone", r"result: (.*)") == value


@pytest.mark.parametrize(
    ("text", "pattern", "value"),
    [
        ("ops: 1\nops: 7 per s\ndone", r"^ops: (\d+)", 7),
        ("copied, 1.5 s, 800 MB/s", r"([0-9.]+) MB/s", 800),
        ("took 12 ms", r"took (\d+) ms", 12),
        ("took 12 ms\nall took 5 s", r"^took (\d+) ms", 12),
        ("took 12 ms\nwrote 5 MB", r"(\d+) ms", 12),
        ("12 hits\ntook 5 s", r"(\d+) h", 12),
        ("IOPS=64.4k, 7 jobs\n5", r"([\d.]+)k", 64.4),
        ("took 5m", r"took (\d+)m", 5),
        ("940 Mbits/sec", r"(\S+) Mbits/sec", 940),
        ("hit 73.5%", r"hit (.*)", 73.5),
        ("100,200,300", r"^\d+,(\d+),", 200),
        ("64,123.5", r",([\d.]+)$", 123.5),
        ("read,64,123", r"(\d+)$", 123),
        ("12.5,13.5", r"([\d.]+)$", 13.5),
        ("cpu0:12", r"(\d+)$", 12),
        ("4:12", r"4:(\d+)", 12),
        ("size-12", r"(\d+)", 12),
        ("5 +-0.5", r"([\d.]+)$", 0.5),
        ("ops.....123", r"(\d+)", 123),
        ("p99 12", r"p(\d+)", 99),
        ("thread 4 567 ops", r"(\d+) ops", 567),
        ("16 512 MB/s", r"\d+ (\d+) MB/s", 512),
        ("Latency 1.20s 350.00ms", r"Latency (\S+)", 1.2),
        ("Latency 12ms 300us", r"Latency (\S+)", 0.012),
    ],
)
def test_a_pattern_that_takes_a_whole_number_keeps_its_value(text, pattern, value):
    assert read(text, pattern) == value


@pytest.mark.parametrize(
    ("text", "pattern", "value"),
    [
        ("rate: 1,100.0 ops/s", r"([0-9.]+) ops/s", 1100),
        ("rate: 1,100.0 ops/s", r"rate: ([0-9.]+)", 1100),
        ("rate: 1,100.0 ops/s", r"rate: ([0-9.]+) ops/s", 1100),
        ("rate: 1.1k ops/s", r"rate: ([0-9.]+) ops/s", 1100),
        ("rate: 1 100 ops/s", r"rate: ([0-9 ]+)", 1100),
        ("count 1,234,567, done", r"count (\d+),", 1234567),
        ("1,234 faults\n1,234,567 cycles", r"([\d,]+) faults", 1234),
        ("took 12.7 ms", r"(\d+) ms", 12.7),
        ("took 1.2 s", r"took (\d+) ms", 1200),
        ("took 1m2s", r"took (\d+)ms", 62000),
        ("rate 1.2e+06", r"([\d.]+)", 1.2e6),
        ("delta -5", r"(\d+)", -5),
        ("real\t1m2.500s", r"real.*m([0-9.]+)s", 62.5),
        ("real\t1m30.000s", r"real\s+(\d+)m", 1.5),
        ("0.25user 0.01system 1:01.25elapsed 99%CPU", r"([\d.]+)elapsed", 61.25),
        ("1.1 GB/s", r"([0-9.]+) [MG]B/s", 1.1e9),
        ("1.1 GB/s", r"([0-9.]+) MB/s", 1100),
        ("1.1 GB/s", r"([0-9.]+) [kM]B/s", 1.1e9),
        ("1.1\x1b[0m GB/s", r"^([0-9.]+)", 1.1e9),
        ("1 s, 900 MB/s\r2 s, 1.1 GB/s", r"([0-9.]+) MB/s", 1100),
        ("2 kwidgets/s", r"([0-9.]+) k?widgets/s", 2000),
    ],
)
def test_a_piece_leads_to_the_whole_number(text, pattern, value):
    assert read(text, pattern) == value


@pytest.mark.parametrize(
    ("text", "pattern", "message"),
    [
        ("1,234", "", "may be 1234 or 1.234.*LC_ALL"),
        ("rate: 1,234 ops", r"(\d+) ops", "may be 1234 or 1.234"),
        (" 1.234 faults\n 1.234.567 cycles", r"(\S+) faults", "may be 1234 or 1.234"),
        ("5m", "", "minutes, milli or millions"),
        ("took 5m", r"took (\d+)", "minutes, milli or millions"),
        ("1 234", "", "one number or several"),
        ("rate: 1 100 ops/s", r"(\d+) ops/s", "one number or several"),
        ("rate: 1 100 ops/s", r"rate: (\d+)", "one number or several"),
        ("100,200,300", r"(\d+)$", "one number or several"),
        ("at 4:12", r"(\d+)$", "a time or two numbers"),
        ("write: 800 MB/s\nread: 1.1 GB/s", r"([0-9.]+) MB/s", "misses 'read: 1.1 GB/s'.*earlier 'write"),
        ("after 5 s", r"(\d+) ms", "misses 'after 5 s'"),
        ("delta: -5", r"delta: (\d+)", "misses 'delta: -5'"),
        ("real 2.5s", r"real (?:(\d+)m)?([\d.]+)s", "not with its first group"),
    ],
)
def test_doubt_is_the_users_to_settle(text, pattern, message):
    with pytest.raises(UsageError) as raised:
        read(text, pattern)
    assert re.search(message, f"{raised.value} {raised.value.hint}")


@pytest.mark.parametrize(
    "text",
    [
        *("", "nan", "inf", "3 errors", "5.10.3", "2024-01-02", "3d5f"),
        *("1e999", "1.79769e+308", "-3.40282e+38", "2.22507e-308", "18446744073709551615", "2147483647 ns"),
    ],
)
def test_what_is_no_measurement_is_a_failed_run(text):
    for output, pattern in ((text, ""), (f"min: {text}", "min: (.*)"), ("done", r"ops: (\d+)")):
        with pytest.raises(BadOutput):
            read(output, pattern)


def scaled(value, step, units):
    power = max(power for power in range(len(units)) if value >= step**power)
    return f"{value / step**power:.1f}{units[power]}"


PRINTERS = [
    lambda value: f"{value:,.1f} ops/s",
    lambda value: f"{value:_} ops/s".replace("_", "\u202f"),
    lambda value: f"{value:g} ops/s",
    lambda value: f"{value // 60}m{value % 60:.3f}s",
    lambda value: f"{value // 3600}:{value // 60 % 60:02}:{value % 60:02}",
    lambda value: scaled(value, 1000, [" B/s", " kB/s", " MB/s"]),
    lambda value: scaled(value, 1024, ["B/s", "KiB/s", "MiB/s"]),
    lambda value: scaled(value, 1000, [" bits/sec", " Kbits/sec", " Mbits/sec"]),
    lambda value: scaled(value, 1000, [" us", " ms", " s"]),
    lambda value: scaled(value, 1000, ["", "k", "M"]),
]
GROUPS = [r"(\d+)", r"([0-9.]+)", r"([0-9.,]+)", r"(\S+)", r"(\d+\.\d+)", r"([\d.]+ ?[kM]?)"]
ENDS = ["", "$", " ops/s", "s", " ?ms", r"\s*s", " kB/s", " [kM]?B/s", "KiB", r" \w+", "k", " Kbits", "bits"]


@given(
    st.sampled_from(PRINTERS),
    st.tuples(*map(st.sampled_from, (["", "time: ", ".*", "time.*m"], GROUPS, ENDS))).map("".join),
    st.integers(0, 6).flatmap(lambda power: st.integers(10**power, 10 ** (power + 1))),
    st.integers(2, 20),
)
def test_no_pattern_gives_a_wrong_order(printer, pattern, small, factor):
    try:
        less, more = (read(f"time: {printer(value)}", pattern) for value in (small, small * factor))
    except (BadOutput, UsageError):
        return
    assert more / less == pytest.approx(factor, rel=0.11)


def test_the_real_time_and_dd():
    def run(script):
        done = subprocess.run(["bash", "-c", script], capture_output=True, env={"PATH": "/usr/bin:/bin"})
        return Result(done.returncode, done.stdout, done.stderr)

    assert 0.2 <= read_value(run("time sleep 0.2"), r"real\s+(\S+)").number < 30
    for size in ("1", "1M"):
        copied = run(f"dd if=/dev/zero of=/dev/null bs={size} count=200")
        amount, seconds, rate = (
            read_value(copied, one).number for one in (r"(\d+) bytes", r"(\S+) s,", r"([0-9.]+) .B/s")
        )
        assert rate == pytest.approx(amount / seconds, rel=0.1)


def test_long_output_is_read_quickly():
    began = time.monotonic()
    assert read("rate 5 MB/s\n" + "wrote 1,024 KiB in 3 ms\n" * 200_000, r"rate (\d+) MB/s") == 5
    with pytest.raises(BadOutput):
        read("1," * 2_000_000)
    assert time.monotonic() - began < 20


def test_whose_fault_it_is(bench):
    with pytest.raises(UsageError, match="ambiguous"):
        bench.measure(command="echo 1,234")
    with pytest.raises(CommitError, match="no measurement"):
        bench.measure(command="echo 1.79769e+308")
    assert not bench.samples
    assert bench.measure(command="echo 1,234", metric_command="echo 64.4k").value == 64400


@pytest.mark.parametrize("key", ["command", "metric_command"])
def test_a_syntax_error_is_found_without_a_run(bench, key):
    bench.configure(**{"command": "true", key: f"touch '{bench.folder}/ran'; echo 1"})
    bench.benchmark.check()
    assert not (bench.folder / "ran").exists()
    bench.configure(**{"command": "true", key: "echo 'open"})
    with pytest.raises(UsageError, match=f"benchmark.{key} is no valid shell command"):
        bench.benchmark.check()


def test_variables_that_double_each_other_are_refused(bench):
    env = {"V0": "x" * 8} | {f"V{number}": f"$V{number - 1}" * 2 for number in range(1, 60)}
    with pytest.raises(UsageError, match="limit of 128 KiB at V1"):
        bench.configure(command="echo 1", env=env)
    with pytest.raises(UsageError, match=r"benchmark\.directory: its variables add more"):
        bench.configure(command="echo 1", env={"V": "x" * 60_000}, directory="$V" * 50_000)
