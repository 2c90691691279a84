"""Builds Linux with its own makefiles."""

from __future__ import annotations

from bisectperf.build.base import BuildContext, Builder, BuilderKind
from bisectperf.build.kbuild.settings import KbuildSettings


def _create(settings: KbuildSettings, context: BuildContext) -> Builder:
    from bisectperf.build.kbuild.builder import KernelBuilder

    return KernelBuilder(settings, context)


KIND = BuilderKind(KbuildSettings, _create)
