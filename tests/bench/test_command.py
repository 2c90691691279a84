"""What a job file needs. tests/bench measures with the real tools."""

from bisectperf.bench.tools.fio.job_file import read_job


def test_what_a_job_needs_of_the_guest(tmp_path):
    (tmp_path / "job").write_text(
        "[a]\nioengine=io_uring\ndirectory=/mnt/a:/mnt/b/\n"
        "[b]\nfilename=/dev/nullb0 ; fast\n[c]\nfilename=/srv/x/file"
    )
    needs = read_job(tmp_path / "job").requirements()
    assert (needs.directories, needs.devices) == (("/mnt/a", "/mnt/b", "/srv/x"), ("/dev/nullb0",))
    assert needs.kconfig["IO_URING"] == needs.kconfig["BLK_DEV_NULL_BLK"] == "y"
