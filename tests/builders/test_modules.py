"""Finding and building single modules, with real make, gcc and depmod on a toy tree."""

import pytest

from bisectperf.builders.kbuild import makefiles
from bisectperf.errors import CommitError
from bisectperf.model import Subject
from bisectperf.system.arch import X86_64
from tests.builders.test_kbuild import Toy
from tests.support.toy_kernel import modular

MODULES = {
    "dm_mod": "int dm(void) { return 0; }\nEXPORT_SYMBOL(dm);",
    "dm_bufio": "int dm(void);\nint bufio(void) { return dm(); }\nEXPORT_SYMBOL(bufio);",
    "dm_thin": 'int bufio(void);\nint thin(void) { return bufio(); }\nMODULE_SOFTDEP("pre: crypto-crc");',
    "crc": 'MODULE_ALIAS("crypto-crc");',
    "ipv6": "MODULE_ALIAS_NETPROTO(PF_INET6);",
    "bluetooth": "MODULE_ALIAS_NETPROTO(31);",
    "loop": 'MODULE_ALIAS("block-major-7-*");',
}


def toy_with(folder, *changes):
    return Toy(folder, *(modular(**MODULES | change) for change in changes), base="CONFIG_MODULES=y")


def build(toy, number, *requests):
    return toy.builder.build(Subject(toy.ids[number]), toy.folder / "build.log", modules=requests)


def installed(kernel):
    index = (kernel.modules / "1.2.3/modules.dep").read_text()
    names = sorted(path.stem for path in kernel.modules.rglob("*.ko"))
    assert all(f"kernel/drivers/{name}.ko:" in index for name in names)
    return names


@pytest.mark.parametrize(
    ("requests", "modules"),
    [
        ([], []),
        (["dm_mod"], ["dm-mod"]),
        (["dm-thin"], ["crc", "dm-bufio", "dm-mod", "dm-thin"]),
        (["net-pf-10", "block-major-7-3"], ["ipv6", "loop"]),
        (["net-pf-1", "ext4"], []),
    ],
)
def test_requests_bring_their_modules_and_no_others(tmp_path, requests, modules):
    toy = toy_with(tmp_path, {})
    kernel = build(toy, 1, *requests)
    assert installed(kernel) == modules and kernel.module_requests == tuple(sorted(requests))
    assert toy.compiled() == sorted(["main", "speed", *(f"drivers/{name}" for name in modules)])
    assert kernel.objects == 2 + len(modules)
    assert build(toy, 1, *requests).cached and not build(toy, 1, *requests, "crc").cached


def test_the_message_of_modpost_from_linux_7_3_is_understood(tmp_path):
    files = modular(**MODULES)
    files["modpost"] = files["modpost"].replace('\\"$symbol\\" [$module]', "$module: symbol '$symbol'")
    assert "symbol '" in files["modpost"]
    toy = Toy(tmp_path, files, base="CONFIG_MODULES=y")
    assert installed(build(toy, 1, "dm-bufio")) == ["dm-bufio", "dm-mod"]


def test_a_kernel_does_not_depend_on_the_builds_before_it(tmp_path):
    toy = toy_with(tmp_path, {}, {"dm_bufio": "int bufio;", "dm_mod": "#error broken"})
    assert installed(build(toy, 1, "dm-bufio")) == ["dm-bufio", "dm-mod"]
    assert installed(build(toy, 2, "dm-bufio")) == ["dm-bufio"]
    with pytest.raises(CommitError, match="broken"):
        build(toy, 2, "dm-mod")


def test_only_changes_to_its_modules_change_a_kernel_or_count_as_its_source(tmp_path):
    toy = toy_with(tmp_path, {}, {"loop": "int other;"}, {"crc": "int other;"})
    build(toy, 1, "loop")
    toy.builder.cover(toy.ids[1:])
    first, same, other = (build(toy, number, "crc") for number in (1, 2, 3))
    assert first.hash == same.hash != other.hash
    read = first.dependencies_file.read_text().split()
    assert "drivers/crc.c" in read and "drivers/loop.c" not in read


def test_all_are_built_where_a_symbol_has_no_known_source(tmp_path):
    toy = toy_with(tmp_path, {"dm_mod": "int dm(void) { return 0; }"})
    kernel = build(toy, 1, "dm-bufio")
    assert kernel.module_requests is None and (kernel.modules / "1.2.3/toy.ko").exists()


def test_makefiles_are_read_as_make_would(tmp_path):
    texts = {
        "Kbuild": "obj-y += fs/ \\\n  mm/\nobj-$(CONFIG_NET:m=y) += net/",
        "fs/Makefile": "obj-y := a.o # b.o\nobj-$(CONFIG_X) += x.o\nx-y := c.o d.o\nx-$(CONFIG_NET) += e.o",
        "mm/Makefile": "ifdef CONFIG_NET\nobj-y += f.o\nelse\nobj-$(subst m,y,$(CONFIG_X)) += h.o\nendif",
        "net/Makefile": "N := i\ninclude $(srctree)/$(src)/more\nifeq ($(shell a),b)\nobj-m += $(N).o\nendif",
        "net/more": "i-objs = $(addprefix ../lib/,j.o k.o)",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert makefiles.read(tmp_path, X86_64, {"X": "m"}) == makefiles.Objects(
        {"fs/a", "mm/h"}, {"fs/x": {"fs/c", "fs/d"}}
    )
    assert makefiles.read(tmp_path, X86_64, {"NET": "m"}) == makefiles.Objects(
        {"fs/a", "mm/f"}, {"net/i": {"lib/j", "lib/k"}}
    )


def test_kconfig_runs_again_only_if_more_than_code_has_changed(tmp_path):
    toy = Toy(tmp_path, {"speed.c": "int speed(void) { return 1; }"}, {"Kconfig": "config OTHER default y"})
    runs = []
    for number in range(3):
        (tmp_path / "build.log").unlink(missing_ok=True)
        options = toy.options(number)
        runs.append(" oldconfig\n" in (tmp_path / "build.log").read_text())
    assert runs == [True, False, True] and options == {"OTHER": "y"}
