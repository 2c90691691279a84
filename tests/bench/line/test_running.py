"""Lines that really run, on this host."""

import json
import re
import shlex

import pytest

from bisectperf import config
from bisectperf.bench.line.c_program import CProgram
from bisectperf.bench.line.settings import LineSettings
from bisectperf.errors import CommitError, UsageError
from bisectperf.measure.suite import benchmark_of
from bisectperf.system import known_folders
from bisectperf.system.arch import of_this_host
from bisectperf.system.machine import Machine
from tests.bench.tools import output_checks
from tests.support.other_hosts import put_on_path

REPRO = """\
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include "repro.h"
int main(int argc, char **argv) { printf("%g\\n", sqrt(atof(argv[1])) * FACTOR); }
"""


def for_guest(bench, line, guest=None, **keys):
    overrides = {"guest": guest or {"kind": "qemu"}, "benchmark": {"line": line, **keys}}
    return benchmark_of(config.load(None, overrides, bench.folder))


def test_a_line_without_a_number_is_timed(bench):
    sample = bench.measure(line="$ sleep 0.2; dd if=/dev/zero of=/dev/null bs=1 count=300000")
    times = sample.metrics
    assert times.keys() >= {"time.elapsed", "time.user", "time.sys"}
    assert 0 < times["time.user"] + times["time.sys"] < times["time.elapsed"] - 0.15 < sample.seconds
    assert sample.value == times["time.elapsed"]


def test_a_line_gives_its_number_or_that_of_a_pattern(bench):
    assert bench.measure(line="N=3 sh -c 'echo hello; echo ${N}k'").value == 3000
    assert bench.measure(line="echo 7 apples", pattern=r"(\d+) apples").value == 7
    sample = bench.measure(line="echo 7", metric="time.elapsed")
    assert sample.value == sample.metrics["time.elapsed"] and sample.metrics["value"] == 7


@pytest.mark.parametrize(
    "line",
    [
        "sleep 0.5; time sleep 0.1",
        "$ echo rate: 5 ops/s; sleep 0.5\n$ time sleep 0.05 | sleep 0.1\n$ sync",
        "time { sleep 0.05; sleep 0.05; } && sleep 0.5",
        "for i in 1 2; do sleep 0.25; /usr/bin/time -p sleep 0.05; done",
        "sleep 0.5; time for i in 1 2; do sleep 0.1 & done",
        "sh -c 'sleep 0.5; time sleep 0.1'",
    ],
)
def test_time_marks_what_is_timed(bench, line):
    sample = bench.measure(line=line)
    assert 0.1 <= sample.value == sample.metrics["time.elapsed"] <= sample.metrics["whole.time.elapsed"] - 0.5


def test_a_command_may_read_what_time_prints(bench):
    assert bench.measure(line="(time sleep 0.1) 2>&1 | awk '/real/ { print $2 }'").metrics["value"] >= 0.1


@pytest.mark.parametrize(
    "line",
    [
        "perf stat -r 2 -- hackbench 1 thread 30",
        "sh -c 'sync; hackbench -g 1 -l $((2**4)) | tee log'",
        "n=4; hackbench -g 1 -l $((n**2))",
    ],
)
def test_a_known_tool_is_read_behind_another_program(bench, line):
    sample = bench.measure(line=line)
    assert sample.value == sample.metrics["time.total"] and bench.benchmark.metric.name == "time.total"


def test_a_known_tool_is_read_inside_a_script(bench):
    bench.write("b.sh", "sysbench cpu --events=20 run\n")
    sample = bench.measure(line="b.sh")
    assert sample.value == sample.metrics["events"]


def test_a_tool_that_a_script_runs_twice_is_timed_only_if_its_work_is_set(bench):
    bench.write("b.sh", 'for i in 1 2; do "$@"; done\n')
    assert bench.measure(line="b.sh hackbench -g 1 -l 20").value > 0
    with pytest.raises(UsageError, match="runs stress-ng and its result is not in the output"):
        bench.measure(line="b.sh stress-ng --yield 1 -t 1 --metrics-brief")


