"""The scripts that put a kernel on a real machine, start it once, and take it away again."""

from __future__ import annotations

import re
import secrets
from shlex import quote

from bisectperf.built_kernel import Kernel

BOOT_PARAMETER = "bisectperf.boot"  # on the command line of every kernel that we start

_DETACHED = "setsid sh -c {} < /dev/null > /dev/null 2>&1 &"
REBOOT = _DETACHED.format(quote("sleep 1; sync; reboot || reboot -f"))
_KEXEC = _DETACHED.format(
    quote("sleep 1; [ -d /run/systemd/system ] && exec systemctl kexec; sync; kexec -e")
)

# Debian's names, or Fedora's.
_GRUB = """
grub=grub; command -v grub-reboot > /dev/null || grub=grub2
"""

# One link claims the machine, so that two bisections never restart it under each other. The files are copied
# as plain contents: `mv` and `cp -a` would bring along an SELinux label under which modules cannot load,
# and /boot may be on FAT, which has no owners and no links.
_CLAIM = """
mkdir -p {folder}
ln -sT {name} {folder}/claim 2> /dev/null ||
    {{ echo "another bisection has claimed it, with the link" {folder}/claim >&2; exit 1; }}
mkdir {own} {own}/scratch {own}/files {own}/artifacts
tar -xmf - -C {own}/artifacts --no-same-owner
cat {own}/artifacts/{image} > /boot/{name}.kernel
rm {own}/artifacts/{image}
modules=/lib/modules/{release}
if [ -d {own}/artifacts/modules/{release} ] && [ -e "$modules" ]; then
    # Only an image that is installed here may use the modules that are here.
    cmp -s /boot/{name}.kernel /boot/vmlinuz-{release} ||
        {{ echo "$modules belongs to another kernel; give this one a LOCALVERSION" >&2; exit 1; }}
elif [ -d {own}/artifacts/modules/{release} ]; then
    mkdir -p /lib/modules
    mkdir "$modules.{name}"
    touch "$modules.{name}/{name}"
    cp -RP {own}/artifacts/modules/{release}/. "$modules.{name}"
    mv -T "$modules.{name}" "$modules"
    if command -v restorecon > /dev/null; then restorecon -R "$modules"; fi
fi
rm -rf {own}/artifacts/modules
"""

_INITRAMFS = """
if [ ! -e /boot/config-{release} ] && [ -e {own}/artifacts/config ]; then
    {{ echo "# {name}"; cat {own}/artifacts/config; }} > /boot/config-{release}
fi
if command -v mkinitramfs > /dev/null; then mkinitramfs -o /boot/{name}.initrd {release}
elif command -v dracut > /dev/null; then dracut --quiet /boot/{name}.initrd {release}
elif command -v mkinitcpio > /dev/null; then mkinitcpio --kernel {release} --generate /boot/{name}.initrd
fi
"""

# Without an initramfs, the kernel cannot find a file system by its UUID or label.
_COMMAND_LINE = """
words=$(sed -E -e :again -e {left_out} -e 't again' /proc/cmdline)
if [ ! -e /boot/{name}.initrd ]; then
    case $words in *root=UUID=* | *root=LABEL=*)
        partition=$(findmnt -no PARTUUID /)
        [ -n "$partition" ] ||
            {{ echo "its root needs an initramfs, so the kernel needs modules" >&2; exit 1; }}
        words="$words root=PARTUUID=$partition"
    esac
fi
words="$words panic=5 oops=panic {word}={name} "{extra}
"""

_BY_KEXEC = """
set --
[ ! -e /boot/{name}.initrd ] || set -- --initrd=/boot/{name}.initrd
kexec -l /boot/{name}.kernel "$@" --command-line="$words" || exit {unloadable}
"""

