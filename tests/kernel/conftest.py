"""Real kernels. They are kept between test runs, since the first build takes minutes."""

from pathlib import Path

import pytest

from bisectperf import demo as demos
from tests.support.kernels import kept_folder


@pytest.fixture(autouse=True)
def private_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept_folder()))


@pytest.fixture(scope="session")
def demo():
    """The demo's repository and config."""
    return demos.prepare(Path(kept_folder(), "demo"), None, 0, print)
