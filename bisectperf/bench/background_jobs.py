"""Finds the jobs that a user's shell text starts in the background, and ends those that a run leaves."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from bisectperf.bench.failures import SERVER, waiting_for_jobs
from bisectperf.system import script_programs, shell

# It goes by the session, because `timeout` and stress-ng make process groups of their own.
_END_JOBS = """\
status=$? tries=50
while [ $((tries -= 1)) -gt 0 ]; do
    found=
    for file in /proc/[0-9]*/stat; do
        read -r row < "$file" && set -- "${row%% *}" ${row##*) } || continue
        [ "$5" != $$ ] || [ "$1" = $$ ] || [ "$2" = Z ] || { kill -9 "$1"; found=1; }
    done
    [ -n "$found" ] || break
    sleep 0.1
done 2> /dev/null
exit $status"""


def jobs_in(*texts: str) -> list[str]:
    """The commands that they start in the background."""
    found: list[str] = []
    for text in texts:
        for command in shell.walk(shell.parse(text)):
            found += [text[command.start : command.end]] * (command.ending == "&")
            found += jobs_in(script.value) if (script := script_programs.inline_script(command)) else []
    return found


def ending_jobs(script: str) -> str:
    """Ends what the script leaves running. Without setsid, the shell may lead its SSH login's session."""
    whole = shlex.quote(f"(\n{script}\n)\n{_END_JOBS}")
    return f"$(command -v setsid || echo exec) sh -c {whole}; exit"


def leaves_load(text: str, scripts: Mapping[str, str]) -> bool:
    """Whether a job that is no server would still run after the text, but for `ending_jobs`."""
    texts = [waiting_for_jobs(text, scripts), *scripts.values()]
    has_load = not all(map(SERVER.search, jobs_in(*texts)))
    return has_load and not re.search(r"kill|\bwait\b", "\n".join(texts))
