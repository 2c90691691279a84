"""A Dask scheduler and workers as processes on loopback, each worker with a folder of its own."""

import contextlib
import datetime
import json
import os
import subprocess
import sys

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.program import wait_until


def make_certificates(folder, name):
    """An authority's certificate, and one that it has signed with its key. Returns the three paths."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, paths = (
        datetime.datetime.now(datetime.UTC),
        [folder / f"{name}.{end}" for end in ("ca", "crt", "key")],
    )

    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    for path, subject, own in ((paths[0], name, authority), (paths[1], "member", key)):
        day = datetime.timedelta(days=1)
        draft = x509.CertificateBuilder(
            named(name), named(subject), own.public_key(), x509.random_serial_number(), now - day, now + day
        )
        draft = draft.add_extension(x509.BasicConstraints(own is authority, None), critical=True)
        path.write_bytes(draft.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    paths[2].write_bytes(key.private_bytes(*form))
    return paths


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, certificates=()):
        super().__init__()
        self.folder, self.workers = folder, {}
        folder.mkdir()
        pairs = zip(("--tls-ca-file", "--tls-cert", "--tls-key"), certificates, strict=False)
        self._flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._flags += [word for pair in pairs for word in pair] + [
            "--protocol",
            "tls" if certificates else "tcp",
        ]
        notice = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", {}, "scheduler", "--port", "0", "--scheduler-file", notice)
        wait_until(lambda: notice.exists() and notice.read_text().rstrip().endswith("}"))
        self.address = json.loads(notice.read_text())["address"]

    def add(self, name, *flags, **env):
        """Unless `env` says otherwise, it counts as a machine of its own."""
        env = {"XDG_CACHE_HOME": str(self.folder / name), "BISECTPERF_MACHINE": name, **env}
        flags = [
            "--name",
            name,
            "--nthreads",
            "1",
            "--no-nanny",
            "--local-directory",
            self.folder / name,
            *flags,
        ]
        self.workers[name] = self._start(name, env, "worker", self.address, *flags)

    def _start(self, name, env, *words):
        with (self.folder / f"{name}.log").open("w") as log:
            argv = [sys.executable, "-m", "dask", *words, *self._flags]
            child = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log, cwd=self.folder)
        self.enter_context(child)
        self.callback(child.kill)
        return child
