"""doctor, init, the dry run and shell, with several benchmarks."""

import jsonschema
import yaml

from bisectperf import config
from bisectperf.cli import init_files
from bisectperf.config import suite
from bisectperf.config.all_keys import json_schema


def test_doctor_names_what_each_benchmark_lacks(project):
    lines = ("echo 1", "no-such-tool 1", "no-such-tool 2", "no-other-tool")
    ended = project()("doctor", *(f"--bench={line}" for line in lines))
    text = " ".join(ended.out.split())
    assert ended.status == 1 and "1 of 4 can run" in text
    assert "no-such-tool for benchmarks no-such-tool-1, no-such-tool-2; no-other-tool for benchmark" in text


def test_init_writes_the_lines_with_their_names(tmp_path):
    (tmp_path / "lines").write_text("seq 3\n")
    flags = suite.overrides(["hackbench -g 8", "echo 'a: 1'"], str(tmp_path / "lines"))
    init_files.write(tmp_path / "my.yaml", "", flags)
    jsonschema.validate(yaml.safe_load((tmp_path / "my.yaml").read_text()), json_schema())
    assert config.load(tmp_path / "my.yaml").benchmarks == config.load(None, flags).benchmarks


def test_a_dry_run_and_a_shell_say_which_benchmark_is_which(project):
    made, lines = project(), ("--bench", "no-such-tool", "--bench", "seq 3")
    ended = made.run("--dry-run", *lines)
    assert "## no-such-tool cannot run: not installed" in ended.out and "## seq\n" in ended.out
    ended = made("shell", *lines, "c2", "--", "exit 7")
    assert ended.status == 7 and "the benchmark seq is set up" in ended.err
    made.configure(benchmarks={name: {"env": {"NAME": name}} for name in ("first", "second")})
    assert made("shell", "--benchmark", "second", "c2", "--", "echo $NAME").out == "second\n"
