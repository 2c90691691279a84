"""What is given to `xl`, and how its errors are read. tests/lab has the tests with a hypervisor."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from bisectperf import config
from bisectperf.errors import CommitError, HostError, TransientError, UsageError
from bisectperf.guests.base import GuestContext
from bisectperf.guests.xen import dom0
from bisectperf.guests.xen.guest import XenGuest, _create_error
from bisectperf.kernel_requirements import Requirements


def xl_config(folder, **keys):
    """The config of a dry run, with each value as it is written."""
    settings = config.load(None, {"guest": {"kind": "xen", **keys}}, folder).guest
    guest = XenGuest(settings, GuestContext(settings, folder, Requirements(), folder / "private"))
    return dict(line.split(" = ", 1) for line in guest.describe()[1:])


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ('dyndbg="file a.c +p"', r"dyndbg=\"file a.c +p\""),
        ("a\\b\nc", r"a\\b\nc"),
        ("é \x1b[0m", "é \x1b[0m"),  # xl refuses \u001b
    ],
)
def test_text_has_only_the_escapes_that_xl_knows(tmp_path, text, written):
    assert xl_config(tmp_path, cmdline=text)["cmdline"].endswith(f' {written}"')


def test_memory_is_in_mib_and_each_vcpu_has_one_cpu(tmp_path):
    values = xl_config(tmp_path, memory="2G", cpus=2, pin="4-6")
    assert (values["memory"], values["vcpus"], values["cpus"]) == ("2048", "2", '["4", "5"]')


def test_there_are_two_vcpus_even_on_one_cpu(tmp_path):
    values = xl_config(tmp_path, pin="4")
    assert (values["vcpus"], values["cpus"]) == ("2", '["4", "4"]')


def test_a_path_comes_last_in_its_disk_so_it_may_have_commas(tmp_path):
    disks = xl_config(tmp_path, disks={"data": {"device": "/dev/a,b", "destroy": True}})["disk"]
    assert disks.endswith('"format=raw,vdev=xvdc,backendtype=phy,access=rw,target=/dev/a,b"]')


def test_a_command_line_that_xen_would_cut_off_is_refused(tmp_path):
    network = {"bridge": "own", "address": "192.0.2.7/24"}
    ours = xl_config(tmp_path, **network)["cmdline"].strip('"').replace("KEY", "k" * 68)
    fits = "x" * (1023 - len(ours) - 1)
    xl_config(tmp_path, cmdline=fits, **network)
    with pytest.raises(UsageError, match="too long for a PV guest"):
        xl_config(tmp_path, cmdline=f"{fits[1:]}é", **network)
    xl_config(tmp_path, cmdline=f"{fits}x", mode="pvh", **network)


def test_a_folder_with_an_equals_sign_is_not_taken_for_a_setting(tmp_path):
    (tmp_path / "xl").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "xl").chmod(0o755)
    domain = dom0.DomainResources(f"{tmp_path}/a=b c")
    script = f"{domain.make_folders()}\n{domain.creation()}"
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output(["sh", "-ec", script], env=env, text=True).splitlines()
    assert words[-2:] == ["-f", f"{domain.own_folder}/config"]


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("xc_dom_find_loader: no loader found: Invalid kernel", CommitError),
        ("killing execution of /etc/xen/scripts/block add because of timeout", TransientError),
        ("script: Could not find bridge device nowhere", HostError),
    ],
)
def test_a_notice_is_not_taken_for_the_cause_of_a_failure(tmp_path, cause, kind):
    text = (
        "libxl: notice: libxl_numa.c:518:libxl__get_numa_candidate: NUMA placement failed\n"
        f"libxl: error: {cause}\n"
        "libxl: error: Domain 7:Destruction of domain failed\n"
    )
    error = _create_error(SimpleNamespace(all_text=text, timed_out=False), tmp_path / "xl.log")
    assert type(error) is kind and str(error).endswith(cause)
