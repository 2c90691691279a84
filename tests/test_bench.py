"""What a job file needs, and a command's number. tests/bench measures with the real tools."""

import pytest

from bisectperf.bench import BadOutput
from bisectperf.bench.command import read_number
from bisectperf.bench.fio_job import read_job
from bisectperf.system.capture import Result


def test_what_a_job_needs_of_the_guest(tmp_path):
    (tmp_path / "job").write_text(
        "[a]\nioengine=io_uring\ndirectory=/mnt/a:/mnt/b/\n"
        "[b]\nfilename=/dev/nullb0 ; fast\n[c]\nfilename=/srv/x/file"
    )
    needs = read_job(tmp_path / "job").requirements()
    assert (needs.directories, needs.devices) == (("/mnt/a", "/mnt/b", "/srv/x"), ("/dev/nullb0",))
    assert needs.kconfig["IO_URING"] == needs.kconfig["BLK_DEV_NULL_BLK"] == "y"


@pytest.mark.parametrize(
    ("output", "pattern", "value"),
    [
        (b"1\n 2.5e3 \r\n\n", "", 2500),
        (b"-0.5", "", -0.5),
        (b"ops: 1\nops: 7 per s\ndone", r"^ops: (\d+)", 7),
        (b"1,234", "", None),
        (b"1_000", "", None),
        (b"1e999", "", None),
        (b"12 ops", "", None),
        (b"", "", None),
        (b"done", r"ops: (\d+)", None),
    ],
)
def test_a_commands_number(output, pattern, value):
    if value is None:
        with pytest.raises(BadOutput):
            read_number(Result(0, output), pattern)
    else:
        assert read_number(Result(0, output), pattern) == value
