"""Reading a line as it is pasted."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.bench.line import needs, pasted_line, recognise
from bisectperf.system import script_programs, shell


def cleaned(line):
    return pasted_line.read(line)


def calls(line):
    return [*map(script_programs.call_of, shell.parse(cleaned(line)))]


@pytest.mark.parametrize(
    "line",
    [
        "$ hackbench -g 4 --pipe",
        "# hackbench -g 4 --pipe",
        "  % hackbench -g 4 --pipe  \r\n",
        "[root@box tmp]# hackbench -g 4 --pipe",
        "me@box:~/src$ sudo -E time -p hackbench -g 4 --pipe",
        "root@box:/# /usr/bin/time -f %e hackbench -g 4 --pipe",
        "sudo -u nobody hackbench -g 4 --pipe # takes a while",
        "hackbench \\\n   -g 4 \\\n   --pipe",
        "hackbench \\ \r\n   -g 4 \\\r\n   --pipe",
        "$ hackbench \\\n> -g 4 \\\n> --pipe",
        "> > $ hackbench -g 4 \\\n> >    --pipe",
        "# hackbench -g 4 \\\n   --pipe",
        "hackbench -g 4\n--pipe",
        "hackbench \\ -g 4 \\ --pipe",
        "hackbench\xa0\u2013g 4 \u2014pipe",
        "`hackbench -g 4 --pipe`",
        "```sh\nhackbench -g 4 --pipe\n```",
        "2024-10-03 11:22:33 hackbench -g 4 --pipe &",
        "# first the scheduler\nhackbench -g 4 --pipe",
        "(venv) box% hackbench -g $((2**2)) --pipe",
        "➜  ~ hackbench -g 4 --pipe\n100 ops/s\n➜  ~",
        "➜ ~/src hackbench -g 4 --pipe",
        "➜  linux git:(master) ✗ hackbench -g 4 --pipe",
        "❯ hackbench -g 4 --pipe",
        "bash-5.2# hackbench -g $[8 / 2] --pipe",
        "I ran this:\n\n$ hackbench -g 4 --pipe\nit's (much) slower\n$",
        *(
            f"{prompt}hackbench -g 4 --pipe\nRunning in process mode (== 40 tasks)\nTime: 0.061\n\nreal\t0m1s"
            for prompt in ("", "$ ", "# ", "root@box:~# ")
        ),
        "# hackbench -g 4 --pipe\n# Running 'sched/messaging' benchmark:\n\n     Total time: 0.1 [sec]",
        "> $ hackbench -g 4 --pipe\n>\n> sysbench 1.0.20 (using LuaJIT)\n> 50% done",
    ],
)
def test_what_surrounds_a_line_is_taken_off(line):
    assert cleaned(line) == "hackbench -g 4 --pipe"


@pytest.mark.parametrize(
    ("line", "variables", "wrappers", "program"),
    [
        ("A=1 B='x y' prog 5", "A=1 B='x y'", "", "prog"),
        ("sudo A=1 taskset -c 0-3,7 prog", "A=1", "taskset -c 0-3,7", "prog"),
        ("taskset ff dd if=x", "", "taskset ff", "dd"),
        (
            "numactl -N 0 --membind=0 -i all nice -n -5 ./p",
            "",
            "numactl -N 0 --membind=0 -i all nice -n -5",
            "./p",
        ),
        ("chrt -f 99 env A=1 ionice -c idle $DIR/p", "", "chrt -f 99 env A=1 ionice -c idle", "$DIR/p"),
        ("taskset -c $(seq -s, 0 3) prog", "", "taskset -c $(seq -s, 0 3)", "prog"),
        ("env", "", "", "env"),
        ("perf stat -ae cycles -r3 --null -- prog -x", "", "perf stat -ae cycles -r3 --null --", "prog"),
        ("ip netns exec a timeout -s INT 5 prog", "", "ip netns exec a timeout -s INT 5", "prog"),
        ("unshare -n strace -c -o log prog", "", "unshare -n strace -c -o log", "prog"),
    ],
)
def test_the_program_is_found_behind_its_wrappers(line, variables, wrappers, program):
    (call,) = calls(line)
    assert (" ".join(call.variables), " ".join(call.wrappers), call.program) == (variables, wrappers, program)


@pytest.mark.parametrize(
    "line",
    [
        "for i in 1 2 3; do echo $i; done | tail -n 1",
        "if [ -d / ]; then echo \"a ; $(echo 'b)' | tr b c)\"; else echo no; fi",
        "(echo a; echo b) | wc -l && { echo $((3 * (4 + 1))); } 2>&1",
        "case x in a|b) echo 1;; *) echo 2;; esac",
        'f() { echo "${1:-a b}"; }; f 2> /dev/null\necho `echo a#b` a\\ b',
        "echo a &&\n  echo b",
        "awk 'BEGIN { print 1 > \"/dev/stdout\" }' < /dev/null",
    ],
)
def test_a_line_means_the_same_after_it_is_read(line):
    before, after = (subprocess.check_output(["sh", "-c", text]) for text in (line, cleaned(line)))
    assert before and after == before


@pytest.mark.parametrize(
    ("pasted", "typed"),
    [
        (
            "$ sync\n$ for i in 1 2\n> do echo $i\n> done\n1\n2\n$ ls\nfile",
            "sync\nfor i in 1 2\ndo echo $i\ndone\nls",
        ),
        ("$ cd /tmp\n./prog 5", "cd /tmp\n./prog 5"),
        ("./a\nTime: 5\n./b", "./a\n./b"),
        ("./a &\n./b &", "./a &\n./b &"),
        ("sync; sudo time -p ./a", "sync; time ./a"),
    ],
)
def test_no_command_is_lost_with_the_output(pasted, typed):
    assert cleaned(pasted) == typed


@pytest.mark.parametrize("prompt", ["$ ", "me@box:~$ ", "[root@box ~]# ", "➜  ~ "])
@pytest.mark.parametrize(
    "output",
    ["read 512 MB/s", "test 1 passed", "write 100 MB/s", "sort 1000 items: 3 ms", "time 3.2 s", "\nops=5"],
)
def test_output_below_a_prompt_is_never_run(prompt, output):
    assert cleaned(f"{prompt}sh g.sh\n{output}") == "sh g.sh"
    assert cleaned(f"{prompt}./a \\\n 5\n{output}\n{prompt}./b\n{output}") == "./a 5\n./b"


@given(st.lists(st.text("ab '\"$`;|&#()\\<>é", min_size=1, max_size=6), max_size=4))
def test_quoted_words_stay_as_they_are(words):
    (command,) = calls(shlex.join(["prog", *words]))
    assert shlex.split(" ".join(command.words)) == ["prog", *words]


@given(st.text("ab \n'\"$`;|&#(){}\\<>-=", max_size=20))
def test_any_text_is_read_or_refused(text):
    try:
        commands = pasted_line.read(text)
    except ValueError as error:
        assert str(error)
    else:
        assert commands
        recognise.tool_line(commands)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prog 'a", "never closed"),
        ("prog $(date", r"\( that is never closed"),
        ("sudo", "no command"),
        ("prog |", r"nothing follows its \|"),
        ("cat <<END\na\nEND", "here-document"),
        ("prog " + "a" * 40_000, "32 KiB"),
    ],
)
def test_refusals(line, cause):
    with pytest.raises(ValueError, match=cause):
        pasted_line.read(line)


@pytest.mark.parametrize(
    ("line", "before", "words"),
    [
        ("hackbench -g 1 2>&1 | tee log | grep Time", "", "hackbench -g 1"),
        ("sync; echo 3 > /x && hackbench > log & wait", "sync; echo 3 >/x || exit", "hackbench"),
        ("perf stat -r 5 -d hackbench 1", "", "perf stat -d hackbench 1"),
        ("taskset 1 bash -c 'A=1 nice hackbench | tee log'", "", "taskset 1 env A=1 nice hackbench"),
        ("sync; sh -c 'cd /; time hackbench'", "sync; cd /", "hackbench"),
        ("time (sync; hackbench) 2>&1 | tail", "sync", "hackbench"),
        (
            "ip netns exec a iperf3 -s -D; ip netns exec b iperf3 -c 10.0.0.1",
            "ip netns exec a iperf3 -s -D",
            "ip netns exec b iperf3 -c 10.0.0.1",
        ),
        ("iperf3 -s -D; sleep 1; iperf3 -c a", "sleep 1", "iperf3 -c a"),
        ("sysbench fileio prepare; sysbench fileio run; sysbench fileio cleanup", "", "sysbench fileio run"),
    ],
)
def test_a_known_tool_among_other_commands(line, before, words):
    known = recognise.tool_line(pasted_line.read(line))
    assert (known.before, " ".join(known.call.words)) == (before, words)


@pytest.mark.parametrize(
    "line",
    [
        "for i in 1 2; do hackbench; done",
        "hackbench | awk '{ print $2 }'",
        "hackbench; hackbench",
        "perf stat ls",
    ],
)
def test_lines_that_are_not_one_run_of_a_tool(line):
    assert recognise.tool_line(pasted_line.read(line)) is None


def test_programs_are_found_in_loops_and_substitutions():
    script = "#!/bin/sh\nfor i in $(seq 3); do sudo ipset list | sh -c 'jq .'; done\n./own; cd /; echo `bc`"
    assert set(needs.programs_in(script)) == {"seq", "ipset", "sh", "jq", "bc"}


def test_what_a_line_mentions_is_in_its_guest():
    found = needs.of_texts(
        ["mkfs.xfs /dev/sdb; mount /dev/sdb /mnt/a; dd of=/data/b/file; ls /sys/fs/cgroup"]
    )
    assert {"XFS_FS", "CGROUPS"} <= found.kconfig.keys() and "IO_URING" not in found.kconfig
    assert (found.directories, found.devices) == (("/data/b", "/mnt/a"), ("/dev/sdb",))


@pytest.mark.parametrize(
    ("line", "cpus"),
    [
        ("taskset -c 0-7 p", 1),
        ("taskset -c 5,3-4 p", 4),
        ("taskset 0xc p", 3),
        ("numactl -C 2 p", 3),
        ("p 9", 1),
    ],
)
def test_the_cpus_that_pinning_needs(line, cpus):
    assert needs.fewest_cpus(calls(line)) == cpus
