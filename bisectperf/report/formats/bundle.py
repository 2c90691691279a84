"""Packs a tar.gz with the reports, the evidence, and a script that repeats the comparison."""

from __future__ import annotations

import gzip
import posixpath
import re
import shlex
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import replace

from bisectperf import report
from bisectperf.journal import Trail
from bisectperf.profiles import folded
from bisectperf.report import labels, number_format, published_inputs, redaction, stored_files, subject_runs
from bisectperf.report.blocks import AnswerLine, Block, FieldList, Paragraph, Verbatim
from bisectperf.report.content import hunks, outline, profile, reproduce, results
from bisectperf.report.formats import bisect_log, html
from bisectperf.report.formats.text import TextLayout
from bisectperf.report.plots import axes_and_export, drawing
from bisectperf.report.redaction import Redactor
from bisectperf.report.subject_runs import SubjectRuns
from bisectperf.system import archive

_REPORTS = {
    "report.txt": "text",
    "report.md": "markdown",
    "report.eml": "email",
    "report.json": "json",
    "samples.csv": "csv",
}
_RAW_LIMIT_BYTES = 48 << 20
_LOG_TAIL_BYTES = 64 << 10
_SCRIPT = """\
#!/bin/sh
# Repeats the {what} in the report. Further arguments go to `bisectperf {command}`.
set -eu
[ $# -ge 1 ] || {{ echo "usage: $0 TREE [FLAG...]" >&2; exit 2; }}
here=$(dirname -- "$0") tree=$1
shift
exec bisectperf {command} -c "$here"/{config} --state "$here/state" --tree "$tree" {arguments} "$@"
"""
_CONTENTS = {
    "report.html": "the report with its plots; report.txt, .md, .eml and .json say the same",
    "mails/": "a mail for each culprit of the suite",
    "samples.csv": "a row for each run",
    "bisect.log": "for `git bisect replay`",
    "hunks/": "for each culprit that was narrowed, a patch that undoes the hunks which bring its change",
    "plots/": "the plots as PNG",
    "sides/": "the .config and the dmesg of each kernel that is compared",
    "profiles/": "folded stacks in microseconds, for flamegraph.pl, inferno or speedscope",
    "inputs/": "the bisectperf config, and the scripts, sources, patches and job files that it needs",
    "boots/": "raw outputs, under the names that report.json gives",
    "builds/": "the last part of the log of each failed build",
}


def render(trail: Trail, redactor: Redactor) -> bytes:
    bundle = _Bundle(trail, redactor)
    bundle.add_reports()
    bundle.add_inputs()
    main_subjects = subject_runs.main_subjects(trail)
    for commit, (first, *_) in results.by_culprit(trail).items() if trail.start.benchmarks else ():
        name = labels.commit_name(trail, commit)
        mail = report.render_redacted("email", results.with_only(trail, commit), redactor)
        bundle.files[f"mails/{_as_file_name(name)}.eml"] = mail
        main_subjects += [
            replace(one, label=f"{one.label} {name}") for one in subject_runs.main_subjects(first.trail)
        ]
    bundle.add_configs_and_dmesg(main_subjects)
    bundle.add_profiles()
    bundle.add_hunks()
    bundle.add_raw_outputs(main_subjects)
    bundle.files["README.txt"] = (TextLayout(79).blocks(bundle.readme()) + "\n").encode()
    return bundle.packed()


