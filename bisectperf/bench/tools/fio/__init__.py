"""`benchmark.kind: fio`: runs a job file, and reads fio's report and logs."""

from __future__ import annotations

import copy
import posixpath
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from bisectperf.bench import variables
from bisectperf.bench.base import (
    WHOLE_RUN,
    BadOutput,
    Benchmark,
    BenchmarkContext,
    Metric,
    Reading,
    ToolLine,
    latency,
    of_whole_run,
    rate,
    select_metric,
)
from bisectperf.bench.settings import BenchmarkSettings
from bisectperf.bench.tools.fio import checks, job_file, json_output, pasted_job, totals
from bisectperf.bench.tools.kind_line import KindLine
from bisectperf.config_fields.section import InputFile, Role
from bisectperf.config_fields.units import FilePath, Seconds
from bisectperf.errors import CommitError
from bisectperf.kernel_requirements import ANY_DEVICE
from bisectperf.system import hashing, known_folders
from bisectperf.system.machine import Machine
from bisectperf.system.process import Result

_COMMAND = "fio --output-format=json+ --eta=never"
_PERCENTILES = "1:5:10:20:30:40:50:60:70:80:90:95:99:99.5:99.9:99.95:99.99"  # fio's default
_LOG_ROW = r"\A\s*\d+, *\d+, *[012], *\d+(, *\w+){0,3}[ \t]*(\n|\Z)"  # the first row of one of fio's logs
_REPORT = r'"fio version"|\(groupid=|\(g=\d+\):|Run status group|^fio: |\d%=\d+;|^\d;fio-'
_JOB_FILE = InputFile(include=job_file.INCLUDE, default="default.fio")


class FioSettings(BenchmarkSettings):
    job: Annotated[FilePath | None, _JOB_FILE, Role.COUNTS_BY_CONTENT] = None
    """The fio job file. The default, `configs/default.fio`, does 4 KiB random reads."""
    window: Seconds | None = None
    """Only this much of the end of each run counts."""

    implied_by = "job"
    suggested = {  # noqa: RUF012
        "job": ("job.fio", "the default is 4 KiB random reads"),
        "metric": ("read.iops", "the metric that decides"),
    }

    @property
    def job_path(self) -> Path:
        return self.job or known_folders.shipped("configs") / _JOB_FILE.default


class FioBenchmark(Benchmark):
    name = program = "fio"
    settings = FioSettings
    sign = re.compile(f"{_LOG_ROW}|{_REPORT}", re.MULTILINE)
    _settings: FioSettings

    def __init__(
        self, settings: FioSettings, context: BenchmarkContext, arguments: str | None = None
    ) -> None:
        """`arguments` are those of a pasted line. Then `settings.job` is the job file among them, if any."""
        super().__init__(settings, context)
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
        self.reported = _metrics_of(self._job, windowed=False)
        if settings.window:
            self.reported = [*_metrics_of(self._job, windowed=True), *of_whole_run(self.reported)]
        self._use(self._job)

    @classmethod
    def of_line(cls, line: ToolLine, settings: BenchmarkSettings, context: BenchmarkContext) -> Benchmark:
        def create(keys: dict[str, Any], arguments: str) -> Benchmark:
            return cls(FioSettings(**keys), context, arguments)

        return KindLine(settings, context, line, create=create)

    def check(self) -> None:
        settings = self._settings
        if not self.metric.from_command:
            checks.check_metric(self._job, self.metric.name, bool(settings.window))
        checks.ask_fio(self._job, self._path)
        starts_empty = not (settings.setup or settings.before_run or settings.directory)
        checks.check_sections(self._job, self._path, starts_empty)

    def fingerprint(self) -> dict[str, str]:
        return {"job file": hashing.digest(self._job.text()), **super().fingerprint()}

    def describe(self) -> str:
        return f"{_COMMAND} {self._shown}"

    def shortened(self, length_s: int) -> FioBenchmark | None:
        if self._settings.window or not (job := self._job.ending_after(length_s)):
            return None
        short = copy.copy(self)
        short._use(job)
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
        place = f"cd {shlex.quote(machine.scratch)} && export {job_file.LOG_FOLDER_VARIABLE}={logs}"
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

    @classmethod
    def parse(cls, text: str) -> dict[str, float]:
        return cls.parse_file(text, "")

    @classmethod
    def parse_file(cls, text: str, file_name: str) -> dict[str, float]:
        from bisectperf.bench.tools.fio import saved_output  # it needs numpy

        if re.match(_LOG_ROW, text):
            return saved_output.parse_log(text, file_name)
        return saved_output.parse_report(text)

    @classmethod
    def figures(cls, text: str) -> dict[Metric, float]:
        return dict(sorted(super().figures(text).items(), key=lambda figure: figure[0].name != "iops"))

    def _use(self, job: job_file.JobFile) -> None:
        from bisectperf.bench.tools.fio import time_logs  # it needs numpy

        self._job, self._logs = job, time_logs.TimeLogs(job, self.metric, self._settings.window)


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
