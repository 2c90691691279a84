"""hackbench: the time that groups of tasks take to pass their messages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bisectperf.bench.base import SEVERAL_RUNS, BadOutput, RunFailed, duration
from bisectperf.bench.tools.base import ToolBenchmark, ToolRun
from bisectperf.bench.tools.options import Options
from bisectperf.errors import UsageError
from bisectperf.system.shell import unquoted

_WITH_VALUE = ("-f", "--fds", "-g", "--groups", "-l", "--loops", "-s", "--datasize")
_MODES = {"process": "-P", "thread": "-T"}

_TIME = re.compile(r"^ *Time: +(\d{1,9}\.\d{3})(?=\s*?$| +(?:[<(#]|[-=]+>|sec))", re.MULTILINE | re.ASCII)
# A worker that fails does not change the exit status, and the time is printed all the same.
_FAILURE = re.compile(r"^.*(?:\(error: |Signal \d+ caught|longjmp'ed out|children started\.).*", re.MULTILINE)


class Hackbench(ToolBenchmark):
    name = program = "hackbench"
    sign = re.compile(
        rf"Running in (?:process|threaded) mode with \d|Running with \d+\*40 |{_TIME.pattern}", re.MULTILINE
    )
    version_flag = "--help"  # the first line of its usage has the version

    @classmethod
    def plan(cls, words: Sequence[str]) -> ToolRun | None:
        options = Options(["-p" if word == "-pipe" else word for word in words], _WITH_VALUE)
        if options.has("-h", "--help"):
            return None
        plain = [option.words[0] for option in options.all if not option.name and option.value != "--"]
        arguments = options.without("")
        if plain:
            # The hackbench of rt-tests would ignore these words, and run with its defaults.
            groups, *rest = plain
            mode = _MODES.get(unquoted(rest[0])) if rest else "-P"
            if not mode or len(rest) > 2 or set(arguments) - {"-p"} or not re.match(r"[\"']?[\d$`]", groups):
                raise UsageError(
                    f"hackbench would ignore `{' '.join(plain)}`",
                    "Give either options, as in `hackbench -p -g 50 -T -l 1000`, or the old form, as in "
                    "`hackbench -pipe 50 thread 1000`.",
                )
            arguments += ["-g", groups, mode, *(["-l", rest[1]] if rest[1:] else [])]
        return ToolRun(arguments, [duration("time.total")])

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        if failure := _FAILURE.search(text):
            raise RunFailed(f"hackbench failed or was interrupted: {failure[0].strip()[:300]}")
        times = _TIME.findall(text)
        if len(times) > 1 or text.count("Each sender will pass") > 1:
            raise BadOutput(SEVERAL_RUNS)
        if not times:
            raise BadOutput("hackbench's line `Time:` is missing, cut short or garbled")
        if not float(times[0]):
            raise BadOutput("hackbench took less than the millisecond that it can show; give it more loops")
        return {"time.total": float(times[0])}
