"""Boot options and sysctls, as people paste and save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf.errors import UsageError
from bisectperf.options import kconfig_file, kernel_cmdline, running_kernel, sysctl_files


def differing(old, new):
    return [(one.name, one.old, one.new) for one in kernel_cmdline.differences(old, new)]


@pytest.mark.parametrize(
    "line",
    [
        'pti=on dyndbg="file a.c +p" nosmt',
        'BOOT_IMAGE=/vmlinuz root=UUID=1 ro quiet pti=on dyndbg="file a.c +p" nosmt -- single\n',
        '[    0.01] Kernel command line: pti=on dyndbg="file a.c +p"\n nosmt',
        "> $ cat /proc/cmdline\n> pti=on dyndbg=“file a.c +p”\u00a0nosmt rd.luks.uuid=1",
        'pti=on \\\n  dyndbg="file a.c +p" nosmt',
    ],
)
def test_a_pasted_command_line(line):
    assert differing("", line) == [
        ("pti", None, "on"),
        ("dyndbg", None, '"file a.c +p"'),
        ("nosmt", None, ""),
    ]


def test_dashes_are_underscores_and_huge_pages_stay_in_order():
    assert differing("a-b=1 c-d=1", "a_b=1 c-d=2") == [("c-d", "1", "2")]
    new = "hugepagesz=1G hugepages=1 hugepagesz=2M hugepages=9"
    (option,) = kernel_cmdline.differences("hugepages=9 x", f"{new} x")
    assert kernel_cmdline.mixed("hugepages=9 x", option.settings) == f"{new} x"


WORDS = st.lists(st.sampled_from(["a", "a=1", "a=2", "b", "b=3D", "c.d=x,y", 'e="f g"']), max_size=5)


@given(WORDS, WORDS)
def test_all_boot_options_switched_give_the_new_line(old, new):
    old, new = " ".join(old), " ".join(new)
    settings = [one for option in kernel_cmdline.differences(old, new) for one in option.settings]
    assert sorted(kernel_cmdline.mixed(old, settings).split()) == sorted(new.split())


def sysctls(tmp_path, old, new):
    (tmp_path / "old").write_text(old)
    (tmp_path / "new").write_text(new)
    return sysctl_files.read(tmp_path / "old", tmp_path / "new")


def test_a_sysctl_conf(tmp_path):
    ends = sysctls(
        tmp_path, "# mine\nvm/a=1\n-net.b = 1\t2  3\n; off\n", "vm.a = 2 # more\r\nnet.b='1 2 3'\n"
    )
    (option,) = ends.differences()
    assert (option.name, option.old, option.new) == ("vm.a", "1", "2")
    assert ends.mixed(option.settings) == {"vm.a": "2", "-net.b": "1 2 3"}


def test_two_listings_of_whole_machines(tmp_path):
    listing = (
        "$ sudo sysctl -a\nsysctl: permission denied on key 'x'\nkernel.osrelease = 6.{0}\n"
        "fs.file-nr = {0} 0 9\nnet.ipv4.conf.eth0.rp_filter = {0}\nvm.same = 1\n"
        "vm.swappiness = {0}\nvm.only{0} = 1\nkernel.empty = \n"
    )
    ends = sysctls(tmp_path, listing.format(1), listing.format(2))
    assert [one.name for one in ends.differences()] == ["vm.swappiness"]
    assert ends.mixed(()) == {"-vm.swappiness": "1"}
    with pytest.raises(UsageError, match="lists all sysctls"):
        sysctls(tmp_path, listing.format(1), "vm.a = 1")


def test_a_config_that_was_copied_from_a_web_page():
    assert kconfig_file.parse("#\u00a0CONFIG_A\u00a0is\u00a0not\u00a0set\r\nCONFIG_B=y\u00a0") == {
        "A": "n",
        "B": "y",
    }


def test_which_options_seem_unused():
    old = {"EXT4_FS": "m", "XFS_FS": "y", "IWLWIFI": "n", "BLK_DEV_DM": "m", "CC_HAS_X": "y"}
    new = old | {"XFS_FS": "m", "IWLWIFI": "m", "IWLWIFI_DEBUG": "y", "EXT4_FS_SECURITY": "y", "HZ": "100"}
    assert running_kernel.unused_options([old, new], ["ext4", "dm_mod"]) == {
        "IWLWIFI",
        "IWLWIFI_DEBUG",
        "CC_HAS_X",
    }
