import getpass
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.bench.bench import Bench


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
