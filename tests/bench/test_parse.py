"""`parse`: saved outputs give their figures, and damaged ones never give a wrong figure."""

import json
import quopri
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisectperf.bench import BadOutput, saved_output
from bisectperf.bench.tools.sysbench import text_output
from tests.support.program import bisectperf

OUTPUTS = Path(__file__).with_name("outputs")
MIB = 2**20
_OLD_FIO = {"iops": 2500, "write.bw": 20_480_000, "write.clat.mean": 395_500, "write.clat.p99": 7e6}
_FILEIO = {"bw": 25 * MIB, "read.iops": 960, "fsyncs": 400, "latency.mean": 5e5, "latency.p95": 2e6}
EXPECTED = {
    "fio.json": {"read.iops": 699.3007, "bw": 2864335 + 2868427, "write.clat.p99": 24704},
    "fio-groups.txt": {
        "group0.read.iops": 697 + 699,
        "group0.write.bw": (2792 + 2801) * 1024,
        "group1.write.iops": 12001 / 1.001,
        "group1.write.clat.p99": 748,
    },
    "fio-terse.txt": {"iops": 699 + 700, "read.bw": 2797 * 1024, "read.clat.p99": 5_210_000},
    "pgbench.txt": {"transactions": 1676.621186, "latency.mean": 1_193_000},
    "sysbench-fileio.txt": {"events": 2015 / 1.008, "bw": (18.55 + 12.35) * MIB, "latency.p95": 740_000},
    "sysbench-memory.txt": {"events": 512000 / 0.3053, "bw": 1632.91 * MIB},
    "sysbench-oltp-checkpoint.txt": {"transactions": 516.69, "queries": 10319.75, "latency.p95": 5_670_000},
    "written-fio-2.1.json": _OLD_FIO,
    "written-fio-2.1.txt": _OLD_FIO,
    "written-sysbench-0.4-fileio.txt": _FILEIO,
    "written-sysbench-1.1-fileio.txt": _FILEIO,
}
TEXTS = {name: (OUTPUTS / name).read_text() for name in EXPECTED}


def quoted(text):
    rows = (textwrap.wrap(line, 72, break_long_words=False) or [""] for line in text.splitlines())
    return (
        "Ann wrote:\n" + "".join(f"> > {row}\n" for wrapped in rows for row in wrapped) + "\nOdd, isn't it?\n"
    )


FORMS = {
    "as printed": lambda text: text,
    "quoted and wrapped": quoted,
    "quoted-printable": lambda text: quopri.encodestring(f"x=y\n{text}".encode()).decode(),
    "among prose": lambda text: (
        f"Are IOPS= or transactions: the same?\n\n{text}\nWhich counts, the total time or the IOPS?\n"
    ),
    "from a web page": lambda text: "```\n" + text.replace("  ", "\xa0 ") + "```",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPECTED)
def test_the_figures(name, form):
    tool, metrics = saved_output.parse(FORMS[form](TEXTS[name]))
    assert tool in name
    assert {key: metrics[key] for key in EXPECTED[name]} == pytest.approx(EXPECTED[name], rel=1e-4)


@st.composite
def damaged(draw):
    """Damage that leaves a trace. A digit that becomes another digit need not."""
    name = draw(st.sampled_from(list(TEXTS)))
    text, lines = TEXTS[name], TEXTS[name].splitlines(keepends=True)
    place = draw(st.integers(0, len(text) - 1))
    first = draw(st.integers(0, len(lines) - 1))
    last = first + draw(st.integers(1, 30))
    junk = draw(
        st.sampled_from(["\ufffd", "#", "x", "~~~", "[ 12.5] eth0: link up\n", "\n[9 bytes left out]\n"])
    )
    ways = [
        text[:place],
        text[place:],
        text[:place] + junk + text[place:],
        text[:place] + junk + text[place + draw(st.integers(1, 200)) :],
        "".join(lines[:first] + lines[last:]),
        "".join(lines[:last] + lines[first:]) if len(lines) > 1 else "",
    ]
    return name, draw(st.sampled_from(ways))


