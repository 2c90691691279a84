"""sysbench's arguments, in the spelling of any version, and spelt again for the version at hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisectperf.errors import UsageError

BUILT_IN = ("fileio", "cpu", "memory", "threads", "mutex")

# Before 1.0, and since.
_RENAMED = {
    "num-threads": "threads",
    "max-time": "time",
    "max-requests": "events",
    "tx-rate": "rate",
    "oltp-table-size": "table-size",
    "oltp-tables-count": "tables",
}
_COMMANDS = ("prepare", "run", "cleanup")
_DEFAULT_TIME = "10"  # since 1.0


@dataclass(frozen=True)
class Arguments:
    test: str
    options: dict[str, str | None]  # by today's names; None for one without a value

    def adding(self, name: str, value: str) -> Arguments:
        return replace(self, options={**self.options, name: value})

    def number(self, name: str) -> int | None:
        value = self.options.get(name, _DEFAULT_TIME if name == "time" else None)
        return int(value) if value and value.isdecimal() else None

    def argv(self, command: str, major: int = 1) -> list[str]:
        test, options = self.test, dict(self.options)
        if major >= 1:
            if test == "oltp":  # it became a set of scripts
                read_only = options.pop("oltp-read-only", "off") in ("on", None)
                test = "oltp_read_only" if read_only else "oltp_read_write"
        else:
            if test in ("oltp_read_only", "oltp_read_write"):
                options["oltp-read-only"], test = "on" if test == "oltp_read_only" else "off", "oltp"
            if "events" not in options:  # the run would end after 10,000 requests
                options = {"time": _DEFAULT_TIME, "events": "0", **options}
            old = {new: old for old, new in _RENAMED.items()}
            test, options = f"--test={test}", {old.get(name, name): value for name, value in options.items()}
        words = [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]
        return ["sysbench", test, *words, command]


def read_arguments(words: Sequence[str]) -> Arguments:
    """A whole command line, as an article prints it, will do."""
    tests: list[str] = []
    options: dict[str, str | None] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("_", "-")  # sysbench takes both
            options[_RENAMED.get(name, name)] = value if equals else None
        elif word != "sysbench" and word not in _COMMANDS:
            tests.append(word)
    if test := options.pop("test", None):
        tests.append(test)
    if len(tests) != 1 or tests[0].startswith("-"):
        raise UsageError(
            f"benchmark.args must name one test of sysbench, and names {', '.join(tests) or 'none'}",
            f"There are {', '.join(BUILT_IN)}, and scripts such as oltp_read_write. "
            "Write an option as --name=value.",
        )
    if tests == ["fileio"] and not options.get("file-test-mode"):
        raise UsageError(
            "sysbench's fileio needs --file-test-mode",
            "It takes seqwr, seqrewr, seqrd, rndrd, rndwr or rndrw.",
        )
    return Arguments(tests[0], options)
