"""A run does not count if the guest's clock source has changed or cannot be trusted."""

import contextlib

import pytest

from bisectperf.errors import TransientError
from bisectperf.measure.collectors.kernel_state import ClockSourceCollector


@pytest.mark.parametrize(
    ("at_boot", "after_run", "cmdline", "trouble"),
    [
        ("tsc", "tsc", "", ""),
        ("tsc-early", "tsc", "", ""),
        ("tsc", "refined-jiffies", "", "fallen back to refined-jiffies"),
        ("tsc", "jiffies", "clocksource=tsc", "fallen back to jiffies"),
        ("tsc", "hpet", "", "changed from tsc to hpet"),
        ("jiffies", "jiffies", "clocksource=jiffies", ""),
    ],
)
def test_the_clock_is_checked_after_every_run(tmp_path, at_boot, after_run, cmdline, trouble):
    collector = ClockSourceCollector()
    assert collector.after_boot([f"{at_boot}\n", cmdline], tmp_path.joinpath).facts == {
        "clocksource": at_boot
    }
    with pytest.raises(TransientError, match=trouble) if trouble else contextlib.nullcontext():
        collector.after_run([f"{after_run}\n", cmdline], tmp_path.joinpath)
