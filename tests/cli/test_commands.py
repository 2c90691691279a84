"""init, doctor, the dry run, shell, notifications, completion and the Python API."""

import json
import shlex
import subprocess
import sys

import jsonschema
import pytest
import yaml

from bisectperf import api, config
from bisectperf.cli import context, doctor_checks, init_files
from bisectperf.cli.commands import bisecting
from bisectperf.config.all_keys import json_schema
from bisectperf.system.known_folders import shipped
from tests.builders.test_kbuild import Toy, speed
from tests.support.program import bisectperf


def test_init_writes_the_flags_and_never_overwrites(tmp_path):
    flags = ["--tree", "my: tree", "--sysbench", "cpu --time=1 # x", "--metric", "events"]
    assert bisectperf("init", *flags, cwd=tmp_path).status == 0
    text = (tmp_path / "bisectperf.yaml").read_text()
    settings = config.load(tmp_path / "bisectperf.yaml")
    assert (settings.tree, settings.benchmark.args) == (tmp_path / "my: tree", "cpu --time=1 # x")
    jsonschema.validate(yaml.safe_load(text), json.loads((tmp_path / init_files.SCHEMA_FILE).read_text()))
    ended = bisectperf("init", cwd=tmp_path)
    assert ended.status == 2 and "exists" in ended.err and (tmp_path / "bisectperf.yaml").read_text() == text


def test_what_init_suggests_is_valid(tmp_path):
    (path, _) = init_files.write(tmp_path / "bisectperf.yaml", "", {})
    assert config.load(path) == config.load(None, folder=tmp_path)
    path.write_text(
        "\n".join(
            line.replace("# ", "", 1)
            for line in path.read_text().splitlines()[2:]
            if "#" in line or ":" in line
        )
    )
    assert config.load(path).guest.clock == "instructions"


@pytest.mark.parametrize("name", init_files.examples())
def test_an_example_comes_with_its_files_and_fits_the_schema(tmp_path, name):
    init_files.write(tmp_path / "my.yaml", name, {"tree": "/linux"})
    for variant in config.load(tmp_path / "my.yaml").variants:
        settings = config.load(tmp_path / "my.yaml", {"use": variant})
        assert str(settings.tree) == "/linux"
        assert all(
            path.is_file()
            for path in filter(None, [getattr(settings.benchmark, "job", None), *settings.benchmark.files])
        )
    jsonschema.validate(yaml.safe_load((shipped("configs") / f"{name}.yaml").read_text()), json_schema())


@pytest.mark.parametrize("wrong", [{"guest": {"kind": "kvm"}}, {"search": {"confidense": 0.9}}])
def test_the_schema_rejects(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, json_schema())


def test_doctor_names_what_is_missing(project):
    made = project()
    assert made("doctor").status == 0
    ended = made("doctor", "--set", "guest.kind=qemu", "--set", "guest.programs=no-such-tool")
    assert ended.status == 1 and "not installed: " in ended.out
    assert "no-such-tool" in ended.out.partition("not installed: ")[2].partition("\n")[2]


