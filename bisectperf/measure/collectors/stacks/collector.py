"""Runs the benchmark under the recorder, and stores its stacks with the names of their functions."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from bisectperf.errors import HostError
from bisectperf.measure.collectors.base import Collected, Collector, PathFor
from bisectperf.measure.collectors.stacks import recording, symbols
from bisectperf.options import kconfig_file
from bisectperf.profiles import folded

SOURCE = Path(__file__).with_name("recorder.c")
_KALLSYMS = "grep ' [tTwW] ' /proc/kallsyms"
# With kptr_restrict=2, even root reads zeros there. The run itself has the value that the user has set.
_KALLSYMS_OF_GUEST = f"""{{
    switch=/proc/sys/kernel/kptr_restrict; before=$(cat $switch)
    [ "$before" != 2 ] || echo 1 > $switch
    {_KALLSYMS}
    [ "$before" != 2 ] || echo 2 > $switch
}}"""


class StackCollector(Collector):
    def __init__(self, folder: str, system_map: Path, *, booted: bool) -> None:
        """The recorder lies in `folder`, on the machine. Unless that was `booted`, it is this host."""
        self._recorder = shlex.quote(f"{folder}/{recording.RECORDER}")
        self._output = shlex.quote(f"{folder}/stacks")
        self._system_map, self._booted = system_map, booted
        self._programs = symbols.ProgramSymbols()
        # The symbols are read after each run, since it may have loaded modules.
        self.commands = (
            f"[ -f {self._output} ] && {_KALLSYMS_OF_GUEST if booted else _KALLSYMS}",
            "cat /proc/cmdline",
            f"{{ cat {self._output} && rm {self._output}; }}",
        )

    def wrap(self, script: str) -> str:
        scope = "system" if self._booted else "command"
        return f"{self._recorder} {self._output} {scope} sh -c {shlex.quote(script)}"

    def after_run(self, outputs: Sequence[str], path_for: PathFor) -> Collected:
        kallsyms, cmdline, output = outputs
        if output.startswith("error "):
            raise HostError(
                f"the kernel refuses perf_event_open: {output.removeprefix('error ').strip()}",
                "It takes Linux 4.3, CONFIG_PERF_EVENTS, and root or kernel.perf_event_paranoid <= 2.",
            )
        if not output.endswith("\nend\n"):
            return Collected()  # the recorder has failed, and the run's status says why
        table = symbols.of_kernel(kallsyms)
        if not table and self._booted and self._system_map.is_file():
            config = kconfig_file.read_built(self._system_map.with_name("config"))
            if config.get("RANDOMIZE_BASE") == "y" and "nokaslr" not in cmdline.split():
                raise HostError(
                    "the kernel has no /proc/kallsyms, and with KASLR its System.map does not hold",
                    "Build it with CONFIG_KALLSYMS, or boot it with nokaslr.",
                )
            table = symbols.of_kernel(self._system_map.read_text(errors="replace"))
        if not table and self._booted:
            raise HostError(
                "the kernel has neither /proc/kallsyms nor a System.map to name its functions",
                "Build it with CONFIG_KALLSYMS, or put its System.map beside the image.",
            )
        figures, cpu, sleep = recording.read(output, table, self._programs)
        texts = {"cpu_stacks": folded.text(cpu), "sleep_stacks": folded.text(sleep)}
        return Collected(fields={"recording": figures}, texts=texts)
