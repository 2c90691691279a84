"""fs_mark: the files written per second, as the mean over its loops."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import BadOutput, must_agree, rate, refuse, refuse_several
from bisectperf.bench.tools.base import ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.errors import UsageError

_WITH_VALUE = ("-D", "-d", "-L", "-l", "-N", "-n", "-p", "-r", "-S", "-s", "-t", "-w")
_FOLDER = "fs_mark.files"  # relative, because version 3.3 refuses a path of 40 bytes or more

# The second group holds the lines after the heading that have only numbers.
_TABLE = re.compile(
    r"FSUse%\s+Count\s+Size\s+Files/sec\s+App\s+Overhead((?:\s+[A-Z]+\s+\(Min/Avg/Max\))*)[^\S\n]*"
    r"((?:\n[\d. \t\r]*$)*)",
    re.MULTILINE | re.ASCII,
)
_ROW = re.compile(r"\d{1,3} (\d{1,10}) \d+ (\d{1,15}\.\d)(?: \d+)+")
_FAILURE = re.compile(
    r"^ *(?:Insufficient free space in|fs_mark: .*failed|fill_dir:mkdir|Error in (?:creat|open|unlink)"
    r"|fopen failed to open|fscanf read too few).*",
    re.MULTILINE,
)


class FsMark(ToolBenchmark):
    name = program = "fs_mark"
    sign = re.compile(r"FSUse%\s+Count|Version \S+, \d+ thread\(s\) starting at")

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(words, _WITH_VALUE)
        if options.has("-h"):
            return None
        if options.has("-F"):
            raise UsageError(
                "with -F, fs_mark runs until the disk is full, and then fails",
                "Give a number of loops with -L instead.",
            )
        return ToolRun(
            # Without -l its logs go into the current folder, which is sure to exist.
            [*options.without("-l"), *([] if options.has("-d") else ["-d", _FOLDER])],
            [rate("files", "files/s")],
            directories=tuple(dict.fromkeys(p for p in options.values("-d") if re.fullmatch("/[^$`]*", p))),
            leaves_files=options.has("-k", "-L"),
        )

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        refuse(_FAILURE, text, "fs_mark")
        refuse_several(text, "FSUse%", "thread(s) starting at")
        table = _TABLE.search(text)
        cells = table[2].split() if table else []
        if not table or not cells:
            raise BadOutput("fs_mark's table is missing, or has no rows")
        width = 5 + 3 * table[1].count("(")
        found = [_ROW.fullmatch(" ".join(cells[at : at + width])) for at in range(0, len(cells), width)]
        rows = [(int(row[1]), float(row[2])) for row in found if row]
        if len(rows) * width != len(cells) or len(rows) != len(found):
            raise BadOutput("a row of fs_mark's table is cut short or garbled")
        if any(count != rows[0][0] * number for number, (count, _) in enumerate(rows, 1)):
            raise BadOutput("rows of fs_mark's table are missing: its Count does not rise in equal steps")
        if command := re.search(r"fs_mark\s([^#]*)#\s*Version", text):
            options = Options(command[1].split(), _WITH_VALUE)
            loops = re.match(r"\d{1,9}", options.value("-L"))
            wanted = max(1, int(loops[0])) if loops else 1
            if len(rows) != wanted and not options.has("-F"):
                raise BadOutput(
                    f"fs_mark's table has {len(rows)} of the {wanted} rows that its command asks for"
                )
        mean = sum(per_s for _, per_s in rows) / len(rows)
        if not mean:
            raise BadOutput("fs_mark wrote no files, or too few for a rate")
        # Versions after 3.3 print a mean, for which they round each row down.
        if stated := re.search(r"Average Files/sec: +(\d{1,15}\.\d)", text):
            must_agree("the mean of Files/sec", float(stated[1]), mean, slack=1.1)
        return {"files": mean}