class _Bundle:
    def __init__(self, trail: Trail, redactor: Redactor) -> None:
        self._trail, self._redactor = trail, redactor
        self.files: dict[str, bytes] = {}
        self._executables = {"repeat.sh"}
        self._redacted: list[str] = []
        self._withheld = published_inputs.withheld(trail)
        self._over_limit = 0

    def add_reports(self) -> None:
        trail, redactor = self._trail, self._redactor
        self.files |= {name: report.render_redacted(kind, trail, redactor) for name, kind in _REPORTS.items()}
        with axes_and_export.style():
            drawn = list(drawing.draw(trail))
            self.files["report.html"] = html.page(trail, redactor, drawn).encode()
            self.files |= {f"plots/{plot.name}.png": plot.png() for plot in drawn}
        if bisect_log.has_verdicts_on_commits(trail):
            self.files["bisect.log"] = bisect_log.render(trail).encode(errors="replace")

    def add_inputs(self) -> None:
        inputs, config = self._trail.inputs, reproduce.config(self._trail, self._redactor)
        if not inputs or config is None or not _is_inside(inputs.config):
            return
        self.files[inputs.config] = config.encode(errors="replace")
        for name in inputs.files:
            if name in self._withheld:
                continue
            path = stored_files.path(self._trail, name)
            if self._copy(name) and path and path.stat().st_mode & stat.S_IXUSR:
                self._executables.add(name)
        for name in reproduce.patch_files(self._trail):
            if path := stored_files.path(self._trail, name):  # redacting could keep it from applying
                self.files[posixpath.join(posixpath.dirname(inputs.config), name)] = path.read_bytes()
        for name, path in reproduce.queue_files(self._trail):
            self.files[posixpath.join(posixpath.dirname(inputs.config), name)] = path.read_bytes()
        copies = [name for name in (inputs.config, *inputs.files) if name in self.files]
        self._redacted = [name for name in copies if redaction.WITHHELD.encode() in self.files[name]]
        compares = reproduce.can_compare(self._trail)
        script = _SCRIPT.format(
            what="comparison" if compares else "search",
            command="compare" if compares else "run",
            config=shlex.quote(inputs.config),
            arguments=shlex.join((reproduce.comparison if compares else reproduce.bisection)(self._trail)),
        )
        self.files["repeat.sh"] = script.encode(errors="replace")

    def add_configs_and_dmesg(self, main_subjects: list[SubjectRuns]) -> None:
        for number, runs in enumerate(main_subjects, 1):
            folder = f"sides/{number}-{_as_file_name(runs.label)}"
            self._copy(runs.config_file, f"{folder}/config")
            for boot in runs.boots[-1:]:
                parts = [boot.dmesg, *(sample.dmesg for sample in runs.samples if sample.boot == boot.id)]
                if text := "".join(stored_files.text(self._trail, name) or "" for name in parts):
                    self.files[f"{folder}/dmesg.txt"] = self._redactor.text(text).encode()

    def add_profiles(self) -> None:
        made = ((own, one) for own in results.trails(self._trail) for one in own.profiles.values())
        for number, (own, one) in enumerate(made, 1):
            names = filter(None, (*profile.names(own, one), own.start.benchmark))
            folder = f"profiles/{number}-{_as_file_name('-'.join(names))}"
            for kind, (old, new) in stored_files.stacks_of_both_sides(self._trail, one).items():
                texts = {"old": folded.text(old), "new": folded.text(new)}
                for name, text in (texts | {"diff": folded.differential_text(old, new)}).items():
                    if text:
                        self.files[f"{folder}/{kind}-{name}.folded"] = self._redactor.text(text).encode()

    def add_hunks(self) -> None:
        for commit, effects in results.by_culprit(self._trail).items():
            for own in (effect.trail for effect in effects):
                name = labels.commit_name(own, commit).removesuffix(".patch")
                name = _as_file_name("-".join(filter(None, (name, own.start.benchmark))))
                if patch := hunks.undo_patch(own, commit):  # redacting could keep it from applying
                    self.files[f"hunks/undo-{name}.patch"] = patch

    def add_raw_outputs(self, main_subjects: list[SubjectRuns]) -> None:
        """The outputs of the main subjects come first, in case there is no room for all."""
        for failure in self._trail.failures:
            self._copy(failure.log, tail_bytes=_LOG_TAIL_BYTES)
        samples = [*(sample for runs in main_subjects for sample in runs.samples), *self._trail.samples]
        names = [
            name for sample in samples for name in (sample.output, sample.dmesg, *sample.series.values())
        ]
        room = _RAW_LIMIT_BYTES
        for name in dict.fromkeys(names):
            if not (path := stored_files.path(self._trail, name)):
                continue
            if (size := path.stat().st_size) > room:
                self._over_limit += 1
            elif self._copy(name):
                room -= size

    def _copy(self, name: str, target: str = "", tail_bytes: int = 0) -> bool:
        path, target = stored_files.path(self._trail, name), target or name
        if not path or not _is_inside(target) or target in self.files:
            return False
        data = path.read_bytes()
        # Redacting would break a compiled program. In other files, bytes that are not UTF-8 are kept.
        if not data.startswith(b"\x7fELF"):
            data = self._redactor.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        self.files[target] = data[-tail_bytes:]
        return True

    def readme(self) -> Iterator[Block]:
        inputs = self._trail.inputs
        yield AnswerLine(outline.headline(self._trail))
        if inputs and "repeat.sh" in self.files:
            yield Verbatim(("./repeat.sh /path/to/tree",), "With bisectperf installed, this measures again:")
            yield Paragraph(
                f"It runs the commands in {inputs.config} on your machine, so read that file first. "
                "Keys that name another machine or allow a device to be overwritten were taken out."
            )
            images = [
                runs.subject.image for runs in subject_runs.main_subjects(self._trail) if runs.subject.image
            ]
            if lacking := [posixpath.basename(name) for name in dict.fromkeys([*inputs.left_out, *images])]:
                yield Paragraph(f"The bundle lacks {labels.listing(lacking)}. Supply your own.")
            if self._withheld:
                yield Paragraph(
                    "Files that are only read could hold a password, so the bundle leaves out "
                    f"{', '.join(self._withheld)}. Ask the sender, or supply your own."
                )
        else:
            yield Paragraph(
                "The state folder has no copy of the config, so there is no script to repeat this."
            )
        if self._redacted:
            yield Paragraph(
                f"Replace {redaction.WITHHELD} with your own secrets in {labels.listing(self._redacted)}."
            )
        present = [name for name in _CONTENTS if any(file.startswith(name) for file in self.files)]
        yield FieldList(tuple((name, _CONTENTS[name]) for name in present))
        if self._over_limit:
            yield Paragraph(f"There was no room for {number_format.count(self._over_limit, 'raw file')}.")

    def packed(self) -> bytes:
        """The archive records no owner and no time of packing, so the same journal gives the same bytes."""
        trail = self._trail
        about = trail.summary.culprits[0].commit if trail.summary.culprits else trail.start.id
        top = "bisectperf-" + re.sub(r"\W", "", about)[:12]

        def set_time_and_mode(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.mtime = int(trail.invocations[-1].time)
            entry.mode = 0o755 if entry.name.partition("/")[2] in self._executables else 0o644
            return entry

        contents = {f"{top}/{name}": data for name, data in sorted(self.files.items())}
        return gzip.compress(archive.pack(contents, adjust=set_time_and_mode), compresslevel=6, mtime=0)


def _as_file_name(label: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", label, flags=re.ASCII)[-60:]


def _is_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/")
