import json
from pathlib import Path

import pytest
import yaml

from tests.support.program import bisectperf

HERE = Path(__file__).parent


@pytest.fixture
def with_line(linux, tmp_path):
    """Runs a command with --bench in a folder whose config names no benchmark. Returns the report."""

    def run(*args, line, cpus=1, **guest):
        settings = {
            "tree": str(linux),
            "build": {"fragments": ["tiny", str(HERE / "lines.config")]},
            "guest": {"cpus": cpus, "scratch": {"size": "1G"}, **guest},
        }
        (tmp_path / "bisectperf.yaml").write_text(yaml.safe_dump(settings))
        ended = bisectperf(*args, "--restart", "--bench", line, cwd=tmp_path, timeout_s=7200)
        print(ended.err, ended.out)
        assert ended.status == 0
        return json.loads(bisectperf("report", "--format", "json", cwd=tmp_path).out)

    return run
