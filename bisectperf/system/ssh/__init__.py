"""SSH to our own guests (fabric) and to the user's machines (OpenSSH), and what the two clients share."""

from __future__ import annotations

import shlex
from collections.abc import Callable

import tenacity

from bisectperf.errors import HostError
from bisectperf.system import error_lines
from bisectperf.system.machine import STEP_TIMEOUT_S, Runner

_LIMIT_BYTES = 8000  # leaves room for what a runner puts around the script
_STORE = 'file=$(mktemp) && cat > "$file" && echo "$file"'


def shortened_script(script: str, runner: Runner) -> str:
    """Stores a long script on the runner's machine, and returns a short one that runs and removes it."""
    if len(shlex.quote(script).encode(errors="surrogateescape")) <= _LIMIT_BYTES:
        return script
    result = runner.run(_STORE, timeout_s=STEP_TIMEOUT_S, stdin=script.encode(errors="surrogateescape"))
    if not result.ok:
        raise HostError(f"a long script could not be stored on the machine: {error_lines.explain(result)}")
    file = shlex.quote(result.text.splitlines()[-1])
    return f'eval "$(cat {file}; rm -f {file})"'


def keep_trying(
    connect: Callable[[], None], silence: type[Exception], *, until: Callable[[], bool], every_s: float
) -> None:
    """Tries again while `connect` raises `silence`. Any other error is a refusal, and comes out at once."""
    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(silence),
        stop=lambda _: until(),
        wait=tenacity.wait_fixed(every_s),
        reraise=True,
    )(connect)
