"""A tree that real make builds in a moment, with the targets and the habits of kbuild."""

MAKEFILE = """\
.PHONY: oldconfig
CC = gcc
SOURCES := $(wildcard *.c)
OBJECTS := $(SOURCES:%.c=$(O)/%.o)

defconfig:
\tsed -n 's/^config \\(.*\\) default \\(.*\\)/CONFIG_\\1=\\2/p' Kconfig > $(O)/.config
oldconfig:
\tsh oldconfig $(O)/.config
%.o: $(O)/%.o ;
$(O)/%.o: %.c
\t@echo '  CC      $*.o'; echo $* >> $(O)/../../compiled
\t@echo 'source_$*.o := ../$<' > $(O)/.$*.o.cmd
\t@$(CC) $(KCFLAGS) -I$(O) -c $< -o $@ || { echo 'make: *** [Makefile:1: $*.o] Error 1'; exit 1; }
bzImage: $(OBJECTS)
\tsh before-link $(O)
\tmkdir -p $(O)/arch/x86/boot $(O)/include/config
\techo 1.2.3 > $(O)/include/config/kernel.release
\tgcc -Wl,--build-id $(OBJECTS) -o $(O)/vmlinux
\tcp $(O)/vmlinux $(O)/arch/x86/boot/bzImage
modules:
\techo code > $(O)/toy.ko
modules_install:
\tinstall -D $(O)/toy.ko $(INSTALL_MOD_PATH)/lib/modules/1.2.3/toy.ko
\tln -s $(O) $(INSTALL_MOD_PATH)/lib/modules/1.2.3/build
.SECONDARY:"""

# Keeps what Kconfig defines, and asks about the rest. An option without a default has unmet dependencies.
OLDCONFIG = """\
while read -r _ name _ default <&3; do
    [ -n "$default" ] || continue
    grep -E "CONFIG_$name( is not set|=)" "$1" && continue
    read -r answer || exit 1
    echo "CONFIG_$name=${answer:-$default}"
done 3< Kconfig > "$1.new"
mv "$1.new" "$1"
"""

FILES = {
    "Makefile": MAKEFILE,
    "oldconfig": OLDCONFIG,
    "before-link": "",
    "Kconfig": "config FAST default y\nconfig CONSOLE default n\nconfig MODULES default n\nconfig UNMET",
    "main.c": '#include <stdio.h>\nint speed(void);\nint main(void) { printf("%d\\n", speed()); }',
    "speed.c": "int speed(void) { return 100; }",
}

# Single modules, as kbuild makes them. A module's objects, exports and dependencies are real.
MODULE_RULES = """
include Kbuild
single-ko := $(filter %.ko, $(MAKECMDGOALS))
$(single-ko): single_modules ;
single_modules: $(single-ko:%.ko=$(O)/%.ko.o)
\tsh modpost $(O) $(single-ko)
$(O)/%.ko.o: %.c
\t@echo '  CC [M]  $*.o'; echo $* >> $(O)/../../compiled; mkdir -p $(@D)
\t@printf 'cmd := gcc -DMODULE -c\\nsource_$*.o := ../$<\\n' > $(@D)/.$(*F).o.cmd
\t@$(CC) -Iinclude -c $< -o $@ || { echo 'make: *** [Makefile:1: $*.o] Error 1'; exit 1; }
%.i: %.c
\tmkdir -p $(O)/$(@D) && $(CC) -Iinclude -E $< -o $(O)/$@
"""
# External modules. Their symbols must come from Module.symvers, KBUILD_EXTRA_SYMBOLS or each other.
EXTERNAL_RULES = """
modules_prepare: ;
ifdef M
include $(firstword $(wildcard $(M)/Kbuild $(M)/Makefile))
.DEFAULT_GOAL := modules
modules: external_modules
external_modules: $(obj-m:%.o=$(M)/%.ko.o)
\tcat $(KBUILD_EXTRA_SYMBOLS) $(wildcard $(O)/Module.symvers) > $(M)/known
\tsh modpost $(M) $(obj-m:.o=.ko) > $(M)/modpost.log
\t! grep undefined $(M)/modpost.log | sed s/WARNING/ERROR/ | grep .
$(M)/%.ko.o: $(M)/%.c
\tcd $(O) && $(CC) $(KCFLAGS) $(ccflags-y) -I../include -MMD -MF $(M)/.$*.o.cmd -c $< -o $@
endif
"""
MODPOST = """\
cd "$1" && shift
nm -A --defined-only $(printf '%s.o ' "$@") > Module.symvers
for module; do
    depends=
    for symbol in $(nm -u -j "$module.o"); do
        owner=$(grep -hs . Module.symvers known | sed -n "s,^\\(.*/\\)*\\(.*\\).ko.o:.* $symbol$,\\2,p")
        [ -n "$owner" ] || echo "WARNING: modpost: \\"$symbol\\" [$module] undefined!"
        depends=$depends$owner,
    done
    echo "const char depends[] __attribute__((section(\\".modinfo\\"))) = \\"depends=$depends\\";" |
        gcc -xc -r -nostdlib - -xnone "$module.o" -o "$module"
done
"""
MODULE_H = """\
#define MODULE_INFO(tag, text) \\
    static const char tag[] __attribute__((used, section(".modinfo"))) = #tag "=" text
#define MODULE_ALIAS(name) MODULE_INFO(alias, name)
#define QUOTED(word) #word
#define VALUE_OF(word) QUOTED(word)
#define MODULE_ALIAS_NETPROTO(number) \\
    MODULE_ALIAS("net-pf-" VALUE_OF(number))
#define MODULE_SOFTDEP(names) MODULE_INFO(softdep, names)
#define EXPORT_SYMBOL(name)
#define PF_INET6 10
"""


def modular(**sources):
    """The files for a kernel with a module in drivers/ for each keyword."""
    names = {name.replace("_", "-"): text for name, text in sources.items()}
    return {
        "Makefile": MAKEFILE + MODULE_RULES + EXTERNAL_RULES,
        "Kbuild": "obj-y += main.o speed.o drivers/",
        "drivers/Makefile": f"obj-m += {' '.join(f'{name}.o' for name in names)}",
        "modpost": MODPOST,
        "include/module.h": MODULE_H,
        **{f"drivers/{name}.c": f'#include "module.h"\n{text}' for name, text in names.items()},
    }
