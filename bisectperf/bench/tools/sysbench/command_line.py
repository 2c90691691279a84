"""Reads and checks sysbench's arguments as any version spells them, and spells them for that in the guest."""

from __future__ import annotations

import difflib
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisectperf.bench import variables
from bisectperf.bench.base import HostsToolRefuses
from bisectperf.errors import UsageError
from bisectperf.system import host, process
from bisectperf.system.machine import STEP_TIMEOUT_S
from bisectperf.system.process import Result

BUILT_IN = ("fileio", "cpu", "memory", "threads", "mutex")
_SCRIPTS = ("oltp_read_write", "oltp_read_only", "oltp_write_only", "oltp_point_select", "oltp_insert")

# The names before 1.0, each with its name since then.
_RENAMED = {
    "num-threads": "threads",
    "max-time": "time",
    "max-requests": "events",
    "tx-rate": "rate",
    "seed-rng": "rand-seed",
}
_TABLES_RENAMED = {"oltp-table-size": "table-size", "oltp-tables-count": "tables"}
# Gone in 1.0, which always seeds its random numbers and has --report-interval. They do not shape the load.
_DROPPED = ("init-rng", "rand-init", "batch", "batch-delay")
# Of the built-in test `oltp`, and of the scripts that replaced it.
_OLTP_RENAMED = {
    **_TABLES_RENAMED,
    "oltp-dist-type": "rand-type",
    "oltp-dist-iter": "rand-spec-iter",
    "oltp-dist-pct": "rand-spec-pct",
    "oltp-dist-res": "rand-spec-res",
    "mysql-table-engine": "mysql-storage-engine",
    **{f"oltp-{name}": name for name in ("auto-inc", "point-selects", "range-size", "secondary", "skip-trx")},
    **{f"oltp-{name}-ranges": f"{name}-ranges" for name in ("simple", "sum", "order", "distinct")},
    **{f"oltp-{name}-updates": f"{name}-updates" for name in ("index", "non-index")},
}
# The scripts behave like this without being told.
_OLTP_IMPLIED = {"oltp-test-mode": "complex", "oltp-reconnect-mode": "session", "mysql-engine-trx": "yes"}
# The scripts that came with 1.0. Those in the style of 0.5 read the old names, and ignore the new ones.
_NEW_SCRIPT = re.compile(
    r"oltp\w*|(?!.*oltp_legacy/)(.*/)?(oltp_(read_only|read_write|write_only|point_select|insert|delete"
    r"|update_index|update_non_index)|select_random_(points|ranges))(\.lua)?"
)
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

    def since_1_0(self) -> tuple[str, dict[str, str | None]]:
        """The test and the options. A script of the user's may have any options, so they stay."""
        test, options = self.test, dict(self.options)
        if test not in BUILT_IN and not _NEW_SCRIPT.fullmatch(test):
            return test, options
        if test == "oltp":  # it became a set of scripts
            read_only = options.pop("oltp-read-only", "off") in ("on", None)
            test = "oltp_read_only" if read_only else "oltp_read_write"
            if options.get("oltp-test-mode") == "simple":
                test, options["oltp-test-mode"] = "oltp_point_select", "complex"
        if options.get("file-io-mode") == "fastmmap":
            options["file-io-mode"] = "mmap"
        return test, {
            _OLTP_RENAMED.get(name, name): value
            for name, value in options.items()
            if name not in _DROPPED and (name, value) not in _OLTP_IMPLIED.items()
        }

    def argv(self, command: str, major: int = 1) -> list[str]:
        test, options = self.test, dict(self.options)
        if major >= 1:
            test, options = self.since_1_0()
        else:
            if test in ("oltp_read_only", "oltp_read_write"):
                options["oltp-read-only"], test = "on" if test == "oltp_read_only" else "off", "oltp"
            if not self.number("events"):  # the run would end after 10,000 requests, or with 0 never
                options = {"time": _DEFAULT_TIME, "events": "0", **options}
            renamed = _RENAMED | (_OLTP_RENAMED if test == "oltp" else _TABLES_RENAMED)
            old = {new: old for old, new in renamed.items()}
            test, options = f"--test={test}", {old.get(name, name): value for name, value in options.items()}
        return ["sysbench", test, *_as_words(options), command]


def _as_words(options: Mapping[str, str | None]) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]


def read_arguments(words: Sequence[str]) -> Arguments:
    """A whole command line, as an article prints it, will do."""
    tests: list[str] = []
    options: dict[str, str | None] = {}
    for pasted in words:
        word = re.sub("^-?[\u2013\u2014]-?", "--", pasted)  # web pages make a dash of two hyphens
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("_", "-")  # sysbench takes both
            options[_RENAMED.get(name, name)] = value if equals else None
        elif word.rpartition("/")[2] != "sysbench" and word not in _COMMANDS:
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


def check(arguments: Arguments, *, may_have_scripts: bool) -> None:
    """Asks this host's sysbench, whose command `help` reads all arguments and runs nothing.

    `may_have_scripts` is true if the folder in which it will run may hold the user's scripts.
    """
    verbosity = arguments.number("verbosity")
    if verbosity is not None and verbosity < 3:
        raise UsageError(f"with --verbosity={verbosity}, sysbench prints no report", "Leave the option out.")
    test, options = arguments.since_1_0()
    if not re.fullmatch(r"\w+", test) or not host.find_program("sysbench"):
        return  # a script of the user's would be run to answer
    general = _ask("--help")
    if "--threads=" not in general.text:  # older than 1.0
        return
    own = _ask(test, "help")
    if not own.ok:
        if may_have_scripts:
            return
        near = difflib.get_close_matches(test.lower(), [*BUILT_IN, *_SCRIPTS], 1)
        raise HostsToolRefuses(
            f"sysbench has no test {test!r}",
            f"Did you mean {near[0]}?" if near else f"There are {', '.join(BUILT_IN)}, and scripts.",
        )
    asked = {
        name: value
        for name, value in options.items()
        if name != "config-file" and not variables.names_in(value or "")  # only the guest has those
    }
    result = _ask(test, *_as_words(asked), "help")
    if complaint := re.search(r"^[Ii]nvalid (?:option: --([\w-]+)|value .*)", result.all_text, re.MULTILINE):
        known = re.findall(r"^ +--([\w-]+)", (general.text + own.text).replace("_", "-"), re.MULTILINE)
        near = difflib.get_close_matches(complaint[1] or "", known, 1)
        raise HostsToolRefuses(
            f"benchmark.args: sysbench says: {complaint[0]}",
            f"Did you mean --{near[0]}?"
            if near
            else f"`sysbench --help` and `sysbench {test} help` list them.",
        )
    for name, listed in re.findall(r"^ +--([\w-]+)=.*\{(.*)\}", own.text, re.MULTILINE):
        choices, value = re.split(", ?", listed), asked.get(name)
        if value and not {*value.lower().split(",")} <= {*choices, "none"}:
            raise HostsToolRefuses(
                f"sysbench's --{name} cannot be {value!r}", f"It takes {', '.join(choices)}."
            )


def _ask(*words: str) -> Result:
    with tempfile.TemporaryDirectory() as empty:  # it looks for a script in the current folder first
        return process.run(["sysbench", *words], cwd=Path(empty), timeout_s=STEP_TIMEOUT_S)
