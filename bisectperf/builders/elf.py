"""Reads a kernel's build id and machine code, and changes the relocations of modules."""

from __future__ import annotations

import contextlib
import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, Section

# From the x86-64 supplement to the ELF specification: the types of two relocations, and a type's place.
_PC32, _PLT32 = (struct.pack("<I", number) for number in (2, 4))
_TYPE_AT = 8


def _sections(path: Path) -> Iterator[Section]:
    """There are none in a file that is not ELF."""
    with path.open("rb") as file, contextlib.suppress(ELFError):
        yield from ELFFile(file).iter_sections()


def build_id(vmlinux: Path) -> str:
    """The linker's hash in hex, which a running kernel shows in /sys/kernel/notes. Empty if it has none."""
    notes = (note for one in _sections(vmlinux) if isinstance(one, NoteSection) for note in one.iter_notes())
    with contextlib.suppress(ELFError, ConstructError):
        for note in notes:
            if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                return str(note["n_desc"])
    return ""


def code_digest(path: Path) -> str:
    """Of the machine code and its addresses, which no time stamp changes. Empty if the file has none."""
    code = (one for one in _sections(path) if one["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
    return " ".join(f"{one['sh_addr']:x}:{hashlib.sha256(one.data()).hexdigest()}" for one in code)


def make_relocations_plain(module: Path) -> None:
    """Turn PLT32 relocations into PC32. A kernel has no PLT, so they mean the same there."""
    data = bytearray(module.read_bytes())
    for table in (one for one in _sections(module) if one["sh_type"] == "SHT_RELA"):
        start = table["sh_offset"]
        for at in range(start + _TYPE_AT, start + table["sh_size"], table["sh_entsize"]):
            if data[at : at + 4] == _PLT32:
                data[at : at + 4] = _PC32
    module.write_bytes(data)
