"""`benchmark.kind: fio`: runs a job file, and reads fio's report and logs."""

from __future__ import annotations

import copy
import posixpath
import re
import shlex
from pathlib import Path

from bisectperf.bench import uploads, variables
from bisectperf.bench.base import BadOutput, Metric, Reading
from bisectperf.bench.fio import checks, job_file, json_output, pasted_job, time_logs, totals
from bisectperf.bench.fio.settings import FioSettings
from bisectperf.bench.metrics import WHOLE_RUN, latency, of_whole_run, rate, select_metric, selected_first
from bisectperf.errors import CommitError
from bisectperf.kernel_requirements import ANY_DEVICE
from bisectperf.system import hashing
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result

_COMMAND = "fio --output-format=json+ --eta=never"
_PERCENTILES = "1:5:10:20:30:40:50:60:70:80:90:95:99:99.5:99.9:99.95:99.99"  # fio's default


class FioBenchmark:
    is_long = True
    beyond_default_image = ""

    def __init__(self, settings: FioSettings, arguments: str | None = None) -> None:
        """`arguments` are those of a pasted line. Then `settings.job` is the job file among them, if any."""
        self._settings = settings
        self._path = settings.job_path if arguments is None else settings.job or Path("benchmark.line")
        text = None if arguments is None else pasted_job.of_arguments(arguments, self._path, settings.job)
        self._job = job_file.read_job(self._path, settings.env, text)
        self._shown = shlex.quote(self._path.name) if arguments is None else arguments
        directory = variables.before_boot(settings.directory, settings.env, "benchmark.directory")
        self.requirements = self._job.requirements(directory)
        self.writes = self._job.writes()
        self.expected_s = (io_s := self._job.expected_s()) and io_s + self._job.layout_s()
        self.title = (
            f"fio {settings.job.name}" if settings.job else "fio, the default job of 4 KiB random reads"
        )
        tool = "this fio job"
        if "sync." in settings.metric and not any(section.syncs for section in self._job.sections):
            tool += ", which does not write with fsync=, fdatasync= or sync_file_range=,"
        self.metric = select_metric(settings, tool, _metrics_of(self._job, bool(settings.window)))
        self._logs = time_logs.TimeLogs(self._job, self.metric, settings.window)

    def metrics(self) -> list[Metric]:
        reported = _metrics_of(self._job, windowed=False)
        if self._settings.window:
            reported = [*_metrics_of(self._job, windowed=True), *of_whole_run(reported)]
        return selected_first(self.metric, reported)

    def check(self) -> None:
        settings = self._settings
        if not self.metric.from_command:
            checks.check_metric(self._job, self.metric.name, bool(settings.window))
        checks.ask_fio(self._job, self._path)
        starts_empty = not (settings.setup or settings.before_run or settings.directory)
        checks.check_sections(self._job, self._path, starts_empty)

    def fingerprint(self) -> dict[str, str]:
        return {"job file": hashing.digest(self._job.text()), **uploads.fingerprint(self._settings.files)}

    def describe(self) -> str:
        return f"{_COMMAND} {self._shown}"

    def shortened(self, length_s: int) -> FioBenchmark | None:
        if self._settings.window or not (job := self._job.ending_after(length_s)):
            return None
        short = copy.copy(self)
        short._job, short._logs = job, time_logs.TimeLogs(job, self.metric, None)
        return short

    def prepare(self, machine: Machine) -> dict[str, str]:
        text = self._logs.job().text()
        variables.on_machine(text, machine.env)  # fio expands them itself, but takes an unset one as empty
        folders = [variables.on_machine(path, machine.env) for path in self._job.folders_to_make()]
        named = [variables.on_machine(path, machine.env) for path in self._job.paths("filename")]
        named += [path for path in self.requirements.devices if _is_plain_device(path) and path not in named]
        steps = [
            f"cat > {shlex.quote(f'{machine.files}/job.fio')}",
            f"cd {shlex.quote(machine.scratch)}",
            f"mkdir -p -- {shlex.join([f'{machine.files}/logs', *folders])}",
            "fio --version",
            # fio would make a plain file of that name, and silently measure the wrong thing.
            *(
                f"([ -e {path} ] || echo {path})"
                for path in map(shlex.quote, filter(job_file.is_device, named))
            ),
        ]
        answer = machine.check(" && ".join(steps), "preparing fio", stdin=text.encode())
        version, *missing = answer.text.splitlines() or [""]
        if missing:
            raise CommitError("benchmark", f"the job file names {missing[0]}, and there is no such device")
        return {"fio": version}

    def command(self, machine: Machine) -> str:
        job, logs = shlex.quote(f"{machine.files}/job.fio"), shlex.quote(f"{machine.files}/logs")
        place = f"cd {shlex.quote(machine.scratch)} && export {time_logs.FOLDER_VARIABLE}={logs}"
        return f"{place} && exec {_COMMAND} {job}"

    def read(self, machine: Machine, result: Result) -> Reading:
        stats, groups = json_output.read(result.all_text)
        whole = totals.metrics(stats, groups)
        # With /dev/null, tail prints the names even if there is just one log.
        script = f"cd {shlex.quote(machine.files)}/logs && {{ tail -n +1 /dev/null *.log; rm -f *.log; }}"
        listing = machine.check(script, "fetching fio's logs").text
        try:
            series, windowed = self._logs.read(listing, stats)
        except BadOutput:
            if self._settings.window:
                raise
            return Reading(whole)  # the logs were only for a plot
        if not self._settings.window:
            return Reading(whole, series)
        of_whole = {WHOLE_RUN + name: value for name, value in whole.items()}
        return Reading(totals.metrics(windowed, groups) | of_whole, series)

    def cleanup(self, machine: Machine) -> str:
        return ""


def _is_plain_device(path: str) -> bool:
    """In a folder such as /dev/hugepages, fio may make files."""
    return posixpath.dirname(path) == "/dev" and path != ANY_DEVICE


def _metrics_of(job: job_file.JobFile, windowed: bool) -> list[Metric]:
    """All that the job can report, with the default metric first."""
    metrics = _rates("")
    for section in job.sections:
        group = f"group{section.group}." if job.sections[-1].group else ""
        listed = re.findall(r"\d+(?:\.\d+)?", section.get("percentile_list") or _PERCENTILES)
        percentiles = [f"p{float(percent):g}" for percent in listed]
        with_percentiles = ["clat"]
        if not windowed:  # fio logs a histogram over time only for clat
            with_percentiles += [kind for kind in ("slat", "lat") if section.has(f"{kind}_percentiles")]
        latencies = [f"{kind}.mean" for kind in totals.LATENCIES]
        latencies += [f"{kind}.{percentile}" for kind in with_percentiles for percentile in percentiles]
        mixed = section.get("unified_rw_reporting") in ("1", "mixed") and not windowed
        metrics += _rates(group)
        for direction in ("mixed",) if mixed else section.directions:
            metrics += _rates(f"{group}{direction}.")
            metrics += [latency(f"{group}{direction}.{name}") for name in latencies]
        if section.syncs and not mixed:
            metrics += [latency(f"{group}sync.lat.{name}") for name in ("mean", *percentiles)]
    return list(dict.fromkeys(metrics))


def _rates(prefix: str) -> list[Metric]:
    return [rate(f"{prefix}iops", "IOPS"), rate(f"{prefix}bw", "B/s")]
