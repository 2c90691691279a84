"""A real kernel, linked with its code placed otherwise."""

import contextlib

import pytest

from bisectperf import config
from bisectperf.journal import State
from bisectperf.measure.runs import Measurement
from bisectperf.measure.testbed import Testbed
from bisectperf.model import Boot, Subject
from bisectperf.planning import Request
from bisectperf.progress import Progress
from bisectperf.system import known_folders
from bisectperf.system.git.repository import Repository

pytestmark = pytest.mark.kernel

FUNCTIONS = ("try_to_wake_up", "kmem_cache_alloc", "vfs_read", "submit_bio")


def addresses():
    """Of the kernel that was linked last."""
    maps = known_folders.cache_folder("work").glob("*/source/.objects/System.map")
    rows = map(str.split, max(maps, key=lambda path: path.stat().st_mtime).read_text().splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def test_another_layout_moves_the_functions_and_a_real_slowdown_survives_it(demo, tmp_path):
    settings = config.load(demo.config_file)
    repository = Repository(settings.tree)
    parent = repository.resolve(f"{demo.planted}^")
    with contextlib.closing(Testbed(settings, repository, State(tmp_path), Progress())) as testbed:

        def measure(kernel):
            task = Measurement(Request(kernel.subject, 1, "layout"), kernel, testbed.choose(kernel), 300)
            return next(
                run.value for run in list(testbed.measurer.measure(task)) if not isinstance(run, Boot)
            )

        moved_parent = testbed.build(Subject(parent, layout=1), reuse=False)[0]
        moved = addresses()
        usual_parent = testbed.build(Subject(parent), reuse=False)[0]
        usual = addresses()
        moved_culprit = testbed.build(Subject(demo.planted, layout=1))[0]

        assert "padding_text" in moved and "padding_text" not in usual
        assert moved_parent.hash != usual_parent.hash
        assert moved_parent.release == usual_parent.release
        assert len({moved[name] - usual[name] for name in FUNCTIONS} - {0}) == len(FUNCTIONS)
        before = measure(moved_parent)
        assert before == pytest.approx(measure(usual_parent), rel=0.1)
        assert measure(moved_culprit) < 0.7 * before
