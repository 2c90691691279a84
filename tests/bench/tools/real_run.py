"""Runs an installed tool with the arguments that its `plan` gives."""

import os
import shutil
import subprocess

import pytest

from tests.bench.tools.output_checks import plan


def run(tool, line, folder, newer=True):
    """Returns the output as `parse` gets it."""
    if not shutil.which(tool.name):
        pytest.skip(f"{tool.name} is not installed")
    planned, report = plan(tool, line), folder / "report"
    result = subprocess.run(
        ["sh", "-c", " ".join(["exec", tool.name, *(planned.newer_arguments * newer), *planned.arguments])],
        cwd=folder,
        env=os.environ | {"LC_ALL": "C", "BISECTPERF_REPORT": str(report)},
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    return result.stdout + (report.read_text() if report.exists() else "") + result.stderr
