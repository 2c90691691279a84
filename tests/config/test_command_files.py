"""Which files of the host the user's commands run, read and write."""

import pytest

from bisectperf import config
from bisectperf.config import command_files

FILES = {
    "bench": ". ./lib\ncat params >> log",
    "lib": "",
    "params": "",
    "log": "",
    "done": "",
    "Makefile": "run:\n\t./a.sh\n",
    "a.sh": "",
    "b.sh": "# unlike a.sh",
    "sub/main.sh": 'here=$(cd "$(dirname "$0")" && pwd)\n. "$here/common"',
    "sub/common": "",
    "main.py": 'import helper\nopen("job.json")\nprint("done")',
    "helper.py": "",
    "sub/joins.py": '(Path(__file__).parent / "conf" / "c.json").read_text()',
    "sub/conf/c.json": "",
    "job.json": "",
    "jobs/x.fio": "include common.fio",
    "jobs/common.fio": "",
}


def found(folder, overrides):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    keys = {"guest.kind": "local", "build.command": "true", "benchmark.command": "true", **overrides}
    files = command_files.find(config.load(None, keys, folder))
    marks = {"program": "", "data": "<", "output": ">"}
    own = [path for path in files if path.is_relative_to(folder)]
    return {marks[files[path].use] + str(path.relative_to(folder)) for path in own}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh bench", "bench lib <params >log"),
        ("timeout 5 bash -c './a.sh | tee log'", "a.sh"),
        ("./b.sh --config=params | tee log; echo done", "b.sh <params >log"),
        ("for one in a.sh b.sh; do sh $one; done", "a.sh b.sh"),
        ("for one in jobs/x*; do fio $one; done", "jobs/x.fio jobs/common.fio"),
        ("for one in *.json; do cat $one; done", "<job.json"),
        ("python3 sub/joins.py", "sub/joins.py <sub/conf/c.json"),
        ("sh sub/main.sh", "sub/main.sh sub/common"),
        ("cd sub && sh common", "sub/common"),
        ("python3 main.py", "main.py helper.py <job.json"),
        ("fio jobs/x.fio", "jobs/x.fio jobs/common.fio"),
        ('fio "jobs/$(hostname).fio"', "jobs/x.fio jobs/common.fio"),
        ("make run", "Makefile a.sh"),
        ('"$BISECTPERF_ARTIFACTS"/a.sh "$BISECTPERF_ARTIFACTS/params" < /etc/passwd', ""),
    ],
)
def test_the_files_of_a_benchmark(tmp_path, command, expected):
    assert found(tmp_path, {"benchmark.command": command}) == set(expected.split())


def test_variables_of_the_config_and_scripts_on_the_path_count(tmp_path, monkeypatch):
    (tmp_path / "mine").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    keys = {"benchmark.env": {"JOB": "$PWD/params"}, "benchmark.setup": 'mine "$JOB"'}
    assert found(tmp_path, keys) == {"mine", "<params"}


def test_a_build_starts_in_its_checkout_and_a_guest_sees_no_file_of_the_host(tmp_path):
    keys = {
        "build.command": 'make; ./a.sh; sh "$BISECTPERF_CONFIG_DIR/b.sh"',
        "benchmark.command": "sh bench",
    }
    assert found(tmp_path, keys | {"guest.kind": "qemu"}) == {"b.sh"}
