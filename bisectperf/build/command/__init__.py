"""Builds any project with a command of the user's."""

from __future__ import annotations

from bisectperf.build.base import BuildContext, Builder, BuilderKind
from bisectperf.build.command.settings import CommandBuildSettings


def _create(settings: CommandBuildSettings, context: BuildContext) -> Builder:
    from bisectperf.build.command.builder import CommandBuilder

    return CommandBuilder(settings, context)


KIND = BuilderKind(CommandBuildSettings, _create)