@settings(max_examples=1000)
@given(damaged())
def test_damage_gives_an_error_or_right_figures(case):
    name, text = case
    try:
        metrics = saved_output.parse(text)[1]
    except BadOutput as error:
        assert 15 < len(str(error)) < 400
        return
    whole = saved_output.parse(TEXTS[name])[1]
    assert metrics == pytest.approx({key: whole.get(key) for key in metrics}, rel=0.01)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_cut_before_the_last_line_is_always_refused(name):
    text = TEXTS[name]
    for end in range(
        0, max(text.rstrip().rfind("\n"), len(text) - 200 if name == "fio-terse.txt" else 0), 13
    ):
        with pytest.raises(BadOutput):
            saved_output.parse(text[:end])


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("fio.json", '"error" : 0', '"error" : 5', "had error 5"),
        ("fio.json", '"iops" : 699.3', '"iops" : 69.3', "garbled: read.iops"),
        ("fio.json", '"iops" : 699.300699', '"iops" : NaN', "not finite"),
        ("fio.json", '"iops" : 699.300699', '"iops" : "n/a"', '"iops" is "n/a"'),
        ("fio-groups.txt", "err= 0:", "err=28 (file:io_u.c:1, func=io_u error, error=No space):", "No space"),
        ("fio-groups.txt", "IOPS=697", "IOPS=97", "garbled: read.iops"),
        ("fio-terse.txt", ";one;0;0;", ";one;0;5;", "had error 5"),
        ("sysbench-fileio.txt", "Threads started!", "FATAL: Failed to read file!", "Failed to read file"),
        ("sysbench-oltp-checkpoint.txt", "518    (", "51    (", "garbled: transactions"),
        ("pgbench.txt", "processed: 1668", "processed: 1668/2000", "only 1668/2000"),
        ("pgbench.txt", "starting vacuum", "client 1 aborted in state 8", "client 1 aborted"),
    ],
)
def test_a_failed_run_or_a_changed_figure_is_named(name, old, new, cause):
    with pytest.raises(BadOutput, match=cause):
        saved_output.parse(TEXTS[name].replace(old, new, 1))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fio-groups.txt", "written-fio-2.1.txt"),
        ("fio.json", "written-fio-2.1.json"),
        ("written-fio-2.1.json", "fio.json"),
        ("sysbench-fileio.txt", "sysbench-memory.txt"),
        ("pgbench.txt", "pgbench.txt"),
        ("pgbench.txt", "fio.json"),
    ],
)
def test_of_two_runs_neither_is_picked(first, second):
    with pytest.raises(BadOutput, match="one at a time"):
        saved_output.parse(TEXTS[first] + TEXTS[second])


@pytest.mark.parametrize(
    "options",
    [
        "--output-format=normal --status-interval=1 --runtime=1500ms",
        "--output-format=json+ --status-interval=1 --runtime=1500ms",
        "--unit_base=1",
        "--significant_figures=1",
        "--kb_base=1000 --numjobs=2 --group_reporting --rate_iops=250",
        "--unified_rw_reporting=mixed",
        "--unified_rw_reporting=both --output-format=json",
        "--output-format=normal,terse,json",
        *(f"--minimal --terse-version={version} --continue_on_error=all" for version in (2, 4, 5)),
    ],
)
def test_what_the_real_fio_prints(options):
    job = "--name=a --ioengine=null --size=1g --bs=4096 --rw=randrw --rate_iops=500 --runtime=200ms"
    output = subprocess.run(f"fio {job} {options}".split(), capture_output=True, text=True, check=True).stdout
    metrics = saved_output.parse(output)[1]
    assert 100 < metrics["iops"] < 1100
    assert metrics["bw"] == pytest.approx(4096 * metrics["iops"], rel=0.15 if "figures" in options else 0.02)


def test_what_the_real_sysbench_prints_with_debug():
    argv = ["sysbench", "cpu", "--events=50", "--threads=2", "--debug", "--histogram", "run"]
    output = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert "DEBUG" in output
    seconds = float(output.partition("total time:")[2].partition("s")[0])
    assert text_output.read(output)[0]["events"] == pytest.approx(50 / seconds)


def test_counters_that_a_busy_host_has_driven_apart_cost_no_run():
    text = TEXTS["sysbench-oltp-checkpoint.txt"]
    assert saved_output.parse(text.replace("518.0000/", "510.0000/")) == saved_output.parse(text)
    assert text_output.read(text.replace("518.0000/", "400.0000/"))[0] == saved_output.parse(text)[1]


def test_json_with_sorted_keys():
    text = json.dumps({"disk_util": [], **json.loads(TEXTS["fio.json"])}, sort_keys=True)
    assert saved_output.parse(text) == saved_output.parse(TEXTS["fio.json"])


def test_a_log_of_fio():
    rows = "500, 100, 0, 0\n500, 10, 1, 0\n1000, 200, 0, 0\n"
    assert saved_output.parse(rows, "a_iops.1.log")[1] == {"iops": 160, "read.iops": 150, "write.iops": 10}
    assert saved_output.parse(rows, "iops-test_bw.1.log")[1]["read.bw"] == 150 * 1024
    for text, name in ((rows, "-"), (rows * 2, "a_iops.log"), (rows + "1500, 2", "a_iops.log")):
        with pytest.raises(BadOutput):
            saved_output.parse(text, name)


def test_the_command(tmp_path):
    argv = [sys.executable, "-m", "bisectperf", "parse", "-"]
    piped = subprocess.run(argv, input=TEXTS["pgbench.txt"].encode("utf-16"), capture_output=True, check=True)
    assert json.loads(piped.stdout) == {"tool": "pgbench", "metrics": EXPECTED["pgbench.txt"]}
    (tmp_path / "killed").write_text("fio: terminating on signal 15\n" + TEXTS["fio.json"])
    ended = bisectperf("parse", "killed", cwd=tmp_path)
    assert (ended.status, ended.out, ended.err) == (
        1,
        "",
        "bisectperf: killed: fio: terminating on signal 15\n",
    )
    assert bisectperf("parse", "missing", cwd=tmp_path).status == 2


def test_a_log_of_fio_may_have_spaces_after_its_rows():
    log = "500, 100, 0, 0, 0  \n1000, 200, 0, 0, 0  \n"
    assert saved_output.parse(log, "a_iops.log") == ("fio", {"iops": 150, "read.iops": 150})
