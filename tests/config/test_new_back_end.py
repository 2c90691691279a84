"""A new benchmark or guest needs its own file and one line in a table. This file is such a file for both."""

import contextlib
import io
import json
import re
import shlex
import tarfile
from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated

import jsonschema
import pytest
import yaml

from bisectperf import api, config, report
from bisectperf.bench import BENCHMARKS, saved_output
from bisectperf.bench.base import BadOutput, Benchmark, Metric, select_metric
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools import TOOLS
from bisectperf.bench.tools.base import ToolBenchmark
from bisectperf.cli import doctor_checks
from bisectperf.config.all_keys import json_schema
from bisectperf.config_fields.section import InputFile, Kind, Role
from bisectperf.config_fields.units import FilePath
from bisectperf.errors import UsageError
from bisectperf.guests import GUESTS
from bisectperf.guests.local import LocalGuest
from bisectperf.guests.settings import GuestSettings
from bisectperf.journal import State
from bisectperf.measure.cluster import transfer
from bisectperf.system import hashing
from bisectperf.system.host import Finding
from tests.support.repos import line, make_repository

SLOW_FROM = 3


class StopwatchSettings(BenchmarkSettings):
    script: Annotated[FilePath | None, InputFile(), Role.COUNTS_BY_CONTENT] = None
    args: tuple[str, ...] = ()  # sysbench has a key of this name too, with another type
    verbose: Annotated[bool, Role.CHANGES_NO_RESULT] = False

    implied_by = "script"


class Stopwatch(Benchmark):
    """A benchmark with keys of its own."""

    name = title = "stopwatch"
    settings = StopwatchSettings
    sign = re.compile("^lap took")
    reported = (Metric("lap", "lower", "ticks"),)  # nothing in this name tells that less is better
    is_long = False

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.metric = select_metric(settings, self.name, self.reported)

    def fingerprint(self):
        return {"script": hashing.digest_file(self._settings.script), **super().fingerprint()}

    def describe(self):
        return shlex.join(["sh", str(self._settings.script), *self._settings.args])

    @classmethod
    def parse(cls, text):
        return {"lap": float(text.removeprefix("lap took"))}


class Pingpong(ToolBenchmark):
    """A tool for `--bench`, with no more than it must have."""

    name = program = "pingpong"
    sign = re.compile(r"^pingpong: ", re.MULTILINE)
    reported = (Metric("trip", "lower", "ticks"),)

    @classmethod
    def parse(cls, text):
        if not (found := re.search(r"pingpong: (\d+) ticks", text)):
            raise BadOutput("pingpong's result is missing")
        return {"trip": float(found[1])}


class BoardSettings(GuestSettings):
    slowdown: int = 1
    shelf: Annotated[str, Role.SITE_LOCAL] = ""

    boots = False

    def diagnose(self, arch):
        yield Finding("warning", "the board is dusty", "Dust it.")


class Board(LocalGuest):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self._slowdown = settings.slowdown

    @contextlib.contextmanager
    def boot(self, *arguments):
        with super().boot(*arguments) as machine:
            yield replace(machine, env={**machine.env, "SLOWDOWN": str(self._slowdown)})


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "stopwatch", Stopwatch)
    monkeypatch.setitem(GUESTS, "board", Kind(BoardSettings, Board))
    TOOLS.extend([Stopwatch, Pingpong])
    yield
    del TOOLS[-2:]


@pytest.fixture
def commits(tmp_path):
    return make_repository(
        tmp_path / "tree", line(5), lambda n: {"ticks": "200" if n >= SLOW_FROM else "100", "number": str(n)}
    )


@pytest.fixture
def config_file(tmp_path, commits):
    (tmp_path / "lap.sh").write_text(
        'echo lap took $(($(cat "$BISECTPERF_ARTIFACTS/ticks") * SLOWDOWN + $1))'
    )
    keys = {
        "tree": "tree",
        "build": {"command": 'cp ticks number "$BISECTPERF_ARTIFACTS"'},
        "guest": {"kind": "board", "slowdown": 2, "shelf": "top-left"},
        "benchmark": {"script": "lap.sh", "args": ["1"], "verbose": True},
    }
    (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(keys))
    return tmp_path / "bisectperf.yaml"


