import os

import pytest
from hypothesis import settings

from bisectperf import demo as demos
from tests.support.kernels import kept_folder
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ.update(
    GIT_CONFIG_GLOBAL=os.devnull,
    GIT_AUTHOR_NAME="Test",
    GIT_AUTHOR_EMAIL="test@example.org",
    GIT_COMMITTER_NAME="Test",
    GIT_COMMITTER_EMAIL="test@example.org",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)


@pytest.fixture(autouse=True)
def private_cache(request, tmp_path_factory, monkeypatch):
    real = any(request.node.get_closest_marker(name) for name in ("kernel", "cases", "defaults", "lab"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept_folder() if real else tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def demo():
    """The demo's repository and config."""
    return demos.prepare(kept_folder() / "demo", None, 0, print)


@pytest.fixture(scope="session")
def linux(demo):
    """The repository with Debian's kernel source, which has the tag `source`."""
    return demo.config_file.parent / "linux.git"


@pytest.fixture
def project(tmp_path):
    """Makes a repository with a planted change, a build command, a benchmark and a config."""
    return lambda **options: Project(tmp_path / "my projéct", **options)
