"""A real dropbear on loopback."""

import contextlib
import os
import socket
import subprocess

from bisectperf.system import host, process


@contextlib.contextmanager
def server(folder, public_key):
    """Yields its port and host key. It has a user database of its own, so no real home is involved."""
    programs, home = host.require_programs(["dropbear", "dropbearkey"]), folder / "home"
    (home / ".ssh").mkdir(parents=True, mode=0o700)
    home.chmod(0o700)
    (home / ".ssh/authorized_keys").write_text(f"{public_key}\n")
    (home / ".ssh/authorized_keys").chmod(0o600)
    (folder / "passwd").write_text(f"tester:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
    (folder / "group").write_text(f"tester:x:{os.getgid()}:\n")
    made = subprocess.check_output(
        [programs["dropbearkey"], "-t", "ed25519", "-f", folder / "key"], text=True
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        "LD_PRELOAD": "libnss_wrapper.so",
        "NSS_WRAPPER_PASSWD": str(folder / "passwd"),
        "NSS_WRAPPER_GROUP": str(folder / "group"),
    }
    options = ["-F", "-E", "-s", "-r", folder / "key", "-p", f"127.0.0.1:{port}", "-P", folder / "pid"]
    with process.spawn([programs["dropbear"], *options], env=env):
        yield port, made.split("ssh-ed25519 ")[1].split()[0]
