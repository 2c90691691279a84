# What old kernels need from a new toolchain. The class Repair in repairs.py explains the keys.

- name: PLT32 in modules
  since: {binutils: "2.31"}
  arch: x86_64
  if_any: {MODULES: false}
  lacks: {arch/x86/kernel/module.c: R_X86_64_PLT32}
  pick: [b21ebf2fb4cd]
  plain_relocations: true

- name: PLT32 and address randomisation
  since: {binutils: "2.31"}
  arch: x86_64
  if_any: {RANDOMIZE_BASE: true}
  lacks: {arch/x86/tools/relocs.c: case R_X86_64_PLT32}
  pick: [b21ebf2fb4cd]
  options: {RANDOMIZE_BASE: "n"}
  affects_speed: true

- name: the linker's page size
  since: {binutils: "2.31"}
  arch: x86_64
  if_any: {RELOCATABLE: true, EFI_STUB: false, XEN: false}
  lacks: {arch/x86/Makefile: max-page-size}
  flags: {LD: ["-z", "max-page-size=0x200000"]}
  affects_speed: true

- name: objtool before ORC
  since: {hostgcc: "8"}
  arch: x86_64
  if_any: {STACK_VALIDATION: false}
  has: {tools/objtool/Makefile: "."}
  lacks: {arch/x86/Kconfig.debug: ORC}
  options: {STACK_VALIDATION: "n"}

- name: objtool and empty objects
  since: {binutils: "2.36"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/objtool/elf.c: 'WARN\("missing symbol table'}
  pick: [1d489151e9f9]

- name: objtool and -Wrestrict in the pager
  since: {hostgcc: "8"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/lib/subcmd/pager.c: 'select\(1, &in, NULL, &in'}
  pick: [ad343a98e74e]

- name: objtool and -Wrestrict in str_error_r
  since: {hostgcc: "8"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/lib/str_error_r.c: "errnum, buf, buflen, err"}
  pick: [854e55ad289e]

- name: objtool and -Wuse-after-free
  since: {hostgcc: "12"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/lib/subcmd/subcmd-util.h: 'realloc\(ptr, 1\)'}
  pick: [52a9dab6d892]
  flags: {HOSTCC: ["-w"]}

- name: objtool and strlcpy
  since: {glibc: "2.38"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/include/linux/string.h: strlcpy}
  lacks: {tools/include/linux/string.h: redundant-decls}
  pick: [6c4798d3f08b]
  flags: {HOSTCC: ["-w"]}

- name: escaped hash signs in the tools' makefiles
  since: {make: "4.3"}
  arch: x86_64
  has: {arch/x86/Kconfig.debug: ORC, tools/build/Build.include: '\\# using basic'}
  pick: [9564a8cf422d, 9feeb638cde0]

- name: position-independent code by default
  since: {gcc: "5"}
  has: {Makefile: "^VERSION = [234]$"}
  lacks: {Makefile: fno-PIE}
  flags: {CC: ["-fno-PIE"]}

- name: ____ilog2_NaN
  since: {gcc: "7"}
  has: {include/linux/log2.h: ____ilog2_NaN}
  pick: [474c90156c8d]

- name: __force_order defined twice
  since: {gcc: "10"}
  arch: x86_64
  if_any: {RANDOMIZE_BASE: true}
  has:
    arch/x86/boot/compressed/kaslr_64.c: "^unsigned long __force_order"
    arch/x86/boot/compressed/pgtable_64.c: "^unsigned long __force_order"
  pick: [df6d4f9db79c]
  flags: {CFLAGS_kaslr_64.o: ["-fcommon"], CFLAGS_pgtable_64.o: ["-fcommon"]}

- name: __force_order defined twice, before the file was renamed
  since: {gcc: "10"}
  arch: x86_64
  if_any: {RANDOMIZE_BASE: true}
  has:
    arch/x86/boot/compressed/pagetable.c: "^unsigned long __force_order"
    arch/x86/boot/compressed/pgtable_64.c: "^unsigned long __force_order"
  flags: {CFLAGS_pagetable.o: ["-fcommon"], CFLAGS_pgtable_64.o: ["-fcommon"]}

- name: yylloc defined twice
  since: {hostgcc: "10"}
  if_any: {OF: false, ARM64: false}
  has: {scripts/dtc/dtc-lexer.l: "^YYLTYPE yylloc"}
  flags: {HOSTCC: ["-fcommon"]}

# A tail call from the function that sets the stack canary checks that canary against the old one.
- name: the stack canary of a starting CPU
  since: {gcc: "10"}
  arch: x86_64
  if_any: {SMP: true}
  has: {arch/x86/kernel/smpboot.c: boot_init_stack_canary}
  lacks: {arch/x86/kernel/smpboot.c: prevent_tail_call_optimization}
  flags:
    CFLAGS_smpboot.o: ["-fno-optimize-sibling-calls"]
    CFLAGS_smp_pv.o: ["-fno-optimize-sibling-calls"]

- name: C23 by default
  since: {gcc: "15"}
  lacks: {arch/x86/boot/compressed/Makefile: "-std="}
  flags: {CC: ["-std=gnu11"], HOSTCC: ["-std=gnu11"]}

- name: SELinux and the host's address families
  if_any: {SECURITY_SELINUX: false}
  has: {scripts/selinux/genheaders/genheaders.c: "sys/socket.h"}
  pick: [dfbd199a7cfe]
  options: {SECURITY_SELINUX: "n"}
  affects_speed: true
