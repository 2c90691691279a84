import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from bisectperf import config
from bisectperf.config import all_keys
from bisectperf.errors import UsageError

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "bisectperf.yaml"

    def loader(text, overrides=None):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(path, overrides)

    return loader


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("guest.memory", "512M", 512 << 20),
        ("guest.memory", "2GiB", 2 << 30),
        ("guest.memory", "1.5 gb", 3 << 29),
        ("benchmark.timeout", "15m", 900),
        ("benchmark.timeout", "1h 30min", 5400),
        ("benchmark.timeout", "90", 90),
        ("search.min_change", "5%", 0.05),
        ("search.min_change", "1e-3", 0.001),
        ("search.first_parent", "off", False),
        ("search.paths", "block", ("block",)),
        ("search.max_builds", "010", 10),
        ("build.config", "6.10", "6.10"),
        ("build.config", "0123456", "0123456"),
        ("terms.old", "off", "off"),
        ("tree", "~/linux", Path.home() / "linux"),
        ("tree", "~", Path.home()),
    ],
)
def test_values_as_people_write_them(load, key, text, value):
    section, _, name = key.rpartition(".")
    settings = load(f"{section}:\n  {name}: {text}" if section else f"{name}: {text}")
    assert getattr(getattr(settings, section) if section else settings, name) == value


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("guest:\n  memroy: 1G", ":2: unknown key `guest.memroy` Did you mean `memory`"),
        ("colour: red", ":1: unknown key `colour` The keys here are: "),
        ("folder: /", ":1: unknown key `folder`"),
        ("tree: a\n\ntree: b", ":3: `tree` is already set on line 1"),
        ("guest:\n  memory: 1024", ":2: guest.memory is '1024': expected a size with its unit"),
        ("guest:\n  cpus: many", ":2: guest.cpus is 'many': expected a valid integer"),
        ("guest: qemu", ":1: guest is 'qemu': expected a section"),
        ("guest: {kind: vmware}", "guest.kind is 'vmware': expected 'qemu'"),
        ("search: {confidence: 99}", "expected a fraction between 0 and 1, such as 0.05 or 5%"),
        ("search: {threshold: nan}", "search.threshold"),
        ("benchmark: {timeout: 5 weeks}", "expected a time such as"),
        ("benchmark: {kind: command}", "`kind: command` needs `command`"),
        ("benchmark: {kind: fio, command: x}", "`command` belongs to `kind: command`"),
        ("benchmark: {command: x, pattern: 'ops'}", "needs a group"),
        ("benchmark: {command: x, pattern: '('}", "not a regular expression"),
        ("guest: {kind: local}", "the built kernels would never be measured"),
        ("guest:\n\tcpus: 1", ":2: not valid YAML.* Indent with spaces"),
        ("- a", "expected lines of `key: value`"),
        ("a: &a [*a]", "nested deeper than 16"),
        ("a: " + "[" * 5000, "nested deeper than 16"),
        (BOMB, "more than 20000 values"),
        ("#" * (2 << 20), "larger than 1 MiB"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00", "is not text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_configs_name_the_place_and_the_fix(load, text, message):
    with pytest.raises(UsageError) as raised:
        load(text)
    assert re.search(message, f"{raised.value} {raised.value.hint}")


def test_paths_start_from_the_file(load):
    settings = load("tree: linux\nbenchmark: {job: jobs/a.fio}")
    assert (settings.tree, settings.benchmark.job) == (
        settings.folder / "linux",
        settings.folder / "jobs/a.fio",
    )


def test_flags_win_and_replace_another_kind_of_benchmark(load):
    text = "benchmark: {command: x, better: lower, timeout: 1m}"
    benchmark = load(text, {"benchmark.kind": "fio", "benchmark.job": "/a.fio"}).benchmark
    assert (benchmark.kind, benchmark.better, benchmark.timeout) == ("fio", None, 60)
    assert not benchmark.shell_commands()
    with pytest.raises(UsageError, match=r"command line: guest\.cpus"):
        load(text, {"guest.cpus": "0"})


def test_anchors_and_empty_sections(load):
    assert load("guest:\nbuild: &t {timeout: 1m}\nbenchmark: {<<: *t}").benchmark.timeout == 60


words = st.text("abcxyzé 0189._-#:'", min_size=1, max_size=12)
configs = st.fixed_dictionaries(
    {
        "tree": words,
        "guest": st.fixed_dictionaries({"memory": st.integers(64, 9999).map("{}M".format), "cmdline": words}),
        "search": st.fixed_dictionaries(
            {"min_change": st.integers(1, 99).map("{}%".format), "paths": st.lists(words)}
        ),
    }
)


@given(
    configs,
    st.sampled_from(["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    st.sampled_from("\n\r"),
    st.booleans(),
)
def test_the_way_a_config_is_saved_changes_nothing(load, data, encoding, line_end, flow):
    clean = load(yaml.safe_dump(data))
    text = yaml.safe_dump(data, allow_unicode=True, default_flow_style=flow)
    assert load(text.replace("\n", line_end.replace("\n", "\r\n")).encode(encoding)) == clean
    assert clean.guest.cmdline == data["guest"]["cmdline"]
    assert config.restore(clean.model_dump(mode="json")) == clean


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


KEYS = list(keys_of(all_keys.model()))
junk = st.recursive(
    st.text(max_size=8) | st.floats() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(KEYS), junk, st.binary(max_size=3))
def test_any_input_gives_settings_or_a_clear_error(load, key, value, tail):
    for name in reversed(key.split(".")):
        value = {name: value}
    try:
        assert isinstance(load(yaml.safe_dump(value).encode() + tail), config.Settings)
    except UsageError as error:
        assert "bisectperf.yaml" in str(error)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    job = getattr(config.load(path).benchmark, "job", None)
    assert job is None or job.is_file()
