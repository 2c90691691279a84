"""`benchmark.on_host`: finds the port of the guest that a line on this host is to load."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from bisectperf.bench.line import needs
from bisectperf.bench.line.settings import LineSettings
from bisectperf.bench.tools import network
from bisectperf.errors import UsageError
from bisectperf.system import script_programs, shell
from bisectperf.system.shell import PIPES

_VARIABLE = re.compile(r"BISECTPERF_(PORT|ADDRESS)")


def guest_port(settings: LineSettings, scripts: Iterable[str]) -> int:
    """Refuses a line that would not reach the guest, or that is meant to work on it in other ways."""
    text, server = settings.text, settings.server
    texts = [text, *scripts]
    if len(shell.joined_by(shell.parse(text), PIPES)) > 1:
        raise UsageError(
            "the line has several commands, and with benchmark.on_host all would run on this host",
            "Put those for the guest into `benchmark.before_run`, and several for the host into a script.",
        )
    paths = (path for one in needs.possible_devices(texts, settings.env) for path in Path("/").glob(one[1:]))
    if devices := needs.written_devices(texts) or tuple(map(str, filter(Path.is_block_device, paths))):
        raise UsageError(f"with benchmark.on_host, the line would get this host's own {devices[0]}")
    if server and not server.has_one_tcp_port:
        raise UsageError(
            "benchmark.on_host leads one TCP port to the guest, and this line needs UDP or other sockets",
            "Run it in the guest. If it names another host, it sends across the guest's NIC there too.",
        )
    urls = (network.url_in(word.text) for command in script_programs.commands(text) for word in command.words)
    ports = {server.port or server.default_port} if server else {url.port_or_default for url in urls if url}
    if not (ports or any(map(_VARIABLE.search, texts))):
        raise UsageError(
            "the line on the host names no server, so it would not reach the guest",
            "Give it a URL, or let it connect to $BISECTPERF_SERVER and $BISECTPERF_PORT.",
        )
    port = str(settings.port) if settings.port else ports.pop() if len(ports) == 1 else ""
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UsageError(
            "the line does not tell which one port of the guest it loads", "Set `benchmark.port`."
        )
    return int(port)
