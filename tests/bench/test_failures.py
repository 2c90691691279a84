"""A command that fails is not hidden by those around it, in each shell that a machine may have."""

import contextlib
import shutil
import subprocess

import psutil
import pytest

from bisectperf.bench import background_jobs, failures
from bisectperf.errors import CommitError, UsageError
from tests.bench.line.test_running import for_guest

FAILING = [
    "./bad | tee log",
    "./bad | head -n 1",
    "./bad; rm -f x",
    "./bad && echo fine; sync",
    "./bad || echo FAILED",
    "./bad | cat || exit 1",
    "for i in 1 2; do ./bad; done; :",
    "seq 2 | while read i; do ./bad; done | cat",
    "f() { ./bad; echo; }; f",
    "if true; then ./bad; sync; fi",
    "echo $(./bad)",
    "echo `date` `./bad`",
    "set a b; for i do ./bad; sync; done",
    "sh -c './bad; sync'",
    'a=bad; nice sh -c "./$a | cat"',
    "seq 2 | xargs -n 1 sh -c './bad | cat'",
    "./bad & ./good & wait",
    "for i in 1 2; do ./bad & done",
    "./bad & a=$!; ./good & wait $a $!",
    "./bad & sleep 0.3",
    "./bad & sleep 0.3; kill $!",
    "./bad & sleep 0.3; pkill -x no-such-name",
    "./bad; exit 0",
    "([ -f x ] || exit 3; ./good) | tee log",
    "./bad <<END | cat\ntext\nEND\nsync",
    "./good | cat | cat\n./bad\nsync > log",
]
HARMLESS = [
    "yes | head -n 1",
    "(yes; yes) | head -n 1 | cat",
    "python3 -c 'while True: print(1)' | head -n 1",
    "./bad || true; ./good",
    "./bad; if [ $? = 3 ]; then ./good; fi",
    "./bad | cat || ./good",
    "if grep -q nothing good; then ./bad; fi; ! ./bad",
    "grep -c nothing good | cat; [ -f x ] && ./bad; which no-such-name; ./good",
    "f() { ./bad; }; until f || true; do :; done",
    "sleep 9 > /dev/null 2>&1 & ./good; kill $!; wait $!",
    "sh -c 'trap \"exit 1\" TERM; while :; do sleep 0.05; done' & p=$!; sleep 0.2; kill $p; wait $p; ./good",
    "timeout 0.1 sleep 9; ./good",
    "rm gone; mkdir .; ./good; umount gone; rm gone",
    "set -eu; cd .; ./good | cat",
]
SHELLS = [["dash"], ["bash"], ["busybox", "sh"]]


@pytest.fixture
def run(tmp_path):
    for name, text in (("bad", "echo no luck >&2; exit 3"), ("good", "true")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(text, shell=("sh",)):
        if not shutil.which(shell[0]):
            pytest.skip(f"{shell[0]} is not installed")
        script = failures.checked(failures.waiting_for_jobs(text), str(tmp_path))
        return subprocess.run([*shell, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=8)

    return run


@pytest.mark.parametrize("shell", SHELLS, ids="-".join)
@pytest.mark.parametrize("text", FAILING)
def test_a_failure_is_seen(run, text, shell):
    result = run(text, shell)
    assert result.returncode == 3 and "exited with 3" in result.stderr, result.stderr


@pytest.mark.parametrize("shell", SHELLS, ids="-".join)
@pytest.mark.parametrize("text", HARMLESS)
def test_what_is_harmless_passes(run, text, shell):
    result = run(text, shell)
    assert result.returncode == 0, result.stderr


def test_what_the_grammar_misreads_is_refused():
    with pytest.raises(UsageError, match="cannot follow the shell text"):
        failures.checked("x=$((a; b) | c); d", "/tmp")


def test_cleaning_up_may_be_the_work(run):
    assert run("rm gone; sync").returncode == 1


def test_a_server_that_an_earlier_run_has_left_may_refuse_to_start_again(run):
    line = "sh -c 'test ! -e port && touch port' & sleep 0.2"
    assert [run(line).returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "text",
    [
        "for i in 1 2; do JOB & done",
        "for i in 1 2\ndo\n  JOB &\ndone\necho started",
        "JOB & JOB &",
        "seq 2 | while read i; do JOB & done",
        "f() { JOB & }; f; f",
        "sh -c './job > /dev/null 2>&1 &'",
        "sleep 9 > /dev/null 2>&1 & p=$!; sleep 0.01; for i in 1 2; do JOB & done",
    ],
)
def test_jobs_that_are_the_work_are_waited_for(run, tmp_path, text):
    (tmp_path / "job").write_text("#!/bin/sh\nsleep 0.2; touch ended\n")
    (tmp_path / "job").chmod(0o755)
    result = run(text.replace("JOB", "./job > /dev/null 2>&1").replace("sleep 9", "sleep 2"))
    assert result.returncode == 0 and (tmp_path / "ended").exists(), result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "./server & ./client",
        "for i in 1 2; do yes & done; ./bench",
        "a & b & wait",
        "a; redis-server &",
        "a & echo 5",
    ],
)
def test_servers_and_load_are_not_waited_for(text):
    assert failures.waiting_for_jobs(text) == text