# GRUB forgets the one-shot entry by writing to its environment block, which it cannot do on LVM, RAID or
# btrfs. There, a kernel that hangs would be started again after every reset.
_BY_GRUB = """
grep -q custom.cfg /boot/$grub/grub.cfg && grep -q next_entry /boot/$grub/grub.cfg ||
    {{ echo "grub.cfg does not read custom.cfg or next_entry; run $grub-mkconfig" >&2; exit 1; }}
case "$($grub-probe -t abstraction /boot/$grub)$($grub-probe -t fs /boot/$grub)" in ext2 | xfs | fat) ;; *)
    echo "GRUB cannot start a kernel just once from this /boot; use kexec" >&2; exit 1
esac
{{
    echo "menuentry {name} --id {name} {{ # {name}"
    echo "search --no-floppy --fs-uuid --set=root $($grub-probe -t fs_uuid /boot/{name}.kernel) # {name}"
    set -f
    echo "linux $($grub-mkrelpath /boot/{name}.kernel) $(printf "'%s' " $words) # {name}"
    [ ! -e /boot/{name}.initrd ] || echo "initrd $($grub-mkrelpath /boot/{name}.initrd) # {name}"
    echo "}} # {name}"
}} > {own}/entry
$grub-script-check {own}/entry
[ -z "$(tail -c 1 /boot/$grub/custom.cfg 2> /dev/null)" ] || echo >> /boot/$grub/custom.cfg
cat {own}/entry >> /boot/$grub/custom.cfg
$grub-reboot {name}
"""

_REMOVE = """
if grep -qs {name} /boot/$grub/grubenv; then $grub-editenv /boot/$grub/grubenv unset next_entry; fi
if grep -qs {name} /boot/$grub/custom.cfg; then
    sed -i '/ # {name}$/d' /boot/$grub/custom.cfg
    [ -s /boot/$grub/custom.cfg ] || rm /boot/$grub/custom.cfg
fi
if [ -e {own}/entry.kexec ]; then kexec -u || :; fi
[ ! -e /lib/modules/{release}/{name} ] || rm -rf /lib/modules/{release}
if grep -qsx "# {name}" /boot/config-{release}; then rm /boot/config-{release}; fi
rm -rf /lib/modules/{release}.{name} /boot/{name}.kernel /boot/{name}.initrd
grep -qF {name}/ /proc/mounts || rm -rf --one-file-system {own} || :
[ "$(readlink {folder}/claim)" != {name} ] || rm {folder}/claim
rmdir {folder} 2> /dev/null || :
sync
if grep -q {word}={name} /proc/cmdline; then
    {reboot}
fi
"""


class Installation:
    UNLOADABLE = 77  # the status of `start` if kexec rejects the kernel

    def __init__(self, kernel: Kernel, folder: str) -> None:
        self.name = f"bisectperf-{secrets.token_hex(6)}"
        self.own_folder = f"{folder}/{self.name}"
        # If the machine kept an option that only one end has, both ends would have it.
        names = (name.replace(".", "[.]") for name in ("BOOT_IMAGE", "initrd", *kernel.ends_boot_options))
        either = re.sub("[-_]", "[-_]", "|".join(names))
        self._values = {
            "left_out": quote(f's#(^| )({either})(=("[^"]*"|[^ "])*)?( |$)#\\5#'),
            "name": self.name,
            "own": quote(self.own_folder),
            "folder": quote(folder),
            "image": kernel.image.name,
            "release": quote(kernel.release or _release_of_modules(kernel) or self.name),
            "word": BOOT_PARAMETER,
            "unloadable": self.UNLOADABLE,
            "reboot": REBOOT,
        }
        self._has_modules = kernel.modules.is_dir()

    def install(self) -> str:
        """The script reads the kernel's folder as a tar archive from its standard input."""
        initramfs = _INITRAMFS if self._has_modules else ""
        return (_CLAIM + initramfs + "sync").format_map(self._values)

    def start(self, method: str, cmdline: str) -> str:
        load = "touch {own}/entry.kexec" + _BY_KEXEC if method == "kexec" else _GRUB + _BY_GRUB
        script = (_COMMAND_LINE + load).format(extra=quote(cmdline), **self._values)
        return f"set -e\n{script}sync\n{_KEXEC if method == 'kexec' else REBOOT}"

    def removal(self) -> str:
        """The script also restarts a machine that is still running this kernel."""
        return _GRUB + _REMOVE.format_map(self._values)


def _release_of_modules(kernel: Kernel) -> str:
    return next((path.name for path in kernel.modules.glob("*")), "")