@pytest.mark.parametrize(
    ("line", "is_as_written"),
    [
        ("perf stat hackbench -g 1", True),
        ("perf stat -r 5 hackbench -g 1", False),
        ("perf stat hackbench 1 thread 30", False),
        ("sh -c 'sync; hackbench'", False),
    ],
)
def test_whether_earlier_times_of_the_whole_line_still_compare(line, is_as_written):
    assert LineSettings(kind="line", line=line).runs_as_written == is_as_written


def test_a_pattern_hides_no_error_of_a_known_tool(bench):
    report = bench.write("report.txt", output_checks.sample("wrk-404.txt"))
    with pytest.raises(CommitError, match="requests with an error"):
        bench.measure(line="cat report.txt", pattern=r"Requests/sec: +(\S+)")
    report.write_text(output_checks.sample("wrk.txt"))
    assert bench.measure(line="sed /Requests/d report.txt", pattern=r"(\d+) requests in").value > 0


def test_a_status_at_the_end_is_not_the_result(bench):
    assert bench.measure(line="echo 51 ops/s; echo $?").value == 51


def test_a_tool_whose_result_is_hidden_is_not_timed(bench):
    sample = bench.measure(line="hyperfine -N -r 2 'sleep 0.01' 2> log | tail -n 1")
    assert 0.01 <= sample.value == sample.metrics["time.mean"]
    with pytest.raises(UsageError, match="runs hyperfine and its result is not in the output"):
        bench.measure(line="hyperfine -N -r 2 true > log; sync")


def test_a_label_can_be_named_as_the_metric(bench):
    assert bench.measure(line="echo reads=5 writes=6; echo done", metric="reads").value == 5
    with pytest.raises(CommitError, match=r"has no raeds.*it has .*reads"):
        bench.measure(line="echo reads=5 writes=6", metric="raeds")


def test_timeout_may_end_a_program_that_prints_its_result(bench):
    assert bench.measure(line="timeout 0.2 sh -c 'echo 7 ops/s so far; sleep 9'").value == 7
    for line in ("timeout 0.1 sleep 9", "timeout 0.1 sleep 9 | cat"):
        with pytest.raises(CommitError, match="its time says nothing"):
            bench.measure(line=line)


def test_a_server_listens_in_its_clients_namespace(bench):
    benchmark = for_guest(bench, "ip netns add a; ip netns exec a iperf3 -c 127.0.0.1")
    assert re.search(r"netns add a\n(?s:.*)\nip netns exec a env iperf3 -s", benchmark.describe())
    with pytest.raises(UsageError, match="from a network namespace, and starts no server"):
        for_guest(bench, "ip netns exec a iperf3 -c 192.0.2.9")


def test_a_failure_is_not_timed(bench):
    with pytest.raises(CommitError, match="no luck"):
        bench.measure(line="echo no luck >&2; false")


def test_without_nanoseconds_the_uptime_serves(bench, monkeypatch):
    put_on_path(bench.folder / "bin", monkeypatch, date="echo 1700000000.%N")
    sample = bench.measure(line="sleep 0.1")
    assert 0.09 <= sample.value <= sample.seconds + 0.02


def test_what_only_bash_knows_runs_in_bash(bench):
    assert bench.measure(line="for i in {1..5}; do echo; done | wc -l").value == 5


def test_a_c_file_is_compiled_once(bench):
    bench.write("my repro.c", REPRO)
    bench.write("repro.h", "#define FACTOR 2\n")
    assert bench.measure(line="taskset 1 'my repro.c' 400").value == 40
    (program,) = known_folders.cache_folder("programs").iterdir()
    made = program.stat().st_mtime_ns
    assert bench.measure(line="./'my repro.c' 100").value == 20 and program.stat().st_mtime_ns == made
    bench.write("repro.h", "#define FACTOR 3\n")
    assert bench.measure(line="'my repro.c' 100").value == 30


