"""Names the function at an address, in a kernel or in a program of this host."""

from __future__ import annotations

import bisect
import contextlib
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

UNKNOWN = "[unknown]"

_TEXT_SYMBOL = re.compile(r"^(f[0-9a-f]{15}) [tTwW] (\S+)", re.MULTILINE)
_SECTION_MARK = re.compile(r"_[se]?(init|exit)?text|__(\w+_|init|exit)text_(start|begin|end)|\$\w+")
_LONGEST_FUNCTION_BYTES = 1 << 17


class SymbolTable:
    def __init__(self, functions: Iterable[tuple[int, int, str]]) -> None:
        """Each function is its address, its greatest possible size, and its name."""
        self._functions = sorted(functions)
        self._starts = [start for start, _, _ in self._functions]

    def __bool__(self) -> bool:
        return bool(self._starts)

    def name(self, address: int) -> str:
        """It is empty if there is none. Copies that the compiler made, such as f.isra.0, count as f."""
        if place := bisect.bisect_right(self._starts, address):
            start, size, name = self._functions[place - 1]
            return name.partition(".")[0] or name if address < start + size else ""
        return ""


def of_kernel(listing: str) -> SymbolTable:
    """From /proc/kallsyms or a System.map. It is empty if the kernel has hidden its addresses."""
    return SymbolTable(
        (int(address, 16), _LONGEST_FUNCTION_BYTES, name)
        for address, name in _TEXT_SYMBOL.findall(listing)
        if not _SECTION_MARK.fullmatch(name)
    )


class ProgramSymbols:
    """Reads each program or library once."""

    def __init__(self) -> None:
        self._tables: dict[str, SymbolTable] = {}

    def name(self, path: str, offset: int) -> str:
        """Where the file has no symbol for that offset, its own name stands in."""
        if path not in self._tables:
            self._tables[path] = _by_file_offset(Path(path))
        return self._tables[path].name(offset) or f"[{posixpath.basename(path).strip('[]')}]"


def _by_file_offset(path: Path) -> SymbolTable:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    with contextlib.suppress(OSError, ELFError), path.open("rb") as file:
        elf = ELFFile(file)
        segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        return SymbolTable(
            (symbol["st_value"] - segment.p_vaddr + segment.p_offset, symbol["st_size"], symbol.name)
            for table in elf.iter_sections()
            if isinstance(table, SymbolTableSection)
            for symbol in table.iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]
            for segment in segments
            if 0 <= symbol["st_value"] - segment.p_vaddr < segment.p_filesz
        )
    return SymbolTable(())