def test_they_bisect_and_their_roles_are_obeyed(config_file, commits, tmp_path):
    api.bisect(commits[0], commits[-1], config=config_file, state=tmp_path / "state")
    trail = State(tmp_path / "state").read()
    assert [culprit.commit for culprit in trail.summary.culprits] == [commits[SLOW_FROM]]
    assert {sample.value for sample in trail.samples} == {201, 401}
    start = trail.start
    assert (start.metric, start.unit, start.better, start.assumed) == ("lap", "ticks", "lower", False)
    assert set(start.inputs) == {
        *("build.kind", "build.command", "guest.kind", "guest.slowdown", "guest.shelf"),
        *("benchmark.kind", "benchmark.args", "metric", "script", "program cc", "program ld"),
    }
    assert config.restore(trail.invocations[-1].settings) == config.load(config_file)
    assert trail.inputs.files == ("inputs/lap.sh",)
    with tarfile.open(fileobj=io.BytesIO(report.render("bundle", trail))) as bundle:
        (name,) = (name for name in bundle.getnames() if name.endswith("/bisectperf.yaml"))
        assert yaml.safe_load(bundle.extractfile(name))["guest"] == {"kind": "board", "slowdown": 2}


def test_the_benchmarks_file_reaches_a_worker(config_file, tmp_path):
    settings = config.load(config_file)
    transfer.unpack(transfer.pack_inputs([settings], SimpleNamespace(inputs=None)), tmp_path / "worker")
    script = transfer.relocate(settings, tmp_path / "worker").benchmark.script
    assert script.is_relative_to(tmp_path / "worker") and "lap took" in script.read_text()


def test_the_schema_has_their_keys(config_file):
    jsonschema.validate(yaml.safe_load(config_file.read_text()), json.loads(json.dumps(json_schema())))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"guest.kind": "qemu"}, "`shelf` belongs to `kind: board`, but the kind is qemu"),
        ({"guest.memory": "2G"}, "`memory` belongs to `kind: qemu`, but the kind is board"),
        ({"guest.slowdwon": "2"}, "Did you mean `slowdown`"),
        ({"guest.kind": "plank"}, "'local' or 'board'"),
    ],
)
def test_the_errors_know_their_keys(config_file, overrides, message):
    with pytest.raises(UsageError) as raised:
        config.load(config_file, overrides)
    assert message in f"{raised.value} {raised.value.hint}"


def test_doctor_runs_their_checks(config_file):
    assert "the board is dusty" in [
        finding.text for finding in doctor_checks.examine(config.load(config_file))
    ]


def test_parse_reads_the_benchmarks_output():
    assert saved_output.parse("lap took 7\n") == ("stopwatch", {"lap": 7})
    assert saved_output.parse("> pingpong: 7 ticks\n") == ("pingpong", {"trip": 7})


@pytest.mark.parametrize("pasted", ["$ nice ./pingpong 1 | tee log", "sh all.sh"], ids=["line", "script"])
def test_a_pasted_line_of_the_new_tool_bisects(config_file, commits, tmp_path, pasted):
    (tmp_path / "pingpong").write_text(
        '#!/bin/sh\necho "pingpong: $(($(cat "$BISECTPERF_ARTIFACTS/ticks") + $1)) ticks"; echo "took 5 s"\n'
    )
    (tmp_path / "pingpong").chmod(0o755)
    (tmp_path / "all.sh").write_text(f"{tmp_path}/pingpong 1\n")
    config_file.write_text(yaml.safe_dump(yaml.safe_load(config_file.read_text()) | {"benchmark": {}}))
    api.bisect(commits[0], commits[-1], config=config_file, state=tmp_path / "state", bench=pasted)
    trail = State(tmp_path / "state").read()
    assert [culprit.commit for culprit in trail.summary.culprits] == [commits[SLOW_FROM]]
    assert {sample.value for sample in trail.samples} == {101, 201}
    assert (trail.start.metric, trail.start.unit, trail.start.better) == ("trip", "ticks", "lower")