def test_doctor_finds_the_governor_and_turbo(tmp_path):
    for name, value in (("cpufreq/policy0/scaling_governor", "powersave"), ("intel_pstate/no_turbo", "0")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{value}\n")
    governor, turbo, *_ = doctor_checks.noise(tmp_path)
    assert "powersave" in governor.text and "echo performance" in governor.fix
    assert turbo.fix == f"echo 1 | sudo tee {tmp_path}/intel_pstate/no_turbo"


def test_a_dry_run_shows_the_plan_and_leaves_nothing(tmp_path):
    Toy(tmp_path, *map(speed, range(8)))
    (tmp_path / "bisectperf.yaml").write_text(
        "tree: tree\nbuild: {config: base}\nguest: {kind: local}\nbenchmark: {command: ./it, setup: prepare}"
    )
    ended = bisectperf("run", "--good", "c8", "--bad", "c0", "--dry-run", cwd=tmp_path)
    assert ended.status == 0, ended.err
    for part in (
        "c0: change 0\nNew end",
        "is an ancestor",
        "8 commits",
        "about 3 steps",
        "oldconfig",
        "prepare",
        "./it",
    ):
        assert part in ended.out
    assert not (tmp_path / ".bisectperf").exists()


def test_a_long_command_is_folded_and_means_the_same():
    words = [word for number in range(20) for word in (f"-flag{number}", f"it's value {number}")]
    lines = bisecting.fold(shlex.join(["printf", "%s|", *words]))
    assert len(lines) > 5 and all(len(line) <= 77 for line in lines)
    assert all(line.startswith("    -flag") for line in lines[1:])
    assert subprocess.check_output(["sh", "-c", "\n".join(lines)], text=True).split("|")[:-1] == words
    script = "true && " * 20 + "echo it's\ndone"
    assert bisecting.fold(script) == script.splitlines()


@pytest.mark.parametrize("terminal", [True, False])
def test_messages_are_wrapped_on_a_terminal_but_their_commands_are_not(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    prose = "word " * 14
    whole = [
        "`bisectperf mark unknown`",
        "sudo apt install " + "bison " * 20 + "flex",
        "  " + prose * 2 + "x",
    ]
    message = f"{prose}{whole[0]}\n{prose}so: {whole[1]}\n{whole[2]}"
    context.say(message)
    wrapped = [prose.strip(), whole[0], f"{prose}so:", whole[1], whole[2]]
    assert capsys.readouterr().err.splitlines() == (wrapped if terminal else message.split("\n"))


def test_shell_runs_a_command_after_the_set_up(project):
    made = project(config={"benchmark": {"setup": 'echo ready > "$BISECTPERF_SCRATCH/state"'}}, broken=[3])
    ended = made("shell", "c2", "--", 'cat state "$BISECTPERF_ARTIFACTS/stamp"; exit 7')
    assert (ended.status, ended.out.split()) == (7, ["ready", "2"])
    ended = made("shell", "c3", "--", "true")
    assert ended.status == 1 and "c3 does not build" in ended.err and "core.c:7:1" in ended.err


def test_shell_takes_another_benchmark_than_that_of_the_folders_session(project):
    made = project()
    made.config["benchmark"] = {}
    made.configure()
    assert made("compare", "c1", "--runs", "1", "--command", "echo 1").status == 0
    ended = made("shell", "c2", "--bench", "echo 2", "--", "echo here")
    assert (ended.status, ended.out.split()) == (0, ["here"]), ended.err


@pytest.mark.parametrize(
    ("broken", "outcome", "words"), [([], "found", "first bad commit"), ([0], "failed", "does not build")]
)
def test_notify(project, broken, outcome, words):
    made = project(broken=broken)
    ended = made.run(
        "--notify", 'echo "$BISECTPERF_OUTCOME $BISECTPERF_CULPRITS" > told; cat >> told; exit 9'
    )
    first, _, rest = (made.folder / "told").read_text().partition("\n")
    assert first.split() == [outcome, *made.blamed()] and words in rest
    assert ended.status == len(broken) and "notify command failed" in ended.err


def test_completion_offers_commands_and_tags(project, monkeypatch):
    made = project()
    for line, offered in (("bisectperf doc", "doctor"), ("bisectperf run --tree tree --good c2", "c21")):
        for name, value in (
            ("_BISECTPERF_COMPLETE", "bash_complete"),
            ("COMP_WORDS", line),
            ("COMP_CWORD", str(line.count(" "))),
        ):
            monkeypatch.setenv(name, value)
        assert f"plain,{offered}" in made().out


def test_the_command_line_starts_without_the_heavy_modules():
    script = "import sys, bisectperf.cli.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"numpy", "scipy", "pydantic", "paramiko", "git", "rich", "matplotlib", "jinja2", "distributed"}
    assert not loaded & heavy


def test_the_python_api(project):
    made, seen = project(), []

    class Watcher(api.Listener):
        def recorded(self, record, trail):
            seen.append(record)

    places = {"config": made.folder / "bisectperf.yaml", "state": made.folder / "state"}
    trail = api.bisect("c0", "c21", settings={"search.confidence": 0.995}, listener=Watcher(), **places)
    assert [culprit.commit for culprit in trail.summary.culprits] == [made.culprit]
    assert api.read(places["state"]).samples == trail.samples and trail.samples[-1] in seen
    assert json.loads(api.report("json", places["state"]))["outcome"] == "found"
    assert api.compare(["c0", "c21"], restart=True, **places).summary.comparisons[0].real
    with pytest.raises(api.UsageError, match="no commit named"):
        api.bisect("c0", "c99", restart=True, **places)