def test_the_flags_of_a_c_file(bench):
    bench.write("a.c", '// gcc -O2 -DN=4 -o a a.c\n#include <stdio.h>\nint main() { printf("%d\\n", N); }')
    assert bench.measure(line="a.c").value == 4
    assert bench.measure(line="a.c", cflags="-DN=5").value == 5
    with pytest.raises(UsageError, match=r"a\.c does not compile: (?s:.*)undeclared"):
        for_guest(bench, "a.c", cflags="").check()


@pytest.mark.parametrize(
    ("comment", "flags"),
    [
        (
            "gcc -Wall -g -Ofast -fno-builtin -m32 -march=native -o a a.c",
            "-Ofast -fno-builtin -m32 -march=native",
        ),
        ("`gcc -O2 a.c -luring`.", "-O2 -luring"),
        ("gcc a.c -O2 \\\n * -fno-inline && ./a.out -m 4 -n 5", "-O2 -fno-inline"),
    ],
)
def test_no_flag_of_a_comment_is_lost(bench, comment, flags):
    source = bench.write("a.c", f"/* {comment} */")
    assert CProgram(source, [], None, of_this_host()).flags == [*flags.split(), "-pthread", "-lm"]


@pytest.mark.parametrize("flag", ["-fplugin=x", "-fprofile-use", "-Wl,-z,now", "-I../include", "-nostdlib"])
def test_a_flag_that_is_not_taken_from_a_comment_is_refused(bench, flag):
    bench.write("a.c", f"// gcc -O2 {flag} a.c\n")
    with pytest.raises(UsageError, match=f"compiles it with {re.escape(flag)}, which"):
        for_guest(bench, "a.c")
    for_guest(bench, "a.c", cflags="-O2")


def test_a_script_need_not_be_executable(bench):
    bench.write("b.sh", "#!/bin/bash\necho $((${#BASH_VERSION} ? $1 : 0))\n")
    assert bench.measure(line="b.sh 9").value == 9
    bench.write("b.sh", "#!/bin/sh\r\necho 1\r\n")
    with pytest.raises(UsageError, match="line ends of Windows"):
        for_guest(bench, "./b.sh").check()


def test_a_fio_line_gives_what_fio_printed(bench):
    line = "$ sudo N=3 taskset 1 fio --name=a --rw=randread \\\n --size=${N}m --numjobs=$(nproc) | tee log"
    sample = bench.measure(line=line)
    (job,) = json.JSONDecoder().raw_decode(bench.text(sample.output))[0]["jobs"][:1]
    assert job["read"]["io_kbytes"] == 3072 and sample.value >= job["read"]["iops"] * 0.999
    assert sample.value == sample.metrics["iops"] and sample.metrics["time.elapsed"] > 0


def test_a_fio_line_with_a_job_file(bench):
    bench.write("jobs/two.fio", "[one]\nrw=read\n[two]\nrw=write\n")
    sample = bench.measure(line="fio --size=1m --section=two jobs/two.fio")
    assert sample.metrics["write.iops"] > 0 and "read.iops" not in sample.metrics
    with pytest.raises(UsageError, match=r"job file gone\.fio, and there is no such file"):
        bench.configure(line="fio gone.fio")


def test_a_sysbench_line(bench):
    sample = bench.measure(line="/opt/theirs/sysbench cpu --threads=$(nproc) --events=20 run")
    assert re.search(r"total number of events: +20\b", bench.text(sample.output))
    assert bench.benchmark.metric.name == "events" and sample.value == sample.metrics["events"]


def test_a_pgbench_line_never_drops_tables_on_a_real_machine_unasked(bench, postgres):
    bench.write("one.sql", "select 1;\n")
    variables = " ".join(f"{name}={value}" for name, value in postgres.items())
    sample = bench.measure(line=f"{variables} pgbench -n -f one.sql -t 5")
    assert f"tps = {sample.value:.6f}" in bench.text(sample.output)
    assert bench.benchmark._inner._inner._settings.prepare is None


