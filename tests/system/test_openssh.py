"""The user's machines, through OpenSSH and a jump host, both on loopback."""

import contextlib
import os
import socket
import subprocess

import pytest

from bisectperf import config
from bisectperf.errors import HostError, UsageError
from bisectperf.guests import remote_cleanup
from bisectperf.system.ssh.openssh import Remote, Unreachable
from tests.support.sshd import server


@pytest.fixture
def site(tmp_path):
    """`far` lies behind `gate`. The user's config is lax, and spread over two files."""
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    public = (tmp_path / "key.pub").read_text()
    with server(tmp_path / "gate", public) as gate, server(tmp_path / "far", public) as far:
        hosts = {"gate": gate, "far": far}
        (tmp_path / "known").write_text(
            "".join(f"{name} ssh-ed25519 {key}\n" for name, (_, key) in hosts.items())
        )
        (tmp_path / "hosts").write_text(
            "".join(f"Host {name}\nPort {port}\nHostKeyAlias {name}\n" for name, (port, _) in hosts.items())
        )
        (tmp_path / "config").write_text(
            f"Include {tmp_path}/hosts\nHost far\nProxyJump gate\nHost *\nHostName 127.0.0.1\nUser tester\n"
            f"IdentityFile {tmp_path}/key\nUserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking no\n"
        )
        yield tmp_path


@pytest.fixture
def remote(site, monkeypatch):
    if os.getuid():  # the test's server cannot make us root; scripts/test xen goes through a real sudo
        monkeypatch.setattr(Remote, "_check_for_root_or_sudo", lambda self: setattr(self, "_sudo", []))
    with contextlib.closing(Remote("far", site / "config")) as made:
        yield made


@pytest.mark.parametrize("quotes", [1500, 20_000])
def test_a_script_longer_than_dropbear_takes(remote, quotes):
    """Quoting makes five bytes of each of these."""
    remote.connect()
    text = "'" * quotes
    result = remote.run(f'cat; echo "{text}"; exit 3', stdin=b"input ", timeout_s=60)
    assert (result.status, result.text) == (3, f"input {text}\n")


def test_commands_and_a_tunnel_through_the_jump_host(remote, site):
    remote.connect()
    result = remote.run('cat; echo "$HOME"; exit 255', stdin=b"it's\0", timeout_s=60)
    assert (result.ok, result.text) == (False, f"it's\0{site}/far/home\n")
    with socket.create_server(("127.0.0.1", 0)) as listener, remote.tunnel(*listener.getsockname()) as line:
        line.sendall(b"hello")
        with listener.accept()[0] as peer:
            assert peer.recv(5) == b"hello"


def test_only_a_machine_that_is_reached_directly_has_an_address_for_load(remote, site):
    remote.connect()
    assert remote.direct_address() == ""
    with contextlib.closing(Remote("gate", site / "config")) as gate:
        gate.connect()
        assert gate.direct_address() == "127.0.0.1"


@pytest.mark.parametrize("hop", ["gate", "far"])
@pytest.mark.parametrize("fault", ["not in known_hosts", "has changed", "login was refused"])
def test_a_doubtful_key_or_a_refusal_on_any_hop_is_not_retried(remote, site, hop, fault):
    known = dict(line.split(" ", 1) for line in (site / "known").read_text().splitlines())
    if fault == "login was refused":
        (site / hop / "home/.ssh/authorized_keys").write_text("")
    elif fault == "has changed":
        known[hop] = (site / "key.pub").read_text().strip()
    else:
        del known[hop]
    (site / "known").write_text(before := "".join(f"{name} {key}\n" for name, key in known.items()))
    with pytest.raises(HostError, match=fault) as raised:
        remote.connect(86400)
    assert not isinstance(raised.value, Unreachable) and (site / "known").read_text() == before


def test_a_dropped_connection_is_told_from_a_failed_command_and_can_be_made_again(remote):
    remote.connect()
    with pytest.raises(Unreachable):
        remote.run('kill -9 "$(cut -d" " -f4 /proc/$PPID/stat)"; sleep 5', timeout_s=60)
    with pytest.raises(Unreachable):
        remote.run("true", timeout_s=60)
    remote.connect(60)
    assert remote.check("echo back", "a test") == "back\n"


def test_an_errand_that_fails_is_kept(remote, site):
    notes = site / "leftovers"
    remote_cleanup.PendingCleanup("thing", f"rmdir {site}/thing", "far", str(site / "config")).save(notes)
    with pytest.raises(HostError, match="cannot clear up"):
        remote_cleanup.run_pending(notes)
    (site / "thing").mkdir()
    assert remote_cleanup.run_pending(notes) == ["thing"]
    assert not (site / "thing").exists() and remote_cleanup.run_pending(notes) == []


@pytest.mark.parametrize(
    ("guest", "message"),
    [
        ({"kind": "ssh"}, "needs `host`"),
        ({"kind": "ssh", "host": "-oProxyCommand=x"}, "expected a plain name"),
        ({"kind": "xen", "bridge": "br0"}, "go together"),
        ({"kind": "xen", "bridge": "br0", "address": "192.0.2.7"}, "prefix length"),
        ({"kind": "xen", "disks": {"a": {"size": "1G", "iops": "5"}}}, "`iops` belongs to `kind: qemu`"),
        ({"disks": {"a": {"device": "/dev/sdz"}}}, "add `destroy: true`"),
        ({"mode": "pvh"}, "`mode` belongs to `kind: xen`"),
    ],
)
def test_bad_guests(guest, message):
    with pytest.raises(UsageError, match=message):
        config.load(None, {"guest": guest})
