"""Builds any project with a command of the user's."""

from __future__ import annotations

from bisectperf.builders.base import BuildContext, Builder
from bisectperf.builders.command.settings import CommandBuildSettings
from bisectperf.config_fields.section import Kind


def _create(settings: CommandBuildSettings, context: BuildContext) -> Builder:
    from bisectperf.builders.command.builder import CommandBuilder

    return CommandBuilder(settings, context)


KIND = Kind(CommandBuildSettings, _create)
