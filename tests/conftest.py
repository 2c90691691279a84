import getpass
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from bisectperf import demo as demos
from tests.support.bench import Bench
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
    real = any(map(request.node.get_closest_marker, ("kernel", "cases", "defaults", "lab", "latest")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept_folder() if real else tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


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


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "my bench")


@pytest.fixture(scope="session")
def postgres():
    """A server of our own, on a socket. Yields the variables that lead to it."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = getpass.getuser() if os.geteuid() else "postgres"  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)

        def run(program, *args):
            argv = [programs / program, "-D", f"{folder}/data", *args]
            subprocess.run(argv, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=test")
        run("pg_ctl", "-l", f"{folder}/log", "-o", f"-F -k {folder} -c listen_addresses=''", "start")
        try:
            yield {"PGHOST": folder, "PGUSER": "test", "PGDATABASE": "postgres"}
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
