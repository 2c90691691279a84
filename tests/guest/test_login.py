"""What the user is told when a guest stops answering."""

import os

import pytest

from bisectperf.errors import CommitError
from bisectperf.guest.vm import login
from bisectperf.guest.vm.console import Console
from bisectperf.system.ssh.fabric_client import ConnectionLost
from tests.support.program import wait_until


@pytest.mark.parametrize("line", ["Out of memory: Killed process 65 (dropbear)", "all is well"])
def test_a_lack_of_memory_is_named(tmp_path, line):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as guest:
        console = Console(stream, tmp_path / "console.log")
        guest.write(f"{line}\n".encode())
        wait_until(console.last_line)
        with pytest.raises(CommitError) as raised, login.explaining_failures("boot", console, lambda: None):
            raise ConnectionLost("the connection was dropped")
    assert ("more guest.memory" in str(raised.value)) == ("memory" in line)
