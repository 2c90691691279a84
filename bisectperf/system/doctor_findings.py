"""What `doctor` reports about this host. The back ends make findings of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bisectperf.system import package_names


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""


def install_commands(names: Sequence[str]) -> str:
    """How to install the programs or headers, with one line for each family of distributions."""
    commands = {
        family: package_names.install_command(list(names), family) for family in package_names.INSTALLERS
    }
    return "\n".join(f"{family}: {command}" for family, command in commands.items() if command)
