"""The `cluster` section of the config."""

from __future__ import annotations

import contextlib
import ipaddress
import os
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from bisectperf.config_fields.roles import InputFile, Role
from bisectperf.config_fields.section import Section
from bisectperf.config_fields.units import FilePath, Many, Seconds


def is_loopback(address: str) -> bool:
    host = urlsplit(address if "://" in address else f"tcp://{address}").hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class ClusterSettings(Section):
    workers: int | None = Field(default=None, ge=0, le=1024)
    address: Annotated[str, Role.SITE_LOCAL] = ""
    ca: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    cert: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    key: Annotated[FilePath | None, Role.SITE_LOCAL] = None
    files: Annotated[Many[FilePath], InputFile(in_reports=False), Role.SITE_LOCAL] = ()
    split_cpus: bool = False
    patience: Seconds = 120

    @property
    def wanted(self) -> bool:
        return bool(self.address if self.workers is None else self.workers)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.wanted:
            return self
        if self.split_cpus and (self.address or (self.workers or 0) > len(os.sched_getaffinity(0))):
            raise ValueError("`split_cpus` is for a local cluster with no more workers than CPUs")
        if not self.address:
            return self
        parts = urlsplit(self.address if "://" in self.address else f"tcp://{self.address}")
        if parts.scheme not in ("tcp", "tls") or not parts.hostname or not parts.port:
            raise ValueError("expected an `address` such as tls://scheduler.example:8786")
        if parts.scheme == "tcp" and not is_loopback(self.address):
            raise ValueError(
                "off loopback, the `address` must be tls://, or anyone could run code on the workers"
            )
        for name in ("ca", "cert", "key"):
            path = getattr(self, name)
            if (parts.scheme == "tls") != bool(path):
                raise ValueError("a tls:// `address` goes together with `ca`, `cert` and `key`")
            if path and not path.is_file():
                raise ValueError(f"`{name}`: there is no file {path}")
        return self
