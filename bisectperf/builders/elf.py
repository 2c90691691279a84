"""Reads a kernel's build id and machine code, and changes the relocations of modules."""

from __future__ import annotations

import hashlib
import re
import struct
from pathlib import Path

from bisectperf.system import process

# From the ELF specification and its x86-64 supplement.
_SHT_RELA, _RELA_BYTES = 4, 24
_PC32, _PLT32 = (struct.pack("<I", number) for number in (2, 4))


def build_id(vmlinux: Path) -> str:
    """The linker's hash in hex, which a running kernel shows in /sys/kernel/notes. Empty if it has none."""
    found = re.search(r"Build ID: ([0-9a-f]+)", process.run(["readelf", "-n", vmlinux], timeout_s=60).text)
    return found[1] if found else ""


def code_digest(path: Path) -> str:
    """Of the machine code and its addresses, which no time stamp changes. Empty if the file has none."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            sections = [
                one for one in ELFFile(file).iter_sections() if one["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            ]
        except ELFError:
            return ""
        return " ".join(f"{one['sh_addr']:x}:{hashlib.sha256(one.data()).hexdigest()}" for one in sections)


def make_relocations_plain(module: Path) -> None:
    """Turn PLT32 relocations into PC32. A kernel has no PLT, so they mean the same there."""
    data = bytearray(module.read_bytes())
    if not data.startswith(b"\x7fELF\x02\x01"):
        return
    (table,) = struct.unpack_from("<Q", data, 0x28)
    header_bytes, sections = struct.unpack_from("<HH", data, 0x3A)
    for header in range(table, table + sections * header_bytes, header_bytes):
        kind, start, size = struct.unpack_from("<4xI16xQQ", data, header)
        for at in range(start + 8, start + size, _RELA_BYTES) if kind == _SHT_RELA else ():
            if data[at : at + 4] == _PLT32:
                data[at : at + 4] = _PC32
    module.write_bytes(data)
