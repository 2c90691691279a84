"""What bisectperf relies on in Dask. These tests start no cluster."""

import ast
from importlib import resources
from pathlib import Path

import pytest
import yaml

import bisectperf
from bisectperf.measure.cluster import connection
from bisectperf.measure.cluster.rpc import list_workers

# Add a name only if Dask's reference has an entry for it.
DOCUMENTED = {
    "dask.config",
    *(
        f"distributed.{name}"
        for name in ["Client", "Future", "LocalCluster", "Security", "Worker", "get_worker"]
    ),
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_documented_names_are_imported():
    """This sees imports, but not the attributes that are read from Dask's objects."""
    names = {name for path in Path(bisectperf.__file__).parent.rglob("*.py") for name in imported_names(path)}
    assert {name for name in names if name.partition(".")[0] in ("dask", "distributed")} == DOCUMENTED


@pytest.mark.parametrize("key", connection._QUIET_DASK)
def test_dask_knows_the_key_that_we_set(key):
    """Dask accepts any key, so one that it has renamed would silently do nothing."""
    section = yaml.safe_load((resources.files("distributed") / "distributed.yaml").read_text())
    for part in key.split("."):
        assert part in section
        section = section[part]


class CachingClient:
    """It has eight workers, but its first `scheduler_info` comes from a cache that holds fewer."""

    status = "running"

    def __init__(self, cached):
        self.workers = {f"tls://127.0.0.1:{9000 + n}": {"name": n, "resources": {}} for n in range(8)}
        self._answers = iter([dict([*self.workers.items()][:cached])])

    def nthreads(self):
        return dict.fromkeys(self.workers, 1)

    def scheduler_info(self, n_workers):
        assert n_workers == -1
        return {"workers": next(self._answers, self.workers)}


@pytest.mark.parametrize("cached", [0, 5])
@pytest.mark.parametrize("seen", [0, 6, 8])
def test_no_worker_is_missed_when_dask_answers_from_its_cache(cached, seen):
    client = CachingClient(cached)
    addresses = [*client.workers]
    present, new = list_workers(client, set(addresses[:seen]))
    assert present == set(addresses)
    assert [worker.address for worker in new] == addresses[seen:]
