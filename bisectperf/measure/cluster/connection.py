"""Starts a cluster on loopback, or connects to the user's."""

from __future__ import annotations

import contextlib
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator

import dask.config
from distributed import Client, LocalCluster, Security

from bisectperf.config.settings import ClusterSettings
from bisectperf.errors import HostError

_CONNECT_S = 20
# Dask's profilers and monitors wake up many times a second, which would disturb measurements.
_QUIET_DASK = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",  # kernels travel as the arguments of tasks
}


@contextlib.contextmanager
def connect(settings: ClusterSettings) -> Iterator[Client]:
    for name in ("distributed", "distributed.client"):  # we say what went wrong, in the user's terms
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(_QUIET_DASK))
        if settings.address:
            client = _connect_to_scheduler(settings)
        else:
            # Threads will do, since a worker hands each task to a process of its own. Without TLS, any
            # user of this host could run code through the scheduler's port.
            cluster = LocalCluster(
                n_workers=settings.workers,
                threads_per_worker=1,
                processes=False,
                protocol="tls://",
                security=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="bisectperf-")),
            )
            client = Client(stack.enter_context(cluster), set_as_default=False)
        stack.callback(client.close)
        yield client


def _connect_to_scheduler(settings: ClusterSettings) -> Client:
    security = None
    if settings.ca and settings.cert and settings.key:
        security = Security(
            tls_ca_file=os.fspath(settings.ca),
            tls_client_cert=os.fspath(settings.cert),
            tls_client_key=os.fspath(settings.key),
            require_encryption=True,
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # Dask warns of other versions; we check each worker
            return Client(settings.address, security=security, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise HostError(
            f"cannot join the cluster at {settings.address}: {error.__cause__ or error}",
            "Is the scheduler running, and was cluster.cert signed by its authority?",
        ) from error
