"""What is read from a fio job before anything runs."""

import quopri
import subprocess
import textwrap

import pytest

from bisectperf.bench.tools.fio.job_file import INCLUDE, read_job
from bisectperf.errors import UsageError

JOB = "[global]\nioengine=psync\n[a]\nrw=randread\nsize=64k\nnumjobs=2\ngroup_reporting\n"
ARGUMENTS = "--ioengine=psync --name=a --rw=randread --size=64k --numjobs=2 --group_reporting"
LINE = f"fio {ARGUMENTS}"


def mailed(text):
    return (
        f"On Monday, Ann wrote:\n> This is slow:\n>\n{textwrap.indent(text, '> > ')}\n\nI see it too.\nBob\n"
    )


@pytest.mark.parametrize(
    ("job", "expected_s"),
    [
        ("runtime=30\ntime_based", 30),
        ("runtime=2m\nramp_time=10\nstartdelay=1-5\nloops=7\nnumjobs=4", 135),
        ("[global]\nruntime=10\n[a]\n[b]\nruntime=20\n[c]\nstonewall", 30),
        ("[a]\nruntime=10\n[b]\nwait_for=a\nruntime=500ms", 10.5),
        ("[load]\nruntime=1d\n[a]\nruntime=10\nexitall", 10),
        ("size=1g\nloops=3", None),
        ("[fill]\nsize=1g\n[a]\nstonewall\nruntime=10", None),
        ("runtime=10\nramp_time=(2*5)", None),
    ],
)
def test_how_long_a_run_takes(bench, job, expected_s):
    assert read_job(bench.write("job", job)).expected_s() == expected_s


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"$ sudo -E /usr/local/bin/{LINE} 2>&1 | tee log",
        f"# {LINE}",
        f"[root@box ~]# ./{LINE} > out  # the slow one",
        f"ann@box:~/x$ time {LINE}\na: (g=0): rw=randread, bs=4096B\nfio-3.33\nStarting 2 processes\n$ ",
        f"#!/bin/sh\n# fio --name=old\n{LINE}\n",
        f"```sh\n{LINE}\n```",
        LINE.replace("--", "-"),
        LINE.replace("--", "\u2013"),
        LINE.replace("=", " "),
        LINE.replace(" --", " \\\r\n\r\n\t--"),
        LINE.replace("=a", "=\u201ca\u201d").replace("numjobs", "numjob"),
        LINE.replace("--size", "--\nsize"),
        LINE.replace("fio", "fio --name=global --output-format json --minimal --eta=never --output=o"),
        f"{LINE} --name=b --rw=write --section=a --readonly",
        mailed(textwrap.fill(LINE.replace("=", " "), 24, break_on_hyphens=False)),
        quopri.encodestring(f"Subject: slow\n\nI ran:\n\n  $ {LINE}\n".encode()).decode(),
        textwrap.indent(JOB, "> "),
        mailed(JOB),
        quopri.encodestring(mailed(JOB).encode()).decode(),
        f"[root@box ~]# cat a.fio\n{JOB}[root@box ~]#",
        f"# fio --name=other --rw=write\n{JOB}",
    ],
)
def test_a_pasted_job_is_the_same_job(bench, text):
    assert read_job(bench.write("pasted", text)) == read_job(bench.write("job", JOB))


def test_a_command_line_means_what_it_means_to_fio(bench):
    line = "fio --size 64k --name=a --rw=write --bs=8k --name b --stonewall --rw=read --bs=$BS"
    by_fio = subprocess.check_output(
        ["sh", "-c", f"BS=16k; {line} --minimal"], cwd=bench.folder, text=True
    ).splitlines()
    sample = bench.measure(job=line, env={"BS": "16k"})
    assert [row.split(";")[2:4] for row in by_fio if ";" in row] == [["a", "0"], ["b", "1"]]
    for name, size in (("group0.write", 8192), ("group1.read", 16384)):
        assert sample.metrics[f"{name}.bw"] / sample.metrics[f"{name}.iops"] == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LINE}\n{LINE}", "pasted:2: this is a second command"),
        (f"taskset -c 0 {LINE}", "not a part of fio's command line: 'taskset -c 0'"),
        (f"$ mkfs.xfs /dev/absent9\n$ {LINE}", "pasted:1: .*mkfs.xfs"),
        (f"{LINE} && {LINE}", "not a part"),
        (f"{LINE} --rw=rand\nread --bs=8k", "pasted:2: this is not a part"),
        (f"{LINE} --size=10\n0m", "'0m' is no option"),
        ("fio --runtime=5 my.fio", "'my.fio' is no option"),
        ("fio my.fio", "'my.fio' is no option"),
        (f"{LINE} --filename=$DEV", "variable DEV is not set"),
        (f"{LINE} --size=$(cat size)", "needs a shell"),
        (f"{LINE} --exec_prerun='sync; sync'", "cannot hold the `;`"),
        (f"{LINE} --description='open", "no closing quotation"),
        (f"{LINE} --client=box", "--client cannot be used"),
        (f"{LINE} --section=b", "no such job"),
        (f"{LINE} --rw=write --readonly", "--readonly forbids"),
        ("> [a]\n> size=1m\n\nOr else try this:\n\nsize=2m", "pasted:4: not a line of a fio job"),
        ("> [a]\n> size=1m\n> direct 1", "pasted:3: not a line of a fio job"),
    ],
)
def test_what_cannot_be_taken_over_is_named(bench, text, message):
    with pytest.raises(UsageError, match=message):
        read_job(bench.write("pasted", text))


def test_the_line_in_the_place_of_its_file(bench):
    with pytest.raises(UsageError, match="this is a command line") as raised:
        read_job(bench.folder / (LINE * 9))
    assert "--bench" in raised.value.hint


def test_a_quoted_include_is_read_and_found_for_copies(bench):
    bench.write("size.fio", "size=1m")
    job = bench.write("job", "> [a]\n> include size.fio")
    assert read_job(job).values("size") == ["1m"]
    assert INCLUDE.findall(job.read_text()) == ["size.fio"]
