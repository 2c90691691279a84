"""From `benchmarks`, repeated lines and a file of lines to the settings of a suite."""

import pytest
import yaml

from bisectperf import config
from bisectperf.config import suite
from bisectperf.errors import UsageError
from bisectperf.session.input_copies import Copier


@pytest.fixture
def load(tmp_path):
    def settings(*lines, file=None, text=None, **keys):
        if file is not None:
            (tmp_path / "lines.txt").write_bytes(file.encode())
        if text is not None:
            (tmp_path / "config.yaml").write_text(text)
        flags = suite.overrides(lines, "" if file is None else str(tmp_path / "lines.txt"))
        flags |= {key.replace("__", "."): value for key, value in keys.items()}
        return config.load(None if text is None else tmp_path / "config.yaml", flags, tmp_path)

    return settings


def lines_of(settings):
    return {name: one.line for name, one in settings.benchmarks.items()}


def test_one_benchmark_is_no_suite_however_it_is_given(load):
    alone = load("hackbench -g 8", benchmark__better="higher")
    for same in (
        load(file="# ours\nhackbench -g 8\n\nhackbench -g 8  # again\n", benchmark__better="higher"),
        load("hackbench -g 8", "hackbench -g 8", benchmark__better="higher"),
        load(text="benchmarks: {a: hackbench -g 8}", benchmark__better="higher"),
    ):
        assert (same.benchmark, same.benchmarks) == (alone.benchmark, {})


def test_names_are_the_programs_with_what_tells_them_apart_in_any_order(load):
    expected = {
        "hackbench": "hackbench -g 8",
        "stress-ng-pthread": "stress-ng --pthread 4 -t 10",
        "stress-ng-futex": "stress-ng --futex 4 -t 10",
        "dd": "dd if=/dev/zero of=/dev/null count=9 2>&1 | awk 'END { print $NF }'",
    }
    assert lines_of(load(*expected.values())) == lines_of(load(*reversed(expected.values()))) == expected
    assert len(load("echo 1 2", "echo 2 1", "echo '1' 2").benchmarks) == 3


def test_a_name_holds_no_password(load):
    names = load("mybench --password=hunter2/secret", "mybench --password=other+secret -x").benchmarks
    assert len(names) == 2
    assert "secret" not in " ".join(names)


def test_a_file_is_read_as_people_save_and_paste_it(load):
    text = (
        "\ufeff# the suite, isn't it \\\r\n$ echo '#1' \"a # b\" # the first \\\r\n"
        "root@lab:~# hackbench -g 8 \\\r\n    -l 10\r\n\r\n  # hackbench -p\r\nseq 3 |\r\n  tail -1\r\n"
    )
    found = [" ".join(line.split()) for line in lines_of(load(file=text)).values()]
    assert found == ["echo '#1' \"a # b\"", "hackbench -g 8 -l 10", "seq 3 | tail -1"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("# nothing\n\n", "has no benchmark"),
        ("echo 1\n\necho 'two\necho 3\n", r"lines.txt:3: it has a ' that is never closed"),
        pytest.param("".join(f"echo {n}\n" for n in range(100_000)), "100000 benchmarks", id="long"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(load, file, message):
    with pytest.raises(UsageError, match=message):
        load(file=file)


def test_common_keys_are_defaults_and_the_output_of_a_known_tool_is_read_its_own_way(load):
    text = """
benchmark: {timeout: 9, env: {A: a, B: b}}
benchmarks:
  known: hackbench -g 8
  own: {line: echo 1, timeout: 3, env: {B: own}}
  kind: {kind: sysbench, args: cpu}
"""
    settings = load(text=text, benchmark__better="lower", benchmark__pattern=r"(\d+)")
    known, own, kind = settings.benchmarks.values()
    assert [one.timeout for one in (known, own, kind)] == [9, 3, 9]
    assert (own.env, own.better, own.pattern) == ({"A": "a", "B": "own"}, "lower", r"(\d+)")
    assert (known.better, known.pattern, kind.better) == (None, "", None)
    assert settings.of("own").benchmark is own
    assert load(text=text, benchmarks__known__warmup="2").benchmarks["known"].warmup == 2


def test_flags_replace_the_benchmarks_of_the_config(load):
    text = "benchmark: {timeout: 9}\nbenchmarks: {a: echo 1, b: echo 2}"
    assert load("seq 3", text=text).benchmarks == {}
    settings = load("seq 3", file="hackbench", text=text)
    assert {name: one.timeout for name, one in settings.benchmarks.items()} == {"seq": 9, "hackbench": 9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("benchmarks:\n  a: echo 1\n  b: {line: echo 2, warmup: x}", r"config.yaml:3: benchmarks.b.warmup"),
        ("benchmarks:\n  a: echo 1\n  b: {line: echo 2, tmeout: 3}", "unknown key `benchmarks.b.tmeout`"),
        ("benchmarks:\n  a: echo 1\n  b: {timeout: 3}", "benchmarks.b does not say what to run"),
        ("benchmarks: [echo 1, echo 2]", "expected a section"),
    ],
)
def test_a_mistake_is_named_with_its_benchmark(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text=text)


def test_the_journal_and_the_bundle_repeat_the_suite_without_its_file(load, tmp_path):
    (tmp_path / "own.sh").write_text("echo 1\n")
    settings = load(file="hackbench\nsh own.sh\n", benchmark__better="lower", benchmark__may_destroy="/dev/x")
    (tmp_path / "lines.txt").unlink()
    stored = settings.model_dump(mode="json")
    assert config.restore(stored) == settings
    assert {one.timeout for one in config.restore(stored, {"benchmark.timeout": "7"}).measured} == {7}
    Copier(tmp_path / "inputs").keep_all({"": settings.of("hackbench")})
    assert yaml.safe_load((tmp_path / "inputs/bisectperf.yaml").read_text())["benchmarks"] == {
        "hackbench": {"kind": "line", "line": "hackbench"},
        "sh": {"kind": "line", "line": "sh own.sh", "better": "lower", "files": ["own.sh"]},
    }


def test_a_line_of_the_file_is_kept_beside_a_benchmark_of_its_name(load, tmp_path):
    (tmp_path / "lines").write_text("hackbench -p\nseq 1\n")
    settings = load(text="suite: lines\nbenchmarks: {hackbench: hackbench -g 8, seq: {warmup: 2}}")
    assert sorted(lines_of(settings).values()) == ["hackbench -g 8", "hackbench -p", "seq 1"]
    assert settings.benchmarks["seq"].warmup == 2


def test_the_bundle_repeats_the_default_suite_with_its_programs(load, tmp_path):
    settings = load(suite="default")
    Copier(tmp_path / "inputs").keep_all({"": settings})
    again = config.load(tmp_path / "inputs/bisectperf.yaml")
    assert lines_of(again) == lines_of(settings)
    sources = {path for one in again.measured for path in one.files}
    assert sources and all(path.parent == tmp_path / "inputs" and path.is_file() for path in sources)
