"""`benchmark.kind: fio`."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from bisectperf.bench import fio_json
from bisectperf.bench.base import Metric
from bisectperf.bench.fio_job import read_job
from bisectperf.config.benchmark import BenchmarkSettings
from bisectperf.errors import CommitError, UsageError
from bisectperf.system import files
from bisectperf.system.capture import Result
from bisectperf.system.runner import CHORE_TIMEOUT_S, Machine

_RATE = re.compile(r"(group\d+\.)?((read|write|trim)\.)?(iops|bw)")
_LATENCY = re.compile(r"(group\d+\.)?(read|write|trim)\.([sc]?lat\.mean|clat\.p[\d.]+)")


class FioBenchmark:
    def __init__(self, settings: BenchmarkSettings, folder: Path) -> None:
        self._job = read_job(settings.job or files.shipped("configs") / "default.fio")
        self.requirements = self._job.requirements()
        self.title = (
            f"fio {settings.job.name}" if settings.job else "fio, the default job of 4 KiB random reads"
        )
        name = settings.metric or "iops"
        if _RATE.fullmatch(name):
            self.metric = Metric(name, settings.better or "higher", "B/s" if name.endswith("bw") else "IOPS")
        elif _LATENCY.fullmatch(name):
            self.metric = Metric(name, settings.better or "lower", "ns")
        else:
            raise UsageError(
                f"fio has no metric {name!r}",
                "There are iops and bw, and for read, write and trim: read.iops, read.bw, read.clat.mean, "
                "read.clat.p99 and the like. With several groups: group0.read.iops and so on.",
            )

    def inputs(self) -> dict[str, str]:
        return {"job file": files.digest(self._job.text)}

    def prepare(self, machine: Machine) -> None:
        machine.put(f"{machine.files}/job.fio", self._job.text.encode())
        if folders := self._job.folders_to_make():
            script = f"cd {shlex.quote(machine.scratch)} && mkdir -p -- {shlex.join(folders)}"
            machine.check(script, "making the job's folders")
        for device in self.requirements.devices:
            # fio would make a plain file of that name, and measure the wrong thing without a word.
            if not machine.run(f"test -e {shlex.quote(device)}", timeout_s=CHORE_TIMEOUT_S).ok:
                raise CommitError("benchmark", f"the job file names {device}, and there is no such device")

    def command(self, machine: Machine) -> str:
        job = shlex.quote(f"{machine.files}/job.fio")
        return f"cd {shlex.quote(machine.scratch)} && exec fio --output-format=json --eta=never {job}"

    def parse(self, result: Result) -> dict[str, float]:
        return fio_json.parse(result.all_text)
