"""The checks that the saved outputs of several tools must pass."""

import contextlib
import shlex
from pathlib import Path

import pytest

from bisectperf.bench import BadOutput, saved_output
from tests.bench.test_parse import FORMS

OUTPUTS = Path(__file__).parents[1] / "outputs" / "tools"


def sample(name):
    return (OUTPUTS / name).read_text()


def plan(tool, line):
    return tool.plan(shlex.split(line, posix=False))


def check_saved_output(tool, name, expected):
    check_figures(tool, name, expected)
    check_cuts(tool, name)
    check_two_runs(tool, name)


def check_figures(tool, name, expected):
    for form in FORMS.values():
        assert saved_output.parse(form(sample(name))) == (tool.name, pytest.approx(expected, rel=1e-6))


def check_cuts(tool, name):
    text = sample(name)
    whole = tool.parse(text)
    for end in range(len(text)):
        with contextlib.suppress(BadOutput):
            assert tool.parse(text[:end]) == whole, text[:end]


def check_two_runs(tool, name):
    with pytest.raises(BadOutput, match="several runs"):
        tool.parse(sample(name) * 2)
