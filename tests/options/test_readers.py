"""Boot options and sysctls, as people paste and save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisectperf import config
from bisectperf.errors import CommitError, UsageError
from bisectperf.guests import common_boot_code
from bisectperf.options import kconfig_file, kernel_cmdline, running_kernel, sysctl_files
from bisectperf.system.machine import LocalRunner, Machine
from tests.support.options import write_files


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
    assert kernel_cmdline.mixed("hugepages=9 x", f"{new} x", option.settings) == f"{new} x"


WORDS = st.lists(st.sampled_from(["a", "a=1", "a=2", "b", "b=3D", "c.d=x,y", 'e="f g"']), max_size=5)


@given(WORDS, WORDS)
def test_all_boot_options_switched_give_the_new_line(old, new):
    old, new = " ".join(old), " ".join(new)
    settings = [one for option in kernel_cmdline.differences(old, new) for one in option.settings]
    assert kernel_cmdline.mixed(old, new, settings) == (new if settings else old)
    assert sorted(kernel_cmdline.mixed(old, new, settings).split()) == sorted(new.split())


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
        "fs.file-nr = {0} 0 9\nkernel.threads-max = 12700{0}\nvm.same = 1\n"
        "net.ipv4.conf.default.rp_filter = {0}\nnet.ipv4.conf.enp3s0.rp_filter = {0}\n"
        "vm.swappiness = {0}\nvm.only{0} = 1\nkernel.empty = \n"
    )
    ends = sysctls(tmp_path, listing.format(1), listing.format(2))
    assert ends.mixed(()) == {"net.ipv4.conf.default.rp_filter": "1", "vm.swappiness": "1", "-vm.only1": "1"}
    assert [one.name for one in ends.differences()][1:] == ["vm.swappiness", "vm.only1", "vm.only2"]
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


GRUB = """\
# GRUB_CMDLINE_LINUX="old=1"
GRUB_DISTRIBUTOR=`lsb_release -i -s 2> /dev/null || echo Debian`
GRUB_CMDLINE_LINUX_DEFAULT="quiet"
GRUB_CMDLINE_LINUX='pti=on'
GRUB_CMDLINE_XEN="dom0_mem=1G"
GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT dyndbg=\\"file a.c +p\\" nosmt"  # for the tests
"""
DMESG = """\
root@box:~# dmesg | grep -i 'command line:'
{0}Command line: BOOT_IMAGE=/vmlinuz ro {1}
{0}x86/fpu: x87 FPU will use FXSAVE
{0}Kernel \x1b[01;31m\x1b[Kcommand line\x1b[m\x1b[K: BOOT_IMAGE=/vmlinuz ro {1}
{0}Unknown kernel command line parameters "pti=on", will be passed to user space.
"""
LINE = 'pti=on dyndbg="file a.c +p" nosmt'
ESCAPED = LINE.replace('"', '\\"')


@pytest.mark.parametrize(
    "text",
    [
        GRUB,
        GRUB.replace("\n", "\r\n"),
        *(DMESG.format(start, LINE) for start in ("", "[    0.01] ", "Mar 03 10:00:01 box kernel: ")),
        '[ 0.1] Kernel command line: pti=on \\\n[ 0.1] Kernel command line: dyndbg="file a.c +p" nosmt',
        f"\ufeff[wsl2]\r\nmemory=8GB\r\nkernel=C:\\\\bzImage\r\nkernelCommandLine = {LINE}\r\n[other]\r\na=1",
        f"initrd=\\initrd.img panic=-1 {LINE}",
        f'index=0\nkernel="/boot/vmlinuz-6.9"\nargs="ro {ESCAPED}"\nroot="/dev/sda1"\ntitle="Fedora (6.9)"',
        f"$ sudo grubby --update-kernel=ALL --args='{LINE}'",
        'title Arch Linux\nlinux /vmlinuz-linux\noptions rw pti=on\noptions dyndbg="file a.c +p" nosmt\n',
        f"LABEL arch\n\tLINUX ../vmlinuz-linux\n\tAPPEND root=/dev/sda1 {LINE}\n\tINITRD ../initramfs.img",
        f"menuentry 'Debian' {{\n\tlinux\t/boot/vmlinuz-6.1 ro {LINE} $vt_handoff\n\tinitrd /boot/initrd\n}}",
        f'CONFIG_CMDLINE="{ESCAPED}"',
        f"[me@box ~]$ cat /proc/cmdline\n/boot/vmlinuz-6.1 {LINE}\n[me@box ~]$ ",
        f"'{LINE}'",
    ],
)
def test_boot_options_from_logs_and_boot_loaders(text):
    assert kernel_cmdline.mixed(text, "", ()) == LINE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('args="ro $tuned_params"', r"\$tuned_params, whose value"),
        ("Command line: a=1\nCommand line: a=2", "2 different command lines"),
        ("title A\noptions a=1\ntitle B\noptions a=2", "2 different command lines"),
        ('GRUB_CMDLINE_LINUX="a=1', "quote that is not closed"),
        ("pti = on", "'=' is not a boot option"),
        (__file__, "the name of a file"),
    ],
)
def test_boot_options_that_cannot_be_known(text, message):
    with pytest.raises(UsageError, match=message):
        kernel_cmdline.parse(text)


def test_the_guests_own_command_line_may_be_pasted_too():
    for text, words in ((GRUB, LINE), ("init=/nothing panic=0", "init=/nothing panic=0")):
        assert config.load(None, {"guest.cmdline": text}).guest.cmdline == words


def mixtures(old, new):
    return [kernel_cmdline.mixed(old, new, one.settings) for one in kernel_cmdline.differences(old, new)]


def test_a_mixture_keeps_the_order_of_both_lines():
    new = "default_hugepagesz=1G hugepages=4 b"
    assert mixtures("hugepages=4", new) == ["default_hugepagesz=1G hugepages=4", "hugepages=4 b"]
    assert "iommu.passthrough=0 iommu=pt" in mixtures("iommu=pt a", "a iommu.passthrough=0 iommu=pt b")[0]
    interleaved = "hugepages=1 default_hugepagesz=1G hugepagesz=2M hugepages=9"
    assert kernel_cmdline.mixed(interleaved, "", ()) == interleaved


def test_another_order_is_an_option_only_where_it_can_matter():
    assert mixtures("a b", "b a") == []
    old, new = "iommu=pt iommu.passthrough=0", "iommu.passthrough=0 iommu=pt"
    assert mixtures(old, f"{new} b") == [new, f"{old} b"]


def test_a_module_gets_its_parameters():
    line = 'virtio-blk.poll_queues=2 virtio_net.x=1 virtio_blk.dyndbg="file a.c +p" virtio_blk'
    assert kernel_cmdline.module_parameters(line, "virtio_blk") == ["poll_queues=2", 'dyndbg="file a.c +p"']


def listings(tmp_path, old, new):
    return sysctls(tmp_path, *(f"kernel.osrelease = 6.1\n{text}\n" for text in (old, new)))


@pytest.mark.parametrize(
    "name",
    [
        "vm.max_map_count",
        "vm.min_free_kbytes",
        "net.ipv4.tcp_mem",
        "dev.raid.speed_limit_max",
        "net.ipv4.conf.eth0.rp_filter",
        "fs.file-max",
    ],
)
def test_a_real_setting_in_a_listing_is_searched_and_must_be_set(tmp_path, name):
    ends = listings(tmp_path, f"{name} = 65530", f"{name} = 1024")
    assert ends.mixed(ends.differences()[0].settings) == {name: "1024"}


@pytest.mark.parametrize("unit", ["dirty_bytes", "dirty_background_bytes", "overcommit_kbytes"])
def test_a_ratio_and_its_twin_in_bytes_are_one_option(tmp_path, unit):
    amount, ratio = f"vm.{unit}", f"vm.{unit.rpartition('_')[0]}_ratio"
    texts = (f"{amount} = 0\n{ratio} = 20", f"{amount} = 8192\n{ratio} = 0")
    for ends in (listings(tmp_path, *texts), sysctls(tmp_path, f"{ratio}=20", f"{ratio}=20\n{amount}=8192")):
        (option,) = ends.differences()
        assert (option.name, option.old, option.new) == (amount, f"0 with {ratio}=20", "8192")
        assert (ends.mixed(option.undo), ends.mixed(option.settings)) == ({ratio: "20"}, {amount: "8192"})
    ends = listings(tmp_path, texts[1], texts[1].replace("8192", "9999"))
    assert ends.mixed(ends.differences()[0].settings) == {amount: "9999"}


@pytest.mark.parametrize(
    "text",
    [
        "sysctl: permission denied on key 'a.b'\nsysctl: vm.a = 1\npermission denied on key 'a.c'\nvm.b=20",
        'vm.a = 1\nvm.b = 2sysctl: reading key "net.ipv6.conf.all.stable_secret"\n0\n',
        "vm.a = 1\nvmsysctl: permission denied on key 'a.b'\nsysctl: permission denied on key 'a.c'\n.b = 20",
        "error: permission denied on key 'a.b'\nvm.a = 1\nsysctl: error reading key 'x': Invalid\nvm.b = 20",
        "$ sudo sysctl -w vm.a=1\n[sudo] password for me:\nsysctl -w 'vm.b=20'",
        "* Applying /etc/sysctl.d/9.conf ...\nvm.a = 1\nvm.b = 20\n# sysctl -w vm.c=1",
    ],
)
def test_sysctls_among_errors_and_commands(tmp_path, text):
    assert sysctls(tmp_path, text, "").old == {"vm.a": "1", "vm.b": "20"}


@pytest.fixture
def set_in(tmp_path, monkeypatch):
    """Sets sysctls with the guest's shell, in a folder that stands for /proc/sys. Returns their values."""
    root = tmp_path / "sys"
    script = common_boot_code._SET_SYSCTL.replace("cd /proc/sys", f"cd {root}")
    monkeypatch.setattr(common_boot_code, "_SET_SYSCTL", script)
    names = [f"net/conf/{name}/filter" for name in ("all", "lo", "eth0", "eth0.100")]
    write_files(root, dict.fromkeys([*names, "vm/counter", "vm/min_free_kbytes"], "0"))
    (root / "vm/counter").chmod(0o444)

    def run(text):
        machine = Machine(LocalRunner(), scratch="/", files="/", home="/")
        common_boot_code.set_sysctls(machine, sysctls(tmp_path, text, "").mixed(()))
        return "".join((root / name).read_text().strip() for name in names)

    return run


def test_the_syntax_of_sysctl_d(set_in):
    assert set_in("net.conf.lo.filter = 1\nnet.conf.*.filter = 2\n-net.conf.all.filter\n") == "0122"
    assert set_in("net.conf.eth0/100.filter = 3\n-net.none = 1\n-vm.counter = 1") == "0123"
    assert set_in("net/conf/eth0.100/filter = 4") == "0124"


def test_each_sysctl_that_cannot_be_set_is_named_with_its_cause(set_in):
    with pytest.raises(CommitError) as raised:
        set_in("net.none = 1\nnet.*.nothing = 1\nvm.counter = 1\nvm.min_free_kbytes = 99999999999")
    assert str(raised.value).splitlines()[:4] == [
        "net.*.nothing cannot be set: this kernel has no such sysctl",
        "net.none cannot be set: this kernel has no such sysctl",
        "vm.counter cannot be set: it can only be read",
        "vm.min_free_kbytes cannot be set to 99999999999: that is over half of the guest's memory",
    ]
