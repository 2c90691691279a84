"""Journals as earlier releases wrote them. Add to tests/journals, and never change what is there."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from bisectperf import config, report
from bisectperf.journal import FORMAT, State

STORED = sorted(Path(__file__).with_name("journals").glob("*.sql"))
EXPECTED = {
    "1-bisection": ("found", 26, ["c7837bce605dfaa9262a3b130acfffe3726f31a8"]),
    "1-comparison": ("compared", 1, []),
}


@pytest.mark.parametrize("dump", STORED, ids=lambda path: path.stem)
def test_a_stored_journal_opens_whole(dump, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.executescript(dump.read_text())
    trail = State(tmp_path).read()
    documents = {name: report.render(name, trail) for name in report.FORMATS}
    found = json.loads(documents["json"])
    assert (
        found["outcome"],
        len(found["samples"]),
        [one["commit"] for one in found["culprits"]],
    ) == EXPECTED[dump.stem]
    assert (
        config.restore(trail.sittings[-1].settings).benchmark.kind
        == trail.sittings[-1].settings["benchmark"]["kind"]
    )


def test_there_is_one_of_every_format():
    assert {int(path.name.partition("-")[0]) for path in STORED} == set(range(1, FORMAT + 1))
