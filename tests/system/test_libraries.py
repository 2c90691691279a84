"""The libraries that go into a guest. tests/kernel/test_other_hosts.py boots such images."""

import subprocess
from pathlib import Path

import pytest

from bisectperf.errors import UsageError
from bisectperf.system import libraries
from tests.support.other_hosts import build_own_program, use_archs_ldd


def test_the_loader_goes_where_programs_ask_for_it_on_arch(tmp_path, monkeypatch):
    usual = libraries.needed_by([Path("/bin/ls")])
    use_archs_ldd(tmp_path, monkeypatch)
    assert "/lib64/ld-linux-x86-64.so.2 => /usr/" in subprocess.check_output(["ldd", "/bin/ls"], text=True)
    on_arch = libraries.needed_by([Path("/bin/ls")])
    assert usual.keys() <= on_arch.keys()
    assert on_arch["lib64/ld-linux-x86-64.so.2"].samefile("/lib64/ld-linux-x86-64.so.2")


@pytest.mark.parametrize("relative", [False, True])
def test_a_library_from_ld_library_path_goes_beside_libc(tmp_path, monkeypatch, relative):
    program, folder = build_own_program(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", folder.name if relative else str(folder))
    places = libraries.needed_by([program, Path("/bin/ls")])
    (libc,) = (Path(place) for place in places if place.endswith("/libc.so.6"))
    assert places[str(libc.with_name("libown.so"))] == folder / "libown.so"


def test_a_missing_library_is_named_unless_only_a_plugin_needs_it(tmp_path):
    program, _ = build_own_program(tmp_path)
    with pytest.raises(UsageError, match=r"needs libown\.so"):
        libraries.needed_by([program])
    assert libraries.needed_by([Path("/bin/ls")], plugins=[program]) == libraries.needed_by([Path("/bin/ls")])
