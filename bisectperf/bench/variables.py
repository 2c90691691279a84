"""Expands variables in job files, arguments and `directory`, where no shell does it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from bisectperf.errors import UsageError
from bisectperf.system import text_files

_ANY = re.compile(r"\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)", re.ASCII)
_BRACED = re.compile(r"\$\{([^}]*)\}()")  # in a job file, $ncpus and the like are fio's own
_SET_BY_GUEST = re.compile(r"BISECTPERF_(COMMIT|ARTIFACTS|SCRATCH|FILES|CPUS|DISK_\w+)")
LIMIT_BYTES = 128 << 10  # a script that sets them all is one argument, and Linux takes no longer one


def expand(text: str, known: Mapping[str, str]) -> str:
    """A variable that is not known stays as it is."""
    return _ANY.sub(lambda match: known.get(match[1] or match[2], match[0]), text)


def names_in(text: str) -> list[str]:
    return [braced or bare for braced, bare in _ANY.findall(text)]


def layered(env: Mapping[str, str], below: Mapping[str, str]) -> dict[str, str]:
    """`below` with `env` added. A value may use the variables that come before it."""
    known, size = dict(below), 0
    for name, value in env.items():
        size += len(name) + _expanded_size(value, known)
        if size > LIMIT_BYTES:
            raise UsageError(
                f"filled in, benchmark.env passes its limit of {LIMIT_BYTES >> 10} KiB at {name}",
                "Do its values repeat each other? Long data belongs in `benchmark.files`.",
            )
        known[name] = expand(value, known)
    return known


def _expanded_size(text: str, known: Mapping[str, str]) -> int:
    return len(text) + sum(
        len(known.get(match[1] or match[2], match[0])) - len(match[0]) for match in _ANY.finditer(text)
    )


def before_boot(text: str, env: Mapping[str, str], place: str, *, braced_only: bool = False) -> str:
    """Fills in `benchmark.env`. The machine's own variables remain, as ${NAME}."""
    later = [name for name in names_in(" ".join([text, *env.values()])) if _SET_BY_GUEST.fullmatch(name)]
    known = layered(env, {name: f"${{{name}}}" for name in later})
    if _expanded_size(text, known) > len(text) + LIMIT_BYTES:
        raise UsageError(
            f"{place}: its variables add more than the limit of {LIMIT_BYTES >> 10} KiB",
            "Long data belongs in `benchmark.files`.",
        )

    def value(match: re.Match[str]) -> str:
        if (name := match[1] or match[2]) not in known:
            # A shell, and fio too, would take it as empty and measure something else.
            raise UsageError(
                f"{place}: the variable {name} is not set",
                f"Give it under `benchmark.env`, or as --set benchmark.env.{name}=VALUE.",
            )
        return known[name]

    return (_BRACED if braced_only else _ANY).sub(value, text)


def on_machine(text: str, env: Mapping[str, str]) -> str:
    """Fills in what `before_boot` has left."""
    own = [name for name in names_in(text) if _SET_BY_GUEST.fullmatch(name)]
    if unset := [name for name in own if name not in env]:
        raise UsageError(f"the variable {unset[0]} is not set", "Is there such a disk under `guest.disks`?")
    return expand(text, {name: env[name] for name in own})


def without_program(line: str, program: str) -> str:
    """The arguments of a command line as it is pasted, with a prompt, sudo or a path to the program."""
    prompt = rf"(?:(?:{text_files.PROMPT}|>)\s+)?(?:(?:sudo|time)\s+)*"
    return re.sub(rf"^\s*{prompt}(?:[^\s=]*/)?{program}(?:\s+|$)", "", line)


def words(args: str, env: Mapping[str, str], place: str) -> list[str]:
    """Arguments as a shell would split them."""
    try:
        return shlex.split(before_boot(args.replace("\\\n", " ").replace("\xa0", " "), env, place))
    except ValueError as error:
        raise UsageError(f"{place}: {str(error).lower()}", "Check the quotes and backslashes.") from error


def script(argv: list[str], folder: str, env: Mapping[str, str]) -> str:
    return f"cd {shlex.quote(folder)} && exec {shlex.join(on_machine(word, env) for word in argv)}"