@pytest.mark.parametrize("shell", SHELLS, ids="-".join)
def test_a_guest_ends_the_jobs_that_a_run_leaves(shell):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    script = background_jobs.ending_jobs("sleep 20 & echo $!; timeout 20 sleep 20 & echo $!; exit 3")
    result = subprocess.run([*shell, "-c", script], capture_output=True, text=True, timeout=8)
    assert result.returncode == 3 and len(result.stdout.split()) == 2
    for job in result.stdout.split():
        with contextlib.suppress(psutil.NoSuchProcess):
            assert psutil.Process(int(job)).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("line", "has_jobs", "has_piled_up"),
    [
        ("stress-ng --cpu 4 > /dev/null 2>&1 & hackbench -g 4", True, True),
        ("sh -c 'yes > /dev/null & ls'", True, True),
        ("yes > /dev/null & ls; kill $!", True, False),
        ("redis-server & sleep 1; redis-benchmark", True, False),
        ("sync && hackbench 2>&1", False, False),
    ],
)
def test_only_samples_with_piled_up_load_do_not_resume(bench, line, has_jobs, has_piled_up):
    benchmark = for_guest(bench, line)
    assert benchmark.has_jobs == has_jobs
    assert ("the end of background load" in benchmark.fingerprint()) == has_piled_up


@pytest.mark.parametrize("line", ["b.sh 5", "./b.sh 5", "bash -u b.sh 5"])
def test_the_work_of_a_script_is_checked_and_its_tuning_is_not(bench, line):
    tuning = "#!/bin/bash\necho 1 > /no/such/knob\ncpupower --no-such-option\n"
    script = bench.write("b.sh", f'{tuning}for i in {{1..2}}; do ls "$0"; done\necho "$1"\n')
    script.chmod(0o755 if line.startswith("./") else 0o644)
    assert bench.measure(line=line).value == 5
    for work in (
        "for i in 1 2; do ls gone; done",
        "/bin/ls gone",
        "ls gone | tee log",
        "stat gone",
        "typo | tail",
    ):
        script.write_text(f"{tuning}{work}\necho done\n")
        with pytest.raises(CommitError):
            bench.measure(line=line)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("b.sh", "pkill -x no-such-name"),
        ("b.sh", 'cd "$(dirname "${BASH_SOURCE[0]}")"; test -f b.sh || exit'),
        ("b.sh && hackbench -g 1 -l 10", ""),
    ],
)
def test_other_scripts_are_checked_too(bench, line, start):
    bench.write("b.sh", f"#!/bin/bash\n{start}\nstat gone\necho done\n")
    with pytest.raises(CommitError, match="stat exited with 1"):
        bench.measure(line=line)
    assert not bench.benchmark.doubts()


def test_a_job_that_a_trap_kills_by_name_is_not_watched():
    assert "bisectperf_failed load" not in failures.checked("trap 'pkill load' EXIT; load & work; :", "/tmp")


@pytest.mark.parametrize("start", ["pkill -f server", "ps aux", "#" * 20_000], ids=lambda text: text[:9])
def test_a_script_that_cannot_be_checked_gets_a_warning(bench, start):
    bench.write("b.sh", f"{start}\nstat gone\necho done\n")
    ((doubt, _),) = for_guest(bench, "sh b.sh").doubts()
    assert "inside b.sh" in doubt
    bench.write("b.sh", f"set -eu\n{start}\nstat gone\necho done\n")
    assert not for_guest(bench, "sh b.sh").doubts()


def test_the_jobs_of_a_script_are_waited_for(bench):
    bench.write("b.sh", "for i in 1 2; do sleep 0.2 > /dev/null 2>&1 & done\n")
    assert bench.measure(line="sh b.sh").value >= 0.2


@pytest.mark.parametrize(
    "keys",
    [
        {"line": "ls gone | cat"},
        {"line": "ls gone; sync; hackbench -g 1 -l 10"},
        {"command": "ls gone | wc -l"},
        {"command": "echo 1", "setup": "ls gone | cat"},
        {"command": "echo 1", "before_run": "ls gone && sync; sync"},
        {"command": "true", "metric_command": "ls gone | wc -l"},
    ],
    ids=str,
)
def test_every_command_of_a_benchmark_is_checked(bench, keys):
    with pytest.raises(CommitError, match=r"No such file(?s:.*)ls exited with 2"):
        bench.measure(**keys)


@pytest.mark.parametrize("rest", ["", " > log; sync"])
def test_a_program_that_find_starts_is_checked(bench, rest):
    bench.write("one.txt", "")
    for program in ("cat", "grep -q missing"):
        assert bench.measure(line=f"find . -name '*.txt' -exec {program} {{}} \\;{rest}").value > 0
    with pytest.raises(CommitError, match="the program that find started"):
        bench.measure(line=f"find . -exec cat gone \\;{rest}")
