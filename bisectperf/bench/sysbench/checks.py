"""Asks this host's sysbench about the arguments. Its command `help` reads them all and runs nothing."""

from __future__ import annotations

import difflib
import re
import shutil
import tempfile
from pathlib import Path

from bisectperf.bench import variables
from bisectperf.bench.base import HostsToolRefuses
from bisectperf.bench.sysbench.command_line import BUILT_IN, Arguments
from bisectperf.errors import UsageError
from bisectperf.system import process
from bisectperf.system.machine import STEP_TIMEOUT_S
from bisectperf.system.process import Result

_SCRIPTS = ("oltp_read_write", "oltp_read_only", "oltp_write_only", "oltp_point_select", "oltp_insert")


def check(arguments: Arguments, *, may_have_scripts: bool) -> None:
    """`may_have_scripts` is true if the folder in which it will run may hold the user's scripts."""
    verbosity = arguments.number("verbosity")
    if verbosity is not None and verbosity < 3:
        raise UsageError(f"with --verbosity={verbosity}, sysbench prints no report", "Leave the option out.")
    test, options = arguments.since_1_0()
    if not re.fullmatch(r"\w+", test) or not shutil.which("sysbench", path=process.search_path()):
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
    words = [f"--{name}" if value is None else f"--{name}={value}" for name, value in asked.items()]
    result = _ask(test, *words, "help")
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
