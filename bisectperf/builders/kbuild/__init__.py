"""Builds Linux with its own makefiles."""

from __future__ import annotations

from bisectperf.builders.base import BuildContext, Builder
from bisectperf.builders.kbuild.settings import KbuildSettings
from bisectperf.config_fields.section import Kind


def _create(settings: KbuildSettings, context: BuildContext) -> Builder:
    from bisectperf.builders.kbuild.builder import KernelBuilder

    return KernelBuilder(settings, context)


KIND = Kind(KbuildSettings, _create)
