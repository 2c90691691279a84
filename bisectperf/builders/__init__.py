"""Builders. Each turns a subject into something that can be booted or run."""

from __future__ import annotations

from typing import Any

from bisectperf.builders import command, kbuild
from bisectperf.builders.base import BuildContext, Builder
from bisectperf.config_fields.section import Kind

BUILDERS: dict[str, Kind[Any, BuildContext, Builder]] = {
    "kbuild": kbuild.KIND,
    "command": command.KIND,
}

__all__ = ["BUILDERS", "BuildContext", "Builder"]