def test_a_network_tool_gets_its_server_and_leaves_none(bench):
    sample = bench.measure(line="iperf3 -c localhost -n 5M", runs=2)
    report = json.JSONDecoder().raw_decode(bench.text(sample.output))[0]
    assert sample.value == pytest.approx(report["end"]["sum_received"]["bits_per_second"] / 8)
    port = report["start"]["connecting_to"]["port"]
    with open("/proc/net/tcp") as sockets:  # noqa: PTH123
        assert not re.search(f":{port:04X} [0:]+ 0A", sockets.read())


def test_another_host_is_never_contacted_unasked(bench):
    with pytest.raises(UsageError, match=r"would connect to 192\.0\.2\.9"):
        bench.configure(line="iperf3 -c 192.0.2.9")
    assert for_guest(bench, "iperf3 -c 192.0.2.9").requirements.peer
    assert not for_guest(bench, "iperf3 -c 127.0.0.1").requirements.peer


@pytest.mark.parametrize(
    "line",
    [
        "dd if=/dev/zero of=/dev/sdzz",
        "mkfs.ext4 /dev/sdzz && hackbench",
        "fio --name=a --rw=write --filename=/dev/sdzz",
    ],
)
def test_a_disk_in_a_line_is_not_written_on_a_real_machine(bench, line):
    with pytest.raises(UsageError, match="would write to /dev/sdzz"):
        bench.configure(line=line)
    assert for_guest(bench, line).requirements.devices == ("/dev/sdzz",)


@pytest.mark.parametrize("word", ["of=/dev/absent/lv1", "$DISK", "${X:-/dev/absent/lv1}", "/dev/absent/lv$n"])
def test_the_machine_tells_which_paths_of_a_line_are_disks(bench, tmp_path, monkeypatch, word):
    (tmp_path / "dev/absent").mkdir(parents=True)
    for name in ("absent/lv1", "nullb0"):
        (tmp_path / "dev" / name).touch()
    check = Machine.check

    def with_files_as_disks(machine, script, what, **options):
        if what == "looking for block devices":
            script = script.replace("! -b", "! -f").replace(" /dev/", f" {shlex.quote(str(tmp_path))}/dev/")
        return check(machine, script, what, **options)

    monkeypatch.setattr(Machine, "check", with_files_as_disks)
    keys = {"line": f"true {word}; echo 1", "env": {"DISK": "/dev/absent/lv1"}}
    with pytest.raises(UsageError, match=r"would write to .*/dev/absent/lv1"):
        bench.measure(**keys)
    assert bench.measure(**keys, may_destroy="/dev/absent/lv1").value == 1
    assert bench.measure(line="true if=/dev/absent/lv1 /dev/nullb0 /dev/urandom; echo 1").value == 1
    assert not for_guest(bench, **keys).requirements.devices


def test_what_a_guest_gets_for_a_line(bench):
    bench.write("b.sh", "#!/bin/bash\nipset list; cat /sys/kernel/debug/x; python3 -V\n")
    benchmark = for_guest(bench, "numactl -C 1 ./b.sh")
    needs = benchmark.requirements
    assert set(needs.plain_programs) == {"numactl", "bash"} and "ipset" in needs.optional_programs
    assert {"NUMA", "IP_SET", "DEBUG_FS"} <= needs.kconfig.keys() and needs.mounts
    assert (needs.packages, needs.cpus) == (("python3",), 2) and "file b.sh" in benchmark.fingerprint()
    assert for_guest(bench, "pgbench -S -T 5").requirements.packages == ("postgresql",)
    assert for_guest(bench, "sysbench oltp_read_only run").requirements.packages == ("mariadb-server",)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("./gone 5", r"runs \./gone, and there is no such file"),
        ("gone.c", r"runs gone\.c, and there is no such file"),
        ("sh gone.sh", r"runs gone\.sh, and there is no such file"),
        ("for i in 1 2; do hackbench; done", "its output would not be read"),
        ("cd /mnt && fio --name=a --size=1m", "has a cd"),
        ("for i in 1; echo", "no valid shell command"),
    ],
)
def test_mistakes_show_before_any_build(bench, line, cause):
    with pytest.raises(UsageError, match=cause):
        for_guest(bench, line).check()
