"""Benchmarks of a suite that take turns in one boot of a real guest."""

import contextlib

import pytest

from bisectperf import config
from bisectperf.journal import State
from bisectperf.measure.executor import RequestRunner, SubjectFailed
from bisectperf.measure.runs import RunResult
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Boot, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system.git.repository import Repository

pytestmark = pytest.mark.kernel

LEAVES = (
    "echo said by the first > /dev/kmsg; echo x > .file; cp .file ${BISECTPERF_FILES%/*}/left;"
    " setsid sh -c 'sleep 7777 &' < /dev/null > /dev/null 2>&1; echo $N"
)
LEFT = "{ ls .file ${BISECTPERF_FILES%/*}/left; ps | grep 'slee[p] 7777'; printenv N; } 2> /dev/null | wc -l"
BENCHMARKS = {
    "leaves": {"command": LEAVES, "env": {"N": "7"}},
    "counts": {"command": f"echo $((1 + $({LEFT} || :)))"},
    "fio": {"line": "fio --name=a --size=1m --rw=write"},
    "hides": {"command": "folder=/proc/sys/vm; echo 17 > $folder/swappiness; echo 1"},
    "reads": {"command": "cat /proc/sys/vm/swappiness"},
    "fails": {"command": "echo 1; false"},
}


def test_none_meets_what_another_has_left(demo, tmp_path):
    keys = {"guest.accelerator": "tcg", "benchmark.kind": "line", "benchmarks": BENCHMARKS}
    settings, records = config.load(demo.config_file, keys), []
    repository, state = Repository(settings.tree), State(tmp_path)
    # The demo's kernel will do. A build for other needs would take minutes.
    with contextlib.closing(Testbed(config.load(demo.config_file), repository, state, Progress())) as own:
        kernel = own.build(Subject(repository.resolve(demo.old)))[0]
    with contextlib.closing(Testbed(settings, repository, state, Progress())) as testbed:
        runner = RequestRunner({"": testbed}, can_build=False)
        runner.adopt(kernel, [])
        (group,) = runner.by_boot([Request(kernel.subject, 1, "ends", benchmark=name) for name in BENCHMARKS])
        with pytest.raises(SubjectFailed) as failed:
            for record in runner.measure(group, lambda settings: 120):
                records.append(record)
    assert failed.value.fault.benchmark == "fails"
    first, second = (record.id for record in records if isinstance(record, Boot))
    runs = {one.request.benchmark: one.as_sample(0) for one in records if isinstance(one, RunResult)}
    assert [run.boot for run in runs.values()] == [first, first, first, first, second]
    assert [runs[name].value for name in ("leaves", "counts", "reads")] == [7, 1, 60]
    assert len({run.output for run in runs.values()}) == len(runs)
    messages = {name: (tmp_path / run.dmesg).read_text() for name, run in runs.items() if run.dmesg}
    assert [name for name, text in messages.items() if "said by the first" in text] == ["leaves"]
