"""From a subject to something that can be booted or run."""

from __future__ import annotations

from collections.abc import Callable

from bisectperf.build.base import BuildContext, Builder
from bisectperf.build.command import CommandBuilder
from bisectperf.build.kbuild.builder import KernelBuilder

BUILDERS: dict[str, Callable[[BuildContext], Builder]] = {"kbuild": KernelBuilder, "command": CommandBuilder}

__all__ = ["BUILDERS", "BuildContext", "Builder"]
