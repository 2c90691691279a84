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
